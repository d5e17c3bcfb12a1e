// Uses this library's archive and another Rust archive in one program.
#include <stdbool.h>

#include "check.h"

bool neighbour_recovers(void);

int main(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='0/s'");
    CHECK(neighbour_recovers());
    EQUAL(rsl_guard_allow(f.guard, NULL, NULL), RSL_REFUSED_LIMIT);
    finish(f);
}

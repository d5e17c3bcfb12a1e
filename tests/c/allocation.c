// Nothing is allocated on the call path. This program stands in for the allocator, and counts.
#include <errno.h>

#include "check.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t),
    *__libc_memalign(size_t, size_t);

static volatile long allocations;

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
int posix_memalign(void **place, size_t alignment, size_t size) {
    allocations++;
    return (*place = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

int main(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='1/s'\nper='key'\nkey_index=1\n"
                           "[[bulkhead]]\nresource='r'\nmax=2\n"
                           "[[breaker]]\nresource='r'\nconsecutive_errors=2\nopen_for='1s'\n"
                           "[[retry]]\nresource='r'\nattempts=2\n"
                           "[system]\nmax_load=100000.0");
    CHECK(allocations > 0);
    allocations = 0;
    for (int round = 0; round < 1000; round++) {
        const rsl_outcome outcome = round % 100 < 30 ? RSL_FAILURE : RSL_SUCCESS;
        const rsl_key keys[] = {rsl_text_key(rsl_str("a")), rsl_integer_key(round % 3)};
        rsl_call call = rsl_default_call();
        call.keys = keys;
        call.key_count = 2;
        call.inbound = 1;
        rsl_verdict verdict;
        rsl_label label;
        uint64_t pause_ns;
        if (rsl_guard_enter(f.guard, &call, &verdict) == RSL_OK) {
            OK(rsl_guard_exit(f.guard, verdict.permit, outcome, NULL));
            CHECK(rsl_guard_retry(f.guard, 1, 0, RSL_NEVER, &pause_ns) >= 0);
        } else {
            OK(rsl_guard_label(f.guard, verdict.rule, &label));
            OK(rsl_guard_count_fallback(f.guard));
        }
        rsl_quick quick = rsl_guard_enter_quick(f.guard);
        if (!(quick & RSL_QUICK_REFUSED)) {
            CHECK(rsl_guard_exit_quick(f.guard, quick & RSL_QUICK_PERMIT, outcome) >= 0);
        }
        CHECK(rsl_guard_allow_bytes_quick(f.guard, "k", 1) >= 0);
        OK(rsl_clock_advance(f.clock, 100 * MS));
    }
    EQUAL(allocations, 0);
    rsl_stats stats = stats_of(f);
    CHECK(stats.breaker_closed && stats.refused_breaker && stats.refused_limit && stats.retries);
    finish(f);
}

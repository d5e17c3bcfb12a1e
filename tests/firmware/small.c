// A token bucket and a breaker alone, for their size. It fails unless both admit and then refuse.
#include <resilience.h>

#include "board.h"

static rsl_small_bucket bucket;
static rsl_small_breaker breaker;

int main(void) {
    if (rsl_small_bucket_init(&bucket, 1, 1000000000, 1)) return 1;
    if (rsl_small_breaker_init(&breaker, 1, 1000000000)) return 1;
    rsl_token token;
    if (rsl_small_bucket_take(&bucket, 0, 1, NULL)) return 1;
    if (rsl_small_breaker_enter(&breaker, 0, &token, NULL)) return 1;
    if (rsl_small_breaker_exit(&breaker, &token, RSL_FAILURE, 0)) return 1;
    return rsl_small_bucket_take(&bucket, 0, 1, NULL) != RSL_REFUSED_LIMIT ||
           rsl_small_breaker_enter(&breaker, 0, &token, NULL) != RSL_REFUSED_BREAKER;
}

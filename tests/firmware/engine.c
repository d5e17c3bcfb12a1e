// An engine with 4 resources and 8 rules of every kind, for its size. It fails unless a failed
// call gets a retry, and the next one is refused.
#include "check.h"

enum { UPLINK, SENSOR, STORAGE, COMMANDS, RESOURCES };
enum { PERMITS = 4, HOLDS = 2 };

static const rsl_fixed_rule rules[] = {
    {RSL_ON(UPLINK), RSL_FIXED_BUCKET, LIMIT(.count = 1, .period_ns = SECOND, .burst = 1)},
    {RSL_ON(UPLINK), RSL_FIXED_BREAKER,
     BREAKER(.trip = RSL_TRIP_ERROR_RATIO, .threshold = 500000000)},
    {RSL_ON(UPLINK), RSL_FIXED_BULKHEAD, .max = 1},
    {RSL_ON(UPLINK), RSL_FIXED_RETRY, RETRY(.attempts = 3, .min_retries = 10)},
    {RSL_ON(SENSOR), RSL_FIXED_TIMEOUT, .timeout_ns = 50 * MS},
    {RSL_ON(SENSOR), RSL_FIXED_BREAKER, BREAKER(.trip = RSL_TRIP_ERROR_COUNT, .threshold = 5)},
    {RSL_ON(STORAGE), RSL_FIXED_BULKHEAD, .max = 2},
    {RSL_ON(COMMANDS), RSL_FIXED_WINDOW, LIMIT(.count = 100, .period_ns = 60 * SECOND)},
};
static uint64_t memory[RSL_FIXED_WORDS(RESOURCES, PERMITS, HOLDS, 0) + RSL_BUCKET_WORDS +
                       2 * RSL_BREAKER_WORDS + 2 * RSL_BULKHEAD_WORDS + RSL_RETRY_WORDS +
                       RSL_TIMEOUT_WORDS + RSL_WINDOW_WORDS];
static const rsl_fixed_config config =
    CONFIG(rules, memory, .resources = RESOURCES, .permits = PERMITS);
static rsl_fixed engine;

int main(void) {
    rsl_verdict verdict;
    uint64_t pause_ns;
    return rsl_fixed_init(&engine, &config, NULL) ||
           rsl_fixed_enter(&engine, UPLINK, 0, NULL, &verdict) ||
           rsl_fixed_exit(&engine, verdict.permit, 0, RSL_FAILURE, NULL) ||
           rsl_fixed_retry(&engine, UPLINK, 0, 1, 0, RSL_NEVER, 0, &pause_ns) ||
           rsl_fixed_enter(&engine, UPLINK, 0, NULL, &verdict) != RSL_REFUSED_LIMIT;
}

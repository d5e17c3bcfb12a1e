// Replays a trace, and expects each verdict and wait that the host gave under replay.toml.
#include "check.h"

enum { UPLINK, STORAGE, COMMANDS, PEERS, MOTOR, HEATER, ALL_RESOURCES };
enum { PERMITS = 16 };

// The last three need a library with every feature.
#ifdef ALL_FEATURES
enum { RESOURCES = ALL_RESOURCES };
#else
enum { RESOURCES = PEERS };
#endif

static const rsl_fixed_rule rules[] = {
    {RSL_ON(UPLINK), RSL_FIXED_BUCKET,
     LIMIT(.count = 7, .period_ns = SECOND, .burst = 2, .max_wait_ns = 400 * MS)},
    {RSL_ON(UPLINK), RSL_FIXED_BREAKER,
     BREAKER(.trip = RSL_TRIP_ERROR_RATIO, .threshold = 500000000, .min_calls = 5,
             .window_ns = 3 * SECOND, .open_for_ns = 2 * SECOND, .probes = 2)},
    {RSL_ON(UPLINK) | RSL_ON(STORAGE), RSL_FIXED_BULKHEAD, .max = 3},
    {RSL_ON(STORAGE), RSL_FIXED_BREAKER,
     BREAKER(.trip = RSL_TRIP_CONSECUTIVE_ERRORS, .threshold = 3, .open_for_ns = 700 * MS)},
    {RSL_ON(STORAGE), RSL_FIXED_TIMEOUT, .timeout_ns = 250 * MS},
    {RSL_ON(COMMANDS), RSL_FIXED_WINDOW, LIMIT(.count = 23, .period_ns = 3 * SECOND)},
    {RSL_ON(COMMANDS), RSL_FIXED_BREAKER, .buckets = 4,
     BREAKER(.trip = RSL_TRIP_SLOW_RATIO, .threshold = 600000000, .slow_after_ns = 120 * MS,
             .min_calls = 8, .open_for_ns = SECOND)},
#ifdef ALL_FEATURES
    {RSL_ON(PEERS), RSL_FIXED_BUCKET, .per_key = 1,
     LIMIT(.count = 3, .period_ns = 2 * SECOND, .burst = 2)},
    {RSL_ON(PEERS), RSL_FIXED_BULKHEAD, .per_key = 1, .max = 1},
    {RSL_ON(MOTOR), RSL_FIXED_BUCKET,
     LIMIT(.count = 9, .period_ns = SECOND, .burst = 3, .warm_up_ns = 5 * SECOND)},
    {RSL_ON(HEATER), RSL_FIXED_WINDOW,
     LIMIT(.count = 12, .period_ns = SECOND, .warm_up_ns = 4 * SECOND, .cold_factor = 4)},
#endif
};
static uint64_t memory[1000];
static const rsl_fixed_config config =
    CONFIG(rules, memory, .resources = RESOURCES, .permits = PERMITS, .key_entries = 24, .seed = 7);
static rsl_fixed engine;

typedef struct {
    uint32_t time_ms, wait_ns;
    uint16_t duration_ms;
    uint8_t resource, key, cost, outcome, status;
} traced_call;

static const traced_call trace[] = {
#include "trace.inc"
};

// An exit, or with RSL_TIMEOUT a timer that fires before it.
typedef struct {
    rsl_permit permit;
    uint64_t time_ns;
    rsl_outcome outcome;
} ending;

// They are in the order of admission, which settles ties as it does on the host.
static ending endings[2 * PERMITS];
static size_t ending_count;

static void end_calls_until(uint64_t now_ns) {
    while (ending_count) {
        size_t first = 0;
        for (size_t at = 1; at < ending_count; at++) {
            if (endings[at].time_ns < endings[first].time_ns) first = at;
        }
        ending due = endings[first];
        if (due.time_ns > now_ns) return;
        OK(due.outcome == RSL_TIMEOUT
               ? rsl_fixed_time_out(&engine, due.permit, due.time_ns)
               : rsl_fixed_exit(&engine, due.permit, due.time_ns, due.outcome, NULL));
        for (ending_count--; first < ending_count; first++) endings[first] = endings[first + 1];
    }
}

static void plan_endings(rsl_verdict verdict, uint64_t now_ns, const traced_call *traced) {
    uint64_t start_ns = now_ns + verdict.wait_ns, duration_ns = traced->duration_ms * MS;
    if (verdict.timeout_ns && verdict.timeout_ns < duration_ns) {
        endings[ending_count++] =
            (ending){verdict.permit, start_ns + verdict.timeout_ns, RSL_TIMEOUT};
    }
    endings[ending_count++] = (ending){verdict.permit, start_ns + duration_ns, traced->outcome};
}

int main(void) {
    uint32_t replayed = 0;
    OK(rsl_fixed_init(&engine, &config, NULL));
    for (const traced_call *traced = trace; traced < trace + COUNT(trace); traced++) {
        if (traced->resource >= RESOURCES) continue;
        uint64_t now_ns = traced->time_ms * MS;
        end_calls_until(now_ns);

        rsl_key key = rsl_integer_key(traced->key);
        rsl_call call = rsl_default_call();
        call.cost = traced->cost;
        call.keys = &key;
        call.key_count = 1;
        rsl_verdict verdict;
        rsl_status status = rsl_fixed_enter(&engine, traced->resource, now_ns, &call, &verdict);
        if (status != traced->status || verdict.wait_ns != traced->wait_ns) {
            fail("The host answered otherwise: trace.inc, line ", (uint32_t)(traced - trace) + 1);
        }
        if (status == RSL_OK) plan_endings(verdict, now_ns, traced);
        replayed++;
    }
    board_print_number(replayed);
    board_print(" calls\n");
    return 0;
}

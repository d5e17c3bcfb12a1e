// Faults that other firmware has shipped: a tick that wraps, a breaker that light traffic never
// opens or a slow probe never closes, and state that is not aligned.
#include "check.h"

static const rsl_fixed_rule rules[] = {
    {RSL_ON(0), RSL_FIXED_BREAKER,
     BREAKER(.trip = RSL_TRIP_ERROR_COUNT, .threshold = 1, .open_for_ns = SECOND)},
};
static uint64_t memory[RSL_FIXED_WORDS(1, 1, 1, 0) + RSL_BREAKER_WORDS + 1];
static const rsl_fixed_config config = CONFIG(rules, memory, .resources = 1, .permits = 1);

static rsl_tick_clock clock;
static rsl_fixed engine;
static rsl_breaker breaker;
static rsl_small_breaker small;

// Makes a call at a millisecond tick through each kind of breaker, which must all agree.
static rsl_status call_at(uint32_t tick, rsl_outcome outcome) {
    uint64_t now;
    rsl_verdict verdict;
    rsl_token token, small_token;
    OK(rsl_tick_clock_read(&clock, tick, &now));
    rsl_status status = rsl_fixed_enter(&engine, 0, now, NULL, &verdict);
    CHECK(rsl_breaker_enter(&breaker, now, &token, NULL) == status);
    CHECK(rsl_small_breaker_enter(&small, now, &small_token, NULL) == status);
    if (status == RSL_OK) {
        OK(rsl_fixed_exit(&engine, verdict.permit, now, outcome, NULL));
        OK(rsl_breaker_exit(&breaker, &token, outcome, now));
        OK(rsl_small_breaker_exit(&small, &small_token, outcome, now));
    }
    return status;
}

static void trip_at(uint32_t tick) {
    OK(rsl_tick_clock_init(&clock, 1000, tick, NULL));
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(rsl_breaker_init(&breaker, rules[0].breaker, NULL));
    OK(rsl_small_breaker_init(&small, 1, SECOND));
    OK(call_at(tick, RSL_FAILURE));
}

static void a_breaker_stays_open_while_the_tick_wraps(void) {
    trip_at(4294967000u);
    CHECK(call_at(4294967295u, RSL_SUCCESS) == RSL_REFUSED_BREAKER);
    CHECK(call_at(0, RSL_SUCCESS) == RSL_REFUSED_BREAKER);
    CHECK(call_at(703, RSL_SUCCESS) == RSL_REFUSED_BREAKER);
    OK(call_at(704, RSL_SUCCESS));
}

static void a_trip_at_tick_zero_holds(void) {
    trip_at(0);
    CHECK(call_at(0, RSL_SUCCESS) == RSL_REFUSED_BREAKER);
    CHECK(call_at(999, RSL_SUCCESS) == RSL_REFUSED_BREAKER);
    OK(call_at(1000, RSL_SUCCESS));
}

static const rsl_fixed_rule ratio[] = {
    {RSL_ON(0), RSL_FIXED_BREAKER,
     BREAKER(.trip = RSL_TRIP_ERROR_RATIO, .threshold = 500000000)},
};

static void a_ratio_breaker_opens_under_light_traffic_and_a_slow_probe_closes_it(void) {
    static uint64_t words[RSL_FIXED_WORDS(1, 2, 1, 0) + RSL_BREAKER_WORDS];
    static const rsl_fixed_config light = CONFIG(ratio, words, .resources = 1, .permits = 2);
    OK(rsl_fixed_init(&engine, &light, NULL));
    OK(rsl_breaker_init(&breaker, ratio[0].breaker, NULL));
    uint64_t now = 0;
    rsl_verdict verdict, slow;
    rsl_token token;
    // A success ends the first run, one short of `min_calls`.
    for (int call = 1; call <= 40; call++) {
        rsl_outcome outcome = call == 20 ? RSL_SUCCESS : RSL_FAILURE;
        now += call == 40 ? SECOND : 60 * SECOND;
        OK(rsl_fixed_enter(&engine, 0, now, NULL, &verdict));
        OK(rsl_fixed_exit(&engine, verdict.permit, now, outcome, NULL));
        OK(rsl_breaker_enter(&breaker, now, &token, NULL));
        OK(rsl_breaker_exit(&breaker, &token, outcome, now));
    }
    CHECK(rsl_fixed_enter(&engine, 0, now, NULL, &verdict) == RSL_REFUSED_BREAKER);
    CHECK(rsl_breaker_enter(&breaker, now, &token, NULL) == RSL_REFUSED_BREAKER);

    OK(rsl_fixed_enter(&engine, 0, now + 5 * SECOND, NULL, &slow));
    OK(rsl_fixed_enter(&engine, 0, now + 36 * SECOND, NULL, &verdict));
    OK(rsl_fixed_exit(&engine, slow.permit, now + 45 * SECOND, RSL_SUCCESS, NULL));
    OK(rsl_fixed_enter(&engine, 0, now + 45 * SECOND, NULL, &verdict));
}

static void state_at_4_mod_8_is_an_error(void) {
    static uint64_t room[64];
    static const rsl_limit_config limit = {sizeof limit, .count = 1, .period_ns = MS, .burst = 1};
    void *odd = (char *)room + 4;
    rsl_verdict verdict;
    CHECK(rsl_bucket_init(odd, &limit, NULL) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_bucket_take(odd, 0, 1, NULL) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_small_bucket_init(odd, 1, MS, 1) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_small_bucket_take(odd, 0, 1, NULL) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_small_breaker_init(odd, 1, MS) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_breaker_init(odd, rules[0].breaker, NULL) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_bulkhead_init(odd, 1, NULL) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_fixed_init(odd, &config, NULL) == RSL_ERROR_MISALIGNED);
    CHECK(rsl_fixed_enter(odd, 0, 0, NULL, &verdict) == RSL_ERROR_MISALIGNED);
    for (size_t at = 0; at < COUNT(room); at++) CHECK(room[at] == 0);

    rsl_fixed_config shifted = config;
    shifted.memory = (void *)((char *)memory + 4);
    shifted.memory_words--;
    CHECK(rsl_fixed_init(&engine, &shifted, NULL) == RSL_ERROR_MISALIGNED);
}

int main(void) {
    a_breaker_stays_open_while_the_tick_wraps();
    a_trip_at_tick_zero_holds();
    a_ratio_breaker_opens_under_light_traffic_and_a_slow_probe_closes_it();
    state_at_4_mod_8_is_an_error();
    return 0;
}

// Each primitive, in the caller's storage.
#include "check.h"

static rsl_limit_config per_second(uint64_t count, uint64_t burst) {
    return (rsl_limit_config){.struct_size = sizeof(rsl_limit_config),
                              .count = count, .period_ns = SECOND, .burst = burst};
}

static void a_bucket_starts_full_and_refills(void) {
    rsl_bucket bucket;
    rsl_limit_config config = per_second(10, 5);
    uint64_t retry_ns, remaining, reset_ns;
    OK(rsl_bucket_init(&bucket, &config, NULL));
    OK(rsl_bucket_take(&bucket, 0, 5, NULL));
    EQUAL(rsl_bucket_take(&bucket, 0, 1, &retry_ns), RSL_REFUSED_LIMIT);
    EQUAL(retry_ns, 100 * MS);
    EQUAL(rsl_bucket_take(&bucket, 0, 6, &retry_ns), RSL_REFUSED_LIMIT);
    EQUAL(retry_ns, RSL_NEVER);
    OK(rsl_bucket_level(&bucket, 300 * MS, &remaining, &reset_ns));
    EQUAL(remaining, 3);
    EQUAL(reset_ns, 200 * MS);
}

static void a_pacer_spaces_calls_and_warms_up(void) {
    rsl_bucket pacer;
    rsl_limit_config config = per_second(2, 1);
    config.max_wait_ns = 4 * SECOND;
    config.warm_up_ns = 4 * SECOND;
    OK(rsl_bucket_init(&pacer, &config, NULL));
    const uint64_t turns_ms[] = {0, 1375, 2500, 3375, 4000};
    uint64_t time_ns;
    for (size_t turn = 0; turn < COUNT(turns_ms); turn++) {
        if (turn) EQUAL(rsl_bucket_take(&pacer, 0, 1, NULL), RSL_REFUSED_LIMIT);
        if (turn) EQUAL(rsl_bucket_reserve(&pacer, 0, 1, MS, &time_ns, NULL), RSL_REFUSED_LIMIT);
        OK(rsl_bucket_reserve(&pacer, 0, 1, RSL_NEVER, &time_ns, NULL));
        EQUAL(time_ns / MS, turns_ms[turn]);
    }
    EQUAL(rsl_bucket_reserve(&pacer, 0, 1, RSL_NEVER, &time_ns, &time_ns), RSL_REFUSED_LIMIT);
    EQUAL(time_ns / MS, 500);
}

static void a_window_slides_and_starts_cold(void) {
    rsl_window window;
    rsl_limit_config config = per_second(100, 0);
    uint64_t number;
    OK(rsl_window_init(&window, &config, NULL));
    OK(rsl_window_take(&window, 900 * MS, 100, NULL));
    EQUAL(rsl_window_take(&window, 1100 * MS, 1, &number), RSL_REFUSED_LIMIT);
    EQUAL(number, 800 * MS);
    OK(rsl_window_count(&window, 1100 * MS, &number));
    EQUAL(number, 100);
    OK(rsl_window_take(&window, 1900 * MS, 1, NULL));

    config.warm_up_ns = 10 * SECOND;
    config.cold_factor = 4;
    OK(rsl_window_init(&window, &config, NULL));
    for (number = 0; rsl_window_take(&window, 0, 1, NULL) == RSL_OK;) number++;
    EQUAL(number, 25);
}

static void each_key_has_a_bucket(void) {
    rsl_keyed_bucket users;
    rsl_key_entry entries[2];
    rsl_limit_config config = per_second(5, 1);
    memset(entries, 0xff, sizeof entries);
    OK(rsl_keyed_bucket_init(&users, &config, entries, COUNT(entries), 7, NULL));
    const rsl_key number = rsl_integer_key(2), digits = rsl_text_key(rsl_str("2")),
                  second = rsl_integer_key(-2), third = rsl_integer_key(3);
    uint64_t retry_ns;
    OK(rsl_keyed_bucket_take(&users, &number, 0, 1, NULL));
    EQUAL(rsl_keyed_bucket_take(&users, &digits, 0, 1, &retry_ns), RSL_REFUSED_LIMIT);
    EQUAL(retry_ns, 200 * MS);
    OK(rsl_keyed_bucket_take(&users, &second, 0, 1, NULL));
    EQUAL(rsl_keyed_bucket_take(&users, &third, 0, 1, NULL), RSL_REFUSED_CAPACITY);
    OK(rsl_keyed_bucket_take(&users, &third, SECOND, 1, NULL));
}

static rsl_breaker_state state_of(rsl_breaker *breaker) {
    rsl_breaker_state state;
    OK(rsl_breaker_get_state(breaker, &state));
    return state;
}

static void each_trip_opens_a_breaker(void) {
    const rsl_breaker_config configs[] = {
        {.trip = RSL_TRIP_ERROR_COUNT, .threshold = 2},
        {.trip = RSL_TRIP_ERROR_COUNT, .threshold = 1, .strict = 1},
        {.trip = RSL_TRIP_CONSECUTIVE_ERRORS, .threshold = 2},
        {.trip = RSL_TRIP_ERROR_RATIO, .threshold = 500000000, .min_calls = 2},
        {.trip = RSL_TRIP_SLOW_RATIO, .threshold = 500000000, .min_calls = 2, .slow_after_ns = MS},
    };
    for (size_t at = 0; at < COUNT(configs); at++) {
        rsl_breaker_config config = configs[at];
        config.struct_size = sizeof config;
        rsl_outcome bad = config.trip == RSL_TRIP_SLOW_RATIO ? RSL_SUCCESS : RSL_FAILURE;
        rsl_breaker breaker;
        rsl_token token;
        uint64_t retry_ns;
        OK(rsl_breaker_init(&breaker, &config, NULL));
        for (int call = 0; call < 2; call++) {
            EQUAL(state_of(&breaker), RSL_STATE_CLOSED);
            OK(rsl_breaker_enter(&breaker, 0, &token, NULL));
            OK(rsl_breaker_exit(&breaker, &token, bad, SECOND));
            EQUAL(rsl_breaker_exit(&breaker, &token, bad, SECOND), RSL_ERROR_STALE);
        }
        EQUAL(rsl_breaker_enter(&breaker, 2 * SECOND, &token, &retry_ns), RSL_REFUSED_BREAKER);
        EQUAL(retry_ns, 4 * SECOND);
        EQUAL(rsl_breaker_exit(&breaker, &token, bad, 2 * SECOND), RSL_ERROR_STALE);
        OK(rsl_breaker_enter(&breaker, 6 * SECOND, &token, NULL));
        EQUAL(state_of(&breaker), RSL_STATE_HALF_OPEN);
        OK(rsl_breaker_exit(&breaker, &token, RSL_SUCCESS, 6 * SECOND));
        EQUAL(state_of(&breaker), RSL_STATE_CLOSED);
        OK(rsl_breaker_force(&breaker, RSL_FORCE_OPEN));
        EQUAL(state_of(&breaker), RSL_STATE_OPEN);
    }
}

static void a_seat_given_back_twice_frees_no_other(void) {
    rsl_bulkhead bulkhead, other;
    rsl_token first, second, third;
    uint32_t in_flight;
    OK(rsl_bulkhead_init(&bulkhead, 2, NULL));
    OK(rsl_bulkhead_init(&other, 2, NULL));
    OK(rsl_bulkhead_enter(&bulkhead, &first));
    EQUAL(rsl_bulkhead_exit(&other, &first), RSL_ERROR_STALE);
    OK(rsl_bulkhead_exit(&bulkhead, &first));
    OK(rsl_bulkhead_enter(&bulkhead, &second));
    EQUAL(rsl_bulkhead_exit(&bulkhead, &first), RSL_ERROR_STALE);
    OK(rsl_bulkhead_enter(&bulkhead, &third));
    EQUAL(rsl_bulkhead_enter(&bulkhead, &third), RSL_REFUSED_BULKHEAD);
    OK(rsl_bulkhead_in_flight(&bulkhead, &in_flight));
    EQUAL(in_flight, 2);
}

static void retries_back_off_within_a_budget(void) {
    EQUAL(rsl_backoff_ns(50, 300, 3), 200);
    EQUAL(rsl_backoff_ns(50, 300, UINT32_MAX), 300);
    CHECK(rsl_backoff_jittered_ns(MS, SECOND, 2, 1) <= 2 * MS);
    CHECK(rsl_backoff_jittered_ns(MS, SECOND, 2, 1) != rsl_backoff_jittered_ns(MS, SECOND, 2, 2));
    rsl_retry_budget budget;
    OK(rsl_retry_budget_init(&budget, 200000000, 1));
    for (int call = 0; call < 10; call++) OK(rsl_retry_budget_record(&budget, 0));
    for (int retry = 0; retry < 2; retry++) {
        OK(rsl_retry_budget_take(&budget, 0));
        OK(rsl_retry_budget_record(&budget, 0));
    }
    EQUAL(rsl_retry_budget_take(&budget, 0), RSL_GAVE_UP_BUDGET);
}

static void a_bad_setting_is_named(void) {
    rsl_bucket bucket;
    rsl_window window;
    rsl_cause cause;
    char text[200];
    rsl_limit_config config = per_second(10, 0);
    EQUAL(rsl_bucket_init(&bucket, &config, &cause), RSL_ERROR_INVALID);
    snprintf(text, sizeof text, "%.*s", (int)cause.length, cause.data);
    CONTAINS(text, "a burst must be at least 1");
    config.burst = 1;
    EQUAL(rsl_window_init(&window, &config, NULL), RSL_ERROR_INVALID);
}

int main(void) {
    RUN(a_bucket_starts_full_and_refills());
    RUN(a_pacer_spaces_calls_and_warms_up());
    RUN(a_window_slides_and_starts_cold());
    RUN(each_key_has_a_bucket());
    RUN(each_trip_opens_a_breaker());
    RUN(a_seat_given_back_twice_frees_no_other());
    RUN(retries_back_off_within_a_budget());
    RUN(a_bad_setting_is_named());
}

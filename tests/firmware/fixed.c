// The fixed engine's interface: its memory, its errors, and what a refusal tells.
#include "check.h"

enum { RADIO, FLASH, IDLE, RESOURCES };
static const rsl_fixed_rule rules[] = {
    {RSL_ON(RADIO) | RSL_ON(FLASH), RSL_FIXED_BULKHEAD, .max = 1},
    {RSL_ON(RADIO), RSL_FIXED_BUCKET, LIMIT(.count = 1, .period_ns = SECOND, .burst = 2)},
    {RSL_ON(RADIO), RSL_FIXED_BREAKER, BREAKER(.trip = RSL_TRIP_ERROR_COUNT, .threshold = 1)},
    {RSL_ON(RADIO), RSL_FIXED_TIMEOUT, .timeout_ns = 10 * MS},
    {RSL_ON(RADIO), RSL_FIXED_RETRY,
     RETRY(.attempts = 3, .backoff_ns = MS, .max_backoff_ns = SECOND, .min_retries = 2)},
    {RSL_ON(FLASH), RSL_FIXED_WINDOW, LIMIT(.count = 9, .period_ns = SECOND), .buckets = 4},
};
static uint64_t memory[RSL_FIXED_WORDS(RESOURCES, 2, 2, 0) + (RSL_BULKHEAD_WORDS + 1) +
                       RSL_BUCKET_WORDS + RSL_BREAKER_WORDS + RSL_TIMEOUT_WORDS + RSL_RETRY_WORDS +
                       (RSL_WINDOW_WORDS - 2 * 16)];
static const rsl_fixed_config config = CONFIG(rules, memory, .resources = RESOURCES, .permits = 2);
static rsl_fixed engine;
static rsl_verdict verdict;

static rsl_status enter(uint32_t resource, uint64_t now_ns) {
    return rsl_fixed_enter(&engine, resource, now_ns, NULL, &verdict);
}

static int says(rsl_cause cause, const char *word) {
    for (int32_t start = 0; start < cause.length; start++) {
        int32_t at = 0;
        while (word[at] && start + at < cause.length && cause.data[start + at] == word[at]) at++;
        if (!word[at]) return 1;
    }
    return 0;
}

static void the_headers_sum_is_exactly_the_memory_needed(void) {
    rsl_fixed_config tight = config;
    rsl_fixed_error error;
    tight.memory_words--;
    CHECK(rsl_fixed_init(&engine, &tight, &error) == RSL_ERROR_CAPACITY);
    CHECK(error.needed_words == COUNT(memory) && error.rule == 0 && says(error.cause, "memory"));
    CHECK(enter(RADIO, 0) == RSL_ERROR_UNINITIALIZED);
}

// `bad` comes after a timeout on the first resource.
static void rejects(rsl_fixed_rule bad, rsl_status status, const char *word) {
    rsl_fixed_rule two[] = {rules[3], bad};
    rsl_fixed_config spoiled = CONFIG(two, memory, .resources = 2, .permits = 1);
    rsl_fixed_error error;
    if (rsl_fixed_init(&engine, &spoiled, &error) != status || !says(error.cause, word)) {
        fail(word, error.rule);
    }
    CHECK(error.rule == 2);
}

static void a_bad_rule_is_named_and_changes_nothing(void) {
    typedef rsl_fixed_rule rule;
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(enter(RADIO, 0));
    const rsl_limit_config *bucket = rules[1].limit;
    rejects((rule){0, RSL_FIXED_BULKHEAD, .max = 1}, RSL_ERROR_INVALID, "resource");
    rejects((rule){RSL_ON(2), RSL_FIXED_BULKHEAD, .max = 1}, RSL_ERROR_INVALID, "resource");
    rejects((rule){RSL_ON(31) | 1, RSL_FIXED_BULKHEAD, .max = 1}, RSL_ERROR_INVALID, "resource");
    rejects((rule){1, 99, .max = 1}, RSL_ERROR_ENUM, "kind");
    rejects((rule){1, RSL_FIXED_BREAKER, .limit = bucket}, RSL_ERROR_NULL, "settings");
    rejects((rule){1, RSL_FIXED_BUCKET, LIMIT(.burst = 1)}, RSL_ERROR_INVALID, "rate");
    rejects((rule){1, RSL_FIXED_WINDOW, .limit = bucket}, RSL_ERROR_INVALID, "burst");
    rejects((rule){1, RSL_FIXED_BULKHEAD, .per_key = 1}, RSL_ERROR_INVALID, "feature `keys`");
    rejects(rules[3], RSL_ERROR_INVALID, "one timeout");
    CHECK(enter(RADIO, 0) == RSL_REFUSED_BULKHEAD);
}

static void a_rule_that_the_build_lacks_is_an_error(void) {
    const rsl_limit_config warming = {sizeof warming, 0, 9, SECOND, .warm_up_ns = SECOND};
    rejects((rsl_fixed_rule){1, RSL_FIXED_WINDOW, .limit = &warming}, RSL_ERROR_INVALID, "feature");
    rsl_fixed_rule keyed[] = {{1, RSL_FIXED_BULKHEAD, .per_key = 1}};
    rsl_fixed_config with_keys =
        CONFIG(keyed, memory, .resources = 1, .permits = 1, .key_entries = 2);
    rsl_fixed_error error;
    CHECK(rsl_fixed_init(&engine, &with_keys, &error) == RSL_ERROR_INVALID);
    CHECK(says(error.cause, "feature"));
}

static void a_refusal_names_its_rule_and_costs_the_others_nothing(void) {
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(enter(FLASH, 0));
    rsl_permit held = verdict.permit;
    for (int call = 0; call < 5; call++) CHECK(enter(RADIO, 0) == RSL_REFUSED_BULKHEAD);
    CHECK(verdict.rule == 1 && verdict.retry_after_ns == RSL_NEVER);
    OK(rsl_fixed_exit(&engine, held, 0, RSL_SUCCESS, NULL));
    CHECK(rsl_fixed_exit(&engine, held, 0, RSL_SUCCESS, NULL) == RSL_ERROR_STALE);
    for (int call = 0; call < 2; call++) {
        OK(enter(RADIO, 0));
        OK(rsl_fixed_exit(&engine, verdict.permit, 0, RSL_SUCCESS, NULL));
    }
    CHECK(enter(RADIO, MS) == RSL_REFUSED_LIMIT);
    CHECK(verdict.rule == 2 && verdict.retry_after_ns == 999 * MS);
}

static void a_late_call_times_out_and_opens_the_breaker(void) {
    rsl_outcome counted;
    rsl_fixed_stats stats;
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(enter(RADIO, 0));
    CHECK(verdict.timeout_ns == 10 * MS);
    OK(rsl_fixed_exit(&engine, verdict.permit, 11 * MS, RSL_SUCCESS, &counted));
    CHECK(counted == RSL_TIMEOUT);
    CHECK(enter(RADIO, 11 * MS) == RSL_REFUSED_BREAKER && verdict.retry_after_ns == 5 * SECOND);
    OK(rsl_fixed_get_stats(&engine, RADIO, 11 * MS, &stats));
    CHECK(stats.breaker == RSL_STATE_OPEN && stats.timed_out == 1 && stats.refused == 1);
    OK(rsl_fixed_force(&engine, RADIO, RSL_FORCE_CLOSED));
    OK(enter(RADIO, 11 * MS));
    OK(rsl_fixed_get_stats(&engine, RADIO, 11 * MS, &stats));
    CHECK(stats.breaker == RSL_STATE_CLOSED && stats.admitted == 2 && stats.in_flight == 1);
}

static void retries_back_off_within_their_budget(void) {
    uint64_t pause_ns;
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(rsl_fixed_retry(&engine, RADIO, 0, 1, 0, RSL_NEVER, 0, &pause_ns));
    CHECK(pause_ns == MS);
    CHECK(rsl_fixed_retry(&engine, RADIO, 0, 2, 0, MS, 0, &pause_ns) == RSL_GAVE_UP_DEADLINE);
    OK(rsl_fixed_retry(&engine, RADIO, 0, 2, 0, RSL_NEVER, 0, &pause_ns));
    CHECK(pause_ns == 2 * MS);
    CHECK(rsl_fixed_retry(&engine, RADIO, 0, 3, 0, RSL_NEVER, 0, &pause_ns) ==
          RSL_GAVE_UP_ATTEMPTS);
    CHECK(rsl_fixed_retry(&engine, RADIO, 0, 1, 0, RSL_NEVER, 0, &pause_ns) == RSL_GAVE_UP_BUDGET);
}

static int retries_with_no_budget_set(int calls) {
    const rsl_fixed_rule retry[] = {{RSL_ON(RADIO), RSL_FIXED_RETRY, RETRY(.attempts = 3)}};
    const rsl_fixed_config plain = CONFIG(retry, memory, .resources = 1, .permits = 1);
    uint64_t pause_ns;
    int retries = 0;
    OK(rsl_fixed_init(&engine, &plain, NULL));
    for (int attempts = 1;; attempts++) {
        OK(enter(RADIO, 0));
        OK(rsl_fixed_exit(&engine, verdict.permit, 0, RSL_FAILURE, NULL));
        if (attempts < calls) continue;
        if (rsl_fixed_retry(&engine, RADIO, 0, 1, 0, RSL_NEVER, 0, &pause_ns)) return retries;
        retries++;
    }
}

static void a_retry_rule_with_no_budget_has_the_usual_one(void) {
    CHECK(retries_with_no_budget_set(1) == 10);
    CHECK(retries_with_no_budget_set(200) == 40);
}

static void a_permit_from_before_a_restart_ends_no_later_call(void) {
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(enter(FLASH, 0));
    rsl_permit old = verdict.permit;
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(enter(FLASH, 0));
    rsl_permit held = verdict.permit;
    CHECK(rsl_fixed_exit(&engine, old, 0, RSL_SUCCESS, NULL) == RSL_ERROR_STALE);
    CHECK(enter(FLASH, 0) == RSL_REFUSED_BULKHEAD);
    OK(rsl_fixed_exit(&engine, held, 0, RSL_SUCCESS, NULL));
}

static void permits_and_resources_have_an_end(void) {
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(enter(IDLE, 0));
    OK(enter(IDLE, 0));
    CHECK(enter(IDLE, 0) == RSL_REFUSED_CAPACITY);
    CHECK(enter(RESOURCES, 0) == RSL_ERROR_INVALID);
    CHECK(rsl_fixed_force(&engine, RESOURCES, RSL_FORCE_OPEN) == RSL_ERROR_INVALID);
}

int main(void) {
    the_headers_sum_is_exactly_the_memory_needed();
    a_bad_rule_is_named_and_changes_nothing();
    a_rule_that_the_build_lacks_is_an_error();
    a_refusal_names_its_rule_and_costs_the_others_nothing();
    a_late_call_times_out_and_opens_the_breaker();
    retries_back_off_within_their_budget();
    a_retry_rule_with_no_budget_has_the_usual_one();
    a_permit_from_before_a_restart_ends_no_later_call();
    permits_and_resources_have_an_end();
    return 0;
}

// Calls through a guard: verdicts, permits, retries, statistics and events.
#ifndef _WIN32
#include <poll.h>
#endif

#include "check.h"

static void a_refusal_names_its_rule_and_time(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='2/s'\nname='quota'\nmessage='later, é'");
    rsl_verdict verdict;
    rsl_label label;
    OK(rsl_guard_allow(f.guard, NULL, NULL));
    OK(rsl_guard_exit(f.guard, admit(f), RSL_SUCCESS, NULL));
    EQUAL(rsl_guard_enter(f.guard, NULL, &verdict), RSL_REFUSED_LIMIT);
    EQUAL(verdict.permit, 0);
    EQUAL(verdict.retry_after_ns, SECOND);
    OK(rsl_guard_label(f.guard, verdict.rule, &label));
    CHECK(!strcmp(label.name, "quota") && !strcmp(label.message, "later, é"));
    EQUAL(label.message_length, 9);
    EQUAL(rsl_guard_label(f.guard, verdict.rule + 1000, &label), RSL_NOT_FOUND);
    rsl_call call = rsl_default_call();
    call.cost = 3;
    EQUAL(rsl_guard_allow(f.guard, &call, &verdict), RSL_REFUSED_LIMIT);
    EQUAL(verdict.retry_after_ns, RSL_NEVER);
    OK(rsl_engine_sleep(f.engine, SECOND));
    EQUAL(rsl_engine_now_ns(f.engine), SECOND);
    OK(rsl_guard_allow(f.guard, NULL, NULL));
    finish(f);
}

static void every_field_of_a_call_reaches_the_rules(void) {
    fixture f = open_rules("[[access]]\nresource='r'\ndeny=['batch']\n"
                           "[[limit]]\nresource='r'\nrate='0/s'\nentrance='back'\n"
                           "[[limit]]\nresource='r'\nrate='1/s'\nper='key'\nkey_index=2\n"
                           "[system]\nmax_rate='1/s'");
    rsl_call call = rsl_default_call();
    call.origin = (rsl_text){"batches", 5};
    EQUAL(rsl_guard_allow(f.guard, &call, NULL), RSL_REFUSED_ACCESS);
    call = rsl_default_call();
    call.entrance = rsl_str("back");
    EQUAL(rsl_guard_allow(f.guard, &call, NULL), RSL_REFUSED_LIMIT);
    call = rsl_default_call();
    call.inbound = 1;
    OK(rsl_guard_allow(f.guard, &call, NULL));
    EQUAL(rsl_guard_allow(f.guard, &call, NULL), RSL_REFUSED_SYSTEM);

    rsl_key keys[3] = {[2] = {.kind = RSL_KEY_UNSIGNED, .integer = -1}};
    call = rsl_default_call();
    call.keys = keys;
    call.key_count = 3;
    OK(rsl_guard_allow(f.guard, &call, NULL));
    keys[2] = rsl_text_key(rsl_str("18446744073709551615"));
    EQUAL(rsl_guard_allow(f.guard, &call, NULL), RSL_REFUSED_LIMIT);
    keys[2] = rsl_integer_key(-1);
    OK(rsl_guard_allow(f.guard, &call, NULL));

    OK(load(f, "[[limit]]\nresource='r'\nrate='10/s'\nmax_wait='1s'"));
    rsl_verdict verdict;
    call = rsl_default_call();
    admit(f);
    OK(rsl_guard_enter(f.guard, &call, &verdict));
    EQUAL(verdict.wait_ns, 100 * MS);
    call.max_wait_ns = 150 * MS;
    EQUAL(rsl_guard_enter(f.guard, &call, &verdict), RSL_REFUSED_LIMIT);
    finish(f);
}

static void priorities_and_push_backs_reach_the_rules(void) {
    fixture f = open_rules("[[bulkhead]]\nresource='r'\nmax='auto'\nat_most=2\n[[throttle]]\nresource='r'");
    rsl_call call = rsl_default_call();
    call.priority = RSL_PRIORITY_LOW + 1;
    EQUAL(rsl_guard_allow(f.guard, &call, NULL), RSL_ERROR_ENUM);
    call.priority = RSL_PRIORITY_HIGH;
    rsl_verdict held, refused;
    OK(rsl_guard_enter(f.guard, &call, &held));
    EQUAL(rsl_guard_allow(f.guard, NULL, NULL), RSL_REFUSED_BULKHEAD);
    EQUAL(rsl_thread_set_priority(RSL_PRIORITY_HIGH), RSL_PRIORITY_NORMAL);
    OK(rsl_guard_allow(f.guard, NULL, NULL));
    EQUAL(rsl_thread_set_priority(-1), RSL_ERROR_ENUM);
    EQUAL(rsl_thread_set_priority(RSL_PRIORITY_NORMAL), RSL_PRIORITY_HIGH);

    OK(rsl_guard_push_back(f.guard, held.permit, UINT64_C(3600000000000)));
    OK(rsl_guard_exit(f.guard, held.permit, RSL_NEUTRAL, NULL));
    EQUAL(rsl_guard_push_back(f.guard, held.permit, 0), RSL_ERROR_STALE);
    EQUAL(rsl_guard_enter(f.guard, NULL, &refused), RSL_REFUSED_THROTTLE);
    CHECK(refused.retry_after_ns > 0 && refused.retry_after_ns != RSL_NEVER);
    rsl_stats stats = {.struct_size = sizeof stats};
    OK(rsl_guard_stats(f.guard, &stats, NULL));
    CHECK(stats.refused_throttle == 1 && stats.auto_max == 2);
    finish(f);
}

static void a_permit_ended_twice_frees_no_other_seat(void) {
    fixture f = open_rules("[[bulkhead]]\nresource='r'\nmax=2");
    rsl_permit first = admit(f);
    OK(rsl_guard_exit(f.guard, first, RSL_SUCCESS, NULL));
    admit(f);
    EQUAL(rsl_guard_exit(f.guard, first, RSL_SUCCESS, NULL), RSL_ERROR_STALE);
    EQUAL(rsl_guard_exit_owned(f.guard, first, RSL_SUCCESS, NULL), RSL_ERROR_STALE);
    EQUAL(rsl_guard_time_out(f.guard, first), RSL_ERROR_STALE);
    int passed = 0;
    rsl_verdict verdict;
    for (int call = 0; call < 3; call++) passed += !rsl_guard_enter(f.guard, NULL, &verdict);
    EQUAL(passed, 1);
    finish(f);
}

static void timeouts_retries_and_fallbacks_are_counted(void) {
    fixture f = open_rules("[[timeout]]\nresource='r'\nafter='100ms'\n"
                           "[[retry]]\nresource='r'\nattempts=3\nbackoff='50ms'\njitter=false\n"
                           "[[bulkhead]]\nresource='r'\nmax=2\nisolation='thread'\nqueue=5");
    rsl_advice advice;
    OK(rsl_guard_advice(f.guard, &advice));
    CHECK(advice.timeout_ns == 100 * MS && advice.attempts == 3);
    CHECK(advice.pool_threads == 2 && advice.pool_queue == 5);
    EQUAL(advice.version, rsl_engine_version(f.engine));
    EQUAL(stats_of(f).p50_ns, RSL_NEVER);

    rsl_verdict late;
    rsl_outcome counted;
    OK(rsl_guard_enter(f.guard, NULL, &late));
    EQUAL(late.timeout_ns, 100 * MS);
    rsl_permit hung = admit(f);
    OK(rsl_clock_advance(f.clock, 200 * MS));
    OK(rsl_guard_exit(f.guard, late.permit, RSL_SUCCESS, &counted));
    EQUAL(counted, RSL_TIMEOUT);
    OK(rsl_guard_time_out(f.guard, hung));

    uint64_t pause_ns;
    OK(rsl_guard_retry(f.guard, 2, 0, RSL_NEVER, &pause_ns));
    EQUAL(pause_ns, 100 * MS);
    OK(rsl_guard_retry(f.guard, 1, SECOND, RSL_NEVER, &pause_ns));
    CHECK(pause_ns >= SECOND);
    EQUAL(rsl_guard_retry(f.guard, 1, 0, MS, &pause_ns), RSL_GAVE_UP_DEADLINE);
    EQUAL(rsl_guard_retry(f.guard, 3, 0, RSL_NEVER, &pause_ns), RSL_GAVE_UP_ATTEMPTS);
    OK(rsl_guard_count_fallback(f.guard));

    OK(rsl_clock_set(f.clock, SECOND));
    rsl_stats stats = stats_of(f);
    CHECK(stats.admitted == 2 && stats.timed_out == 2 && stats.in_flight == 1);
    CHECK(stats.retries == 2 && stats.fallbacks == 1 && stats.recent_admitted == 2);
    CHECK(stats.breaker == RSL_STATE_NONE && stats.mean_ns == 200 * MS);
    CHECK(stats.p99_ns > 187 * MS && stats.p99_ns < 213 * MS);
    OK(rsl_guard_quantile(f.guard, 0.99, &pause_ns, NULL));
    EQUAL(pause_ns, stats.p99_ns);

    rsl_string text;
    OK(rsl_engine_stats_json(f.engine, &text, NULL));
    CONTAINS(text.data, "\"r\"");
    rsl_string_free(&text);
    OK(rsl_engine_stats_prometheus(f.engine, &text, NULL));
    CONTAINS(text.data, "resource=\"r\"");
    EQUAL(text.length, strlen(text.data));
    rsl_string_free(&text);
    rsl_string_free(&text);
    finish(f);
}

static void a_breaker_logs_its_changes_and_can_be_forced(void) {
    fixture f = open_rules("[[breaker]]\nresource='r'\nname='fuse'\nerror_count=1");
    rsl_event event;
    int64_t before = rsl_engine_event_count(f.engine);
    EQUAL(rsl_engine_take_event(f.engine, &event), RSL_NOT_FOUND);
    OK(rsl_clock_set(f.clock, SECOND));
    OK(rsl_guard_exit_owned(f.guard, admit(f), RSL_FAILURE, NULL));
    EQUAL(rsl_guard_allow(f.guard, NULL, NULL), RSL_REFUSED_BREAKER);
    OK(rsl_engine_take_event(f.engine, &event));
    CHECK(event.kind == RSL_EVENT_BREAKER && event.time_ns == SECOND);
    CHECK(event.before == RSL_STATE_CLOSED && event.after == RSL_STATE_OPEN);
    CHECK(!strcmp(event.resource, "r") && !strcmp(event.rule, "fuse") && event.rule_length == 4);
    EQUAL(rsl_engine_take_event(f.engine, &event), RSL_NOT_FOUND);
    OK(rsl_engine_event(f.engine, (uint64_t)before, &event));
    EQUAL(event.number, before);

    OK(rsl_guard_force(f.guard, RSL_FORCE_CLOSED, NULL));
    OK(rsl_guard_allow(f.guard, NULL, NULL));
    rsl_stats stats = stats_of(f);
    CHECK(stats.forced == RSL_FORCE_CLOSED && stats.breaker == RSL_STATE_CLOSED);
    CHECK(stats.failed == 1 && stats.refused_breaker == 1 && stats.breaker_opened == 1);
    finish(f);
}

static void quick_answers_carry_flags(void) {
    fixture f = open_rules("[]");
    rsl_advice advice;
    rsl_event event;
    rsl_quick quick = rsl_guard_enter_quick(f.guard);
    EQUAL(quick & ~RSL_QUICK_PERMIT, RSL_QUICK_RULES_CHANGED);
    EQUAL(rsl_guard_cancel_quick(f.guard, (int32_t)(quick & RSL_QUICK_PERMIT)), RSL_NEUTRAL);
    OK(rsl_guard_advice(f.guard, &advice));
    quick = rsl_guard_enter_quick(f.guard);
    CHECK(quick > 0 && quick <= RSL_QUICK_PERMIT);
    EQUAL(rsl_guard_fail_quick(f.guard, (int32_t)quick), RSL_FAILURE);
    EQUAL(rsl_guard_succeed_quick(f.guard, (int32_t)quick), RSL_ERROR_STALE);
    EQUAL(rsl_guard_lengthen_quick(f.guard, (int32_t)quick), RSL_ERROR_STALE);

    OK(load(f, "[[limit]]\nresource='r'\nrate='10/s'\nmax_wait='1s'\n"
               "[[timeout]]\nresource='r'\nafter='2s'"));
    EQUAL(rsl_guard_allow_quick(f.guard), RSL_QUICK_EVENTS);
    quick = rsl_guard_enter_call_quick(f.guard, NULL);
    int32_t permit = (int32_t)(quick & RSL_QUICK_PERMIT);
    EQUAL(quick - permit,
          RSL_QUICK_WAIT | RSL_QUICK_TIMEOUT | RSL_QUICK_RULES_CHANGED | RSL_QUICK_EVENTS);
    OK(rsl_engine_take_event(f.engine, &event));
    CHECK(event.kind == RSL_EVENT_RELOAD && event.version == advice.version + 1);
    OK(rsl_clock_advance(f.clock, 30 * MS));
    EQUAL(rsl_guard_wait_quick(f.guard, permit), 70 * MS);
    EQUAL(rsl_guard_timeout_quick(f.guard, permit), 2 * SECOND);
    OK(rsl_guard_time_out(f.guard, (rsl_permit)rsl_guard_lengthen_quick(f.guard, permit)));
    EQUAL(rsl_guard_exit_quick(f.guard, permit, RSL_SUCCESS), RSL_TIMEOUT);
    finish(f);
}

static void an_inbound_call_that_has_waited_gets_no_outbound_pool(void) {
    const long threads = count_threads();
    fixture f = open_rules("[[bulkhead]]\nresource='r'\nmax=1\nqueue=1\n"
                           "[[bulkhead]]\nresource='r'\nmax=9\nisolation='thread'\noutbound_only=true");
    rsl_call call = rsl_default_call();
    for (call.inbound = 0; call.inbound < 2; call.inbound++) {
        const rsl_permit holder = admit(f);
        const int64_t waiter = rsl_guard_join_queue(f.guard, &call, RSL_NEVER, NULL);
        OK(rsl_guard_exit(f.guard, holder, RSL_SUCCESS, NULL));
        const rsl_quick seat = rsl_guard_await_seat(f.guard, waiter, 60 * SECOND);
        EQUAL(seat & RSL_QUICK_POOL, call.inbound ? 0 : RSL_QUICK_POOL);
        EQUAL(rsl_guard_exit_quick(f.guard, (int32_t)(seat & RSL_QUICK_PERMIT), RSL_SUCCESS) & RSL_QUICK_OUTCOME, RSL_SUCCESS);
    }
    finish(f);
    await_threads(threads);
}

static void an_event_loop_waits_for_a_seat(void) {
    const long threads = count_threads();
    fixture f = open_rules("[[bulkhead]]\nresource='r'\nmax=1\nqueue=1\nisolation='thread'");
    rsl_notifier *notifier;
    OK(rsl_notifier_new(&notifier));
    const rsl_permit holder = admit(f);
    EQUAL(rsl_guard_begin_quick(f.guard), RSL_QUICK_QUEUE);
    const int64_t waiter = rsl_guard_join_queue(f.guard, NULL, RSL_NEVER, notifier);
    EQUAL(rsl_guard_await_seat(f.guard, waiter, MS), RSL_QUICK_QUEUE);
    CHECK(rsl_guard_begin_quick(f.guard) >= RSL_QUICK_REFUSED);

    OK(rsl_guard_exit(f.guard, holder, RSL_SUCCESS, NULL));
#ifdef _WIN32
    EQUAL(rsl_notifier_fd(notifier), RSL_ERROR_INVALID);
    EQUAL(rsl_notifier_take(notifier, 60 * SECOND), waiter);
#else
    EQUAL(poll(&(struct pollfd){rsl_notifier_fd(notifier), POLLIN, 0}, 1, 60000), 1);
    EQUAL(rsl_notifier_take(notifier, 0), waiter);
#endif
    const rsl_quick seat = rsl_guard_await_seat(f.guard, waiter, 0);
    EQUAL(seat & ~RSL_QUICK_PERMIT, RSL_QUICK_POOL);
    EQUAL(rsl_guard_leave_queue(f.guard, waiter), RSL_ERROR_STALE);
    EQUAL(rsl_guard_end_attempt_quick(f.guard, (int32_t)(seat & RSL_QUICK_PERMIT), RSL_END_RAISED, 1, 0, RSL_NEVER),
          RSL_FAILURE);

    OK(load(f, "[]"));
    EQUAL(rsl_guard_begin_quick(f.guard) & ~RSL_QUICK_PERMIT, RSL_QUICK_EVENTS);
    rsl_notifier_free(notifier);
    finish(f);
    await_threads(threads);
}

static void quick_keys_are_the_same_keys(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='1/s'\nper='key'");
    OK(rsl_guard_allow_integer_quick(f.guard, -12));
    CHECK(rsl_guard_enter_bytes_quick(f.guard, "-123", 3) >= RSL_QUICK_REFUSED);
    OK(rsl_guard_allow_bytes_quick(f.guard, "7", 1));
    CHECK(rsl_guard_enter_integer_quick(f.guard, 7) >= RSL_QUICK_REFUSED);
    finish(f);
}

static void wide_values_cross_whole(void) {
    const int64_t wide = (INT64_C(1) << 40) + 1;
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='1/s'\nper='key'");
    OK(rsl_clock_set(f.clock, (uint64_t)wide));
    EQUAL(rsl_engine_now_ns(f.engine), wide);
    OK(rsl_guard_allow_integer_quick(f.guard, wide));
    OK(rsl_guard_allow_integer_quick(f.guard, 1));
    CHECK(rsl_guard_allow_bytes_quick(f.guard, "1099511627777", 13) >= RSL_QUICK_REFUSED);
    finish(f);
}

static void a_packed_retry_time_is_never_early(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='1/1000h'\nburst=1");
    const uint64_t period_ns = 3600000 * SECOND;
    rsl_verdict exact, packed;
    OK(rsl_guard_allow_quick(f.guard));
    for (uint64_t left_ns = period_ns; left_ns > 0; left_ns = left_ns * 6 / 7) {
        OK(rsl_clock_set(f.clock, period_ns - left_ns));
        EQUAL(rsl_guard_allow(f.guard, NULL, &exact), RSL_REFUSED_LIMIT);
        EQUAL(rsl_quick_refusal(rsl_guard_allow_quick(f.guard), &packed), RSL_REFUSED_LIMIT);
        EQUAL(packed.rule, exact.rule);
        CHECK(packed.retry_after_ns >= left_ns);
        CHECK(packed.retry_after_ns - left_ns <= (left_ns == period_ns ? 0 : left_ns / 400000));
    }
    rsl_call call = rsl_default_call();
    call.cost = 2;
    EQUAL(rsl_quick_refusal(rsl_guard_allow_call_quick(f.guard, &call), &packed), RSL_REFUSED_LIMIT);
    EQUAL(packed.retry_after_ns, RSL_NEVER);
    finish(f);
}

static void http_has_one_set_of_answers(void) {
    EQUAL(rsl_http_status(RSL_REFUSED_LIMIT), 429);
    EQUAL(rsl_http_status(RSL_REFUSED_ACCESS), 403);
    EQUAL(rsl_http_status(RSL_REFUSED_BREAKER), 503);
    CHECK(!strcmp(rsl_reason_name(RSL_REFUSED_BULKHEAD), "bulkhead"));
    EQUAL(rsl_http_retry_after_seconds(0), 1);
    EQUAL(rsl_http_retry_after_seconds(2 * SECOND), 2);
    EQUAL(rsl_http_retry_after_seconds(2 * SECOND + 1), 3);
    EQUAL(rsl_http_retry_after_seconds(RSL_NEVER), 0);
    CHECK(rsl_http_is_failure(500) && !rsl_http_is_failure(501) && !rsl_http_is_failure(429));
    CHECK(rsl_http_is_retryable(429) && rsl_http_is_retryable(503) && !rsl_http_is_retryable(500));
    CHECK(rsl_http_is_idempotent(rsl_str("put")) && !rsl_http_is_idempotent(rsl_str("POST")));
    EQUAL(rsl_http_outcome(429), RSL_NEUTRAL);
    EQUAL(rsl_http_retry_after_ns("1.5", 3, NULL, 0), 3 * SECOND / 2);
    EQUAL(rsl_grpc_code(RSL_REFUSED_LIMIT), 8);

    rsl_http_proxies *proxies;
    char key[RSL_HTTP_KEY_SIZE], host[RSL_NAME_SIZE];
    EQUAL(rsl_http_proxies_new(rsl_str("*"), &proxies, NULL), RSL_ERROR_INVALID);
    EQUAL(rsl_http_proxies_new(rsl_str("loopback"), &proxies, NULL), RSL_OK);
    CHECK(rsl_http_client_key(proxies, "::1", 3, "192.0.2.7:1", 11, key) == 9 && !memcmp(key, "192.0.2.7", 9));
    EQUAL(rsl_http_client_key(NULL, NULL, 0, NULL, 0, key), 0);
    rsl_http_proxies_free(proxies);
    CHECK(rsl_http_host("http", 4, "DB:80", 5, host) == 2 && !memcmp(host, "db", 2));

    rsl_http_response response;
    EQUAL(rsl_http_refusal(RSL_REFUSED_LIMIT, SECOND + 1, "slow", 4, &response), RSL_OK);
    CHECK(response.status == 429 && response.retry_after_seconds == 2 && strstr(response.body, "slow"));
    EQUAL(rsl_http_refusal(RSL_ERROR_CLOSED, RSL_NEVER, NULL, 0, &response), RSL_OK);
    CHECK(response.status == 503 && response.retry_after_seconds == 0);
}

static void hystrixs_default_pool_is_not_for_inbound_calls(void) {
    fixture f = open_rules("hystrix.threadpool.default.coreSize=2");
    rsl_call call = rsl_default_call();
    CHECK(rsl_guard_begin_call_quick(f.guard, &call) & RSL_QUICK_POOL);
    call.inbound = 1;
    rsl_quick answer = rsl_guard_begin_call_quick(f.guard, &call);
    CHECK(answer > 0 && !(answer & (RSL_QUICK_REFUSED | RSL_QUICK_POOL | RSL_QUICK_TIMEOUT)));
    finish(f);
}

static void a_kept_call_takes_another_key_and_cost(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='3/h'\nper='key'\n"
                           "[[access]]\nresource='r'\nallow=['web']");
    const rsl_key key = rsl_text_key(rsl_str("ann"));
    rsl_call call = rsl_default_call();
    call.origin = rsl_str("web"), call.keys = &key, call.key_count = 1;
    EQUAL(rsl_guard_allow_like_quick(f.guard, &call, NULL, 0, 3) & RSL_QUICK_REFUSED, 0);
    CHECK(rsl_guard_enter_like_quick(f.guard, &call, "ann", 3, 1) & RSL_QUICK_REFUSED);
    CHECK(rsl_guard_enter_like_quick(f.guard, NULL, "bob", 3, 1) & RSL_QUICK_REFUSED);
    EQUAL(rsl_guard_enter_like_quick(f.guard, &call, "bob", -1, 1), RSL_ERROR_INVALID);
    rsl_quick answer = rsl_guard_begin_like_quick(f.guard, &call, "bob", 3, 3);
    EQUAL(answer & RSL_QUICK_REFUSED, 0);
    EQUAL(rsl_guard_give_up_quick(f.guard, (int32_t)(answer & RSL_QUICK_PERMIT)) & RSL_QUICK_OUTCOME, RSL_NEUTRAL);
    CHECK(rsl_guard_allow_like_quick(f.guard, &call, "bob", 3, 1) & RSL_QUICK_REFUSED);
    const uint64_t version = (uint64_t)rsl_engine_version(f.engine);
    EQUAL(rsl_guard_begin_request_quick(f.guard, &call, "bob", 3, version + 1), RSL_QUICK_RULES_CHANGED);
    CHECK(rsl_guard_begin_request_quick(f.guard, &call, "bob", 3, version) & RSL_QUICK_REFUSED);
    CHECK(rsl_guard_begin_request_quick(f.guard, &call, "bob", 3, RSL_NEVER) & RSL_QUICK_REFUSED);
    finish(f);
}

static void quotas_cross_whole_and_misuse_is_an_error(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='9000000000/week'\nper='key'\nname='bytes'");
    const rsl_key key = rsl_text_key(rsl_str("ann"));
    rsl_call call = rsl_default_call();
    call.keys = &key, call.key_count = 1;
    rsl_verdict verdict;
    rsl_quota quota;
    rsl_headers headers;
    OK(rsl_guard_enter(f.guard, &call, &verdict));
    OK(rsl_guard_charge(f.guard, verdict.permit, &call, 4000000000));
    OK(rsl_guard_quota(f.guard, &call, 0, &quota));
    CHECK(quota.limit == 9000000000 && quota.remaining == 5000000000 && quota.period_ns == 604800 * SECOND);
    OK(rsl_guard_quota_headers(f.guard, &call, 0, 0, RSL_HEADERS_IETF + RSL_HEADERS_LEGACY, &headers));
    CHECK(headers.count == 5 && !strcmp(headers.items[0].value, "\"bytes\";q=9000000000;w=604800"));
    CHECK(!strcmp(headers.items[4].name, "X-RateLimit-Reset") && headers.items[4].value_length == 6);
    OK(rsl_guard_reset(f.guard, &call));

    EQUAL(rsl_guard_quota(f.guard, NULL, 0, &quota), RSL_NOT_FOUND);
    EQUAL(rsl_guard_reset(f.guard, NULL), RSL_NOT_FOUND);
    OK(rsl_guard_quota_headers(f.guard, NULL, 0, 0, RSL_HEADERS_IETF, &headers));
    EQUAL(headers.count, 0);
    EQUAL(rsl_guard_quota_headers(f.guard, &call, 0, 0, 0, &headers), RSL_ERROR_ENUM);
    EQUAL(rsl_guard_quota(f.guard, &call, 0, NULL), RSL_ERROR_NULL);
    OK(rsl_guard_exit(f.guard, verdict.permit, RSL_SUCCESS, NULL));
    EQUAL(rsl_guard_charge(f.guard, verdict.permit, &call, 0), RSL_ERROR_STALE);
    finish(f);
}

int main(void) {
    RUN(hystrixs_default_pool_is_not_for_inbound_calls());
    RUN(a_refusal_names_its_rule_and_time());
    RUN(every_field_of_a_call_reaches_the_rules());
    RUN(priorities_and_push_backs_reach_the_rules());
    RUN(a_permit_ended_twice_frees_no_other_seat());
    RUN(timeouts_retries_and_fallbacks_are_counted());
    RUN(a_breaker_logs_its_changes_and_can_be_forced());
    RUN(quick_answers_carry_flags());
    RUN(an_event_loop_waits_for_a_seat());
    RUN(quick_keys_are_the_same_keys());
    RUN(a_kept_call_takes_another_key_and_cost());
    RUN(wide_values_cross_whole());
    RUN(a_packed_retry_time_is_never_early());
    RUN(an_inbound_call_that_has_waited_gets_no_outbound_pool());
    RUN(http_has_one_set_of_answers());
    RUN(quotas_cross_whole_and_misuse_is_an_error());
}

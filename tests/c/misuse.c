// NULL, misalignment, unknown constants and closed engines. check_package.py sees to it that this
// program calls every function of the library.
#include "check.h"

#define NONE rsl_str(NULL)
#define IS_NULL(call) EQUAL(call, RSL_ERROR_NULL)
#define IS_ENUM(call) EQUAL(call, RSL_ERROR_ENUM)

static const rsl_text LOST = {NULL, 3};
static const rsl_limit_config LIMIT = {sizeof LIMIT, .count = 1, .period_ns = SECOND, .burst = 1};
static const rsl_breaker_config BREAKER = {sizeof BREAKER, .trip = RSL_TRIP_ERROR_COUNT, .threshold = 1};
static uint64_t number;
static rsl_verdict verdict;
static rsl_token token;
static rsl_key key;

static void every_use_of_a_primitive_gives(void *storage, rsl_status status) {
    int32_t state;
    uint32_t count;
    EQUAL(rsl_bucket_take(storage, 0, 1, NULL), status);
    EQUAL(rsl_bucket_reserve(storage, 0, 1, 0, &number, NULL), status);
    EQUAL(rsl_bucket_level(storage, 0, &number, &number), status);
    EQUAL(rsl_window_take(storage, 0, 1, NULL), status);
    EQUAL(rsl_window_count(storage, 0, &number), status);
    EQUAL(rsl_keyed_bucket_take(storage, &key, 0, 1, NULL), status);
    EQUAL(rsl_breaker_enter(storage, 0, &token, NULL), status);
    EQUAL(rsl_breaker_exit(storage, &token, RSL_SUCCESS, 0), status);
    EQUAL(rsl_breaker_get_state(storage, &state), status);
    EQUAL(rsl_breaker_force(storage, RSL_FORCE_OPEN), status);
    EQUAL(rsl_bulkhead_enter(storage, &token), status);
    EQUAL(rsl_bulkhead_exit(storage, &token), status);
    EQUAL(rsl_bulkhead_in_flight(storage, &count), status);
    EQUAL(rsl_retry_budget_record(storage, 0), status);
    EQUAL(rsl_retry_budget_take(storage, 0), status);
    EQUAL(rsl_small_bucket_take(storage, 0, 1, NULL), status);
    EQUAL(rsl_small_breaker_enter(storage, 0, &token, NULL), status);
    EQUAL(rsl_small_breaker_exit(storage, &token, RSL_SUCCESS, 0), status);
    EQUAL(rsl_tick_clock_read(storage, 0, &number), status);
    EQUAL(rsl_fixed_enter(storage, 0, 0, NULL, &verdict), status);
    EQUAL(rsl_fixed_exit(storage, 1, 0, RSL_SUCCESS, NULL), status);
    EQUAL(rsl_fixed_retry(storage, 0, 0, 1, 0, 0, 0, &number), status);
    EQUAL(rsl_fixed_time_out(storage, 1, 0), status);
    EQUAL(rsl_fixed_force(storage, 0, RSL_FORCE_OPEN), status);
    EQUAL(rsl_fixed_get_stats(storage, 0, 0, &(rsl_fixed_stats){0}), status);
}

static void storage_is_turned_down(void *storage, rsl_status status) {
    rsl_limit_config window = LIMIT;
    rsl_keyed_bucket keyed;
    rsl_key_entry entry;
    window.burst = 0;
    EQUAL(rsl_bucket_init(storage, &LIMIT, NULL), status);
    EQUAL(rsl_window_init(storage, &window, NULL), status);
    EQUAL(rsl_keyed_bucket_init(storage, &LIMIT, &entry, 1, 0, NULL), status);
    EQUAL(rsl_keyed_bucket_init(&keyed, &LIMIT, storage, 1, 0, NULL), status);
    EQUAL(rsl_breaker_init(storage, &BREAKER, NULL), status);
    EQUAL(rsl_bulkhead_init(storage, 1, NULL), status);
    EQUAL(rsl_retry_budget_init(storage, 0, 0), status);
    EQUAL(rsl_small_bucket_init(storage, 1, SECOND, 1), status);
    EQUAL(rsl_small_breaker_init(storage, 1, SECOND), status);
    EQUAL(rsl_tick_clock_init(storage, 1000, 0, NULL), status);
    EQUAL(rsl_fixed_init(storage, NULL, NULL), status);
    every_use_of_a_primitive_gives(storage, status);
}

static void what_firmware_uses_checks_its_other_arguments(void) {
    EQUAL(rsl_small_bucket_init(&(rsl_small_bucket){{0}}, 1, SECOND, 0), RSL_ERROR_INVALID);
    EQUAL(rsl_small_breaker_init(&(rsl_small_breaker){{0}}, 0, SECOND), RSL_ERROR_INVALID);
    EQUAL(rsl_tick_clock_init(&(rsl_tick_clock){{0}}, 0, 0, NULL), RSL_ERROR_INVALID);

    rsl_fixed engine;
    uint64_t memory[RSL_FIXED_WORDS(1, 1, 1, 0) + RSL_BULKHEAD_WORDS];
    rsl_fixed_config config = {sizeof config, .rule_count = 1, .memory_words = COUNT(memory)};
    IS_NULL(rsl_fixed_init(&engine, NULL, NULL));
    IS_NULL(rsl_fixed_init(&engine, &config, NULL));
    config.rules = &(rsl_fixed_rule){RSL_ON(0), RSL_FIXED_BULKHEAD, .max = 1};
    EQUAL(rsl_fixed_init(&engine, &config, NULL), RSL_ERROR_INVALID);
    config.resources = config.permits = UINT32_MAX;
    EQUAL(rsl_fixed_init(&engine, &config, NULL), RSL_ERROR_INVALID);
    config.resources = 1;
    EQUAL(rsl_fixed_init(&engine, &config, NULL), RSL_ERROR_INVALID);
    config.permits = 1;
    IS_NULL(rsl_fixed_init(&engine, &config, NULL));
    config.memory = memory;
    OK(rsl_fixed_init(&engine, &config, NULL));
    IS_NULL(rsl_fixed_enter(&engine, 0, 0, NULL, NULL));
    IS_NULL(rsl_fixed_retry(&engine, 0, 0, 1, 0, 0, 0, NULL));
    IS_NULL(rsl_fixed_get_stats(&engine, 0, 0, NULL));
    IS_ENUM(rsl_fixed_force(&engine, 0, 3));
    OK(rsl_fixed_enter(&engine, 0, 0, NULL, &verdict));
    IS_ENUM(rsl_fixed_exit(&engine, verdict.permit, 0, 4, NULL));
    OK(rsl_fixed_exit(&engine, verdict.permit, 0, RSL_SUCCESS, NULL));
}

static void primitives_check_their_other_arguments(void) {
    rsl_bucket bucket;
    rsl_window window = {{0}};
    rsl_keyed_bucket keyed;
    rsl_key_entry entry;
    rsl_breaker breaker;
    rsl_bulkhead bulkhead;
    IS_NULL(rsl_bucket_init(&bucket, NULL, NULL));
    IS_NULL(rsl_window_init(&window, NULL, NULL));
    IS_NULL(rsl_window_count(&window, 0, NULL));
    IS_NULL(rsl_keyed_bucket_init(&keyed, NULL, &entry, 1, 0, NULL));
    IS_NULL(rsl_breaker_init(&breaker, NULL, NULL));
    IS_ENUM(rsl_breaker_init(&breaker, &(rsl_breaker_config){sizeof BREAKER, .trip = 9}, NULL));

    OK(rsl_bucket_init(&bucket, &LIMIT, NULL));
    IS_NULL(rsl_bucket_reserve(&bucket, 0, 1, 0, NULL, NULL));
    IS_NULL(rsl_bucket_level(&bucket, 0, NULL, &number));
    IS_NULL(rsl_bucket_level(&bucket, 0, &number, NULL));
    OK(rsl_bucket_take(&bucket, 0, 1, NULL));

    OK(rsl_keyed_bucket_init(&keyed, &LIMIT, &entry, 1, 0, NULL));
    IS_NULL(rsl_keyed_bucket_take(&keyed, NULL, 0, 1, NULL));
    IS_ENUM(rsl_keyed_bucket_take(&keyed, &(rsl_key){.kind = 4}, 0, 1, NULL));

    OK(rsl_breaker_init(&breaker, &BREAKER, NULL));
    IS_NULL(rsl_breaker_enter(&breaker, 0, NULL, NULL));
    IS_NULL(rsl_breaker_exit(&breaker, NULL, RSL_SUCCESS, 0));
    IS_NULL(rsl_breaker_get_state(&breaker, NULL));
    IS_ENUM(rsl_breaker_force(&breaker, 3));
    OK(rsl_breaker_enter(&breaker, 0, &token, NULL));
    IS_ENUM(rsl_breaker_exit(&breaker, &token, -1, 0));
    OK(rsl_breaker_exit(&breaker, &token, RSL_SUCCESS, 0));

    OK(rsl_bulkhead_init(&bulkhead, 1, NULL));
    IS_NULL(rsl_bulkhead_enter(&bulkhead, NULL));
    IS_NULL(rsl_bulkhead_exit(&bulkhead, NULL));
    IS_NULL(rsl_bulkhead_in_flight(&bulkhead, NULL));
}

static void every_exit_gives(rsl_guard *guard, rsl_permit permit, rsl_status status) {
    int32_t short_permit = (int32_t)(permit & RSL_QUICK_PERMIT);
    EQUAL(rsl_guard_exit(guard, permit, RSL_SUCCESS, NULL), status);
    EQUAL(rsl_guard_exit_owned(guard, permit, RSL_SUCCESS, NULL), status);
    EQUAL(rsl_guard_time_out(guard, permit), status);
    EQUAL(rsl_guard_start_work(guard, permit), status);
    EQUAL(rsl_guard_pause(guard, permit), status);
    EQUAL(rsl_guard_resume(guard, permit), status);
    EQUAL(rsl_guard_exit_quick(guard, short_permit, RSL_SUCCESS), status);
    EQUAL(rsl_guard_succeed_quick(guard, short_permit), status);
    EQUAL(rsl_guard_fail_quick(guard, short_permit), status);
    EQUAL(rsl_guard_cancel_quick(guard, short_permit), status);
    EQUAL(rsl_guard_wait_quick(guard, short_permit), status);
    EQUAL(rsl_guard_timeout_quick(guard, short_permit), status);
    EQUAL(rsl_guard_lengthen_quick(guard, short_permit), status);
    EQUAL(rsl_guard_push_back(guard, permit, 0), status);
    EQUAL(rsl_guard_charge(guard, permit, NULL, 2), status);
}

static void every_call_gives(rsl_guard *guard, const rsl_call *call, rsl_status status) {
    verdict.permit = 1;
    EQUAL(rsl_guard_enter(guard, call, &verdict), status);
    EQUAL(verdict.permit, 0);
    EQUAL(rsl_guard_allow(guard, call, NULL), status);
    EQUAL(rsl_guard_enter_call_quick(guard, call), status);
    EQUAL(rsl_guard_allow_call_quick(guard, call), status);
    EQUAL(rsl_guard_charge(guard, 1, call, 2), status);
    EQUAL(rsl_guard_reset(guard, call), status);
    EQUAL(rsl_guard_quota(guard, call, 0, &(rsl_quota){0}), status);
    EQUAL(rsl_guard_quota_headers(guard, call, 0, 0, RSL_HEADERS_IETF, &(rsl_headers){0}), status);
}

static void every_use_of_an_engine_gives(rsl_engine *engine, rsl_guard *guard, rsl_status status) {
    rsl_stats stats = {.struct_size = sizeof stats};
    rsl_advice advice;
    rsl_guard *made;
    rsl_string text;
    rsl_error *error;
    every_call_gives(guard, NULL, status);
    EQUAL(rsl_guard_enter_quick(guard), status);
    EQUAL(rsl_guard_enter_bytes_quick(guard, "k", 1), status);
    EQUAL(rsl_guard_enter_integer_quick(guard, 1), status);
    EQUAL(rsl_guard_allow_quick(guard), status);
    EQUAL(rsl_guard_allow_bytes_quick(guard, "k", 1), status);
    EQUAL(rsl_guard_allow_integer_quick(guard, 1), status);
    EQUAL(rsl_guard_advice(guard, &advice), status);
    EQUAL(rsl_guard_force(guard, RSL_FORCE_OPEN, NULL), status);
    EQUAL(rsl_guard_stats(guard, &stats, NULL), status);
    EQUAL(rsl_guard_quantile(guard, 0.5, &number, NULL), status);
    EQUAL(rsl_guard_histogram(guard, (rsl_histogram_bucket[RSL_HISTOGRAM_BUCKETS]){{0}}, NULL), status);
    EQUAL(rsl_engine_load_files(engine, NONE, NULL, 0, NONE, NULL), status);
    EQUAL(rsl_engine_load_text(engine, NONE, rsl_str("[]"), NONE, NULL), status);
    EQUAL(rsl_engine_rules(engine, NONE, &text, NULL), status);
    EQUAL(rsl_engine_sources(engine, &text, NULL), status);
    EQUAL(rsl_engine_stats_json(engine, &text, NULL), status);
    EQUAL(rsl_engine_stats_prometheus(engine, &text, NULL), status);
    EQUAL(rsl_engine_guard(engine, rsl_str("r"), &made, &error), status);
    CHECK(!made && !text.data && error->status == status);
    CHECK(!strcmp(error->message.data, rsl_status_message(status)));
    rsl_error_free(error);
}

static void no_handle_is_an_error(void) {
    rsl_event event;
    rsl_label label;
    rsl_watcher *watcher;
    every_use_of_an_engine_gives(NULL, NULL, RSL_ERROR_NULL);
    every_exit_gives(NULL, 1, RSL_ERROR_NULL);
    IS_NULL(rsl_guard_retry(NULL, 1, 0, 0, &number));
    IS_NULL(rsl_guard_count_fallback(NULL));
    IS_NULL(rsl_guard_label(NULL, 1, &label));
    IS_NULL(rsl_engine_close(NULL));
    IS_NULL(rsl_engine_version(NULL));
    IS_NULL(rsl_engine_now_ns(NULL));
    IS_NULL(rsl_engine_sleep(NULL, 0));
    IS_NULL(rsl_engine_event_count(NULL));
    IS_NULL(rsl_engine_event(NULL, 0, &event));
    IS_NULL(rsl_engine_take_event(NULL, &event));
    IS_NULL(rsl_engine_watch(NULL, NONE, rsl_str("x"), NONE, &watcher, NULL));
    IS_NULL(rsl_watcher_poll(NULL, NULL));
    IS_NULL(rsl_clock_set(NULL, 0));
    IS_NULL(rsl_clock_advance(NULL, 0));
    IS_NULL(rsl_clock_now_ns(NULL));
    finish((fixture){0});
    rsl_watcher_free(NULL);
    rsl_error_free(NULL);
    rsl_string_free(NULL);
}

static void attempts_and_waiters_check_their_arguments(void) {
    IS_NULL(rsl_guard_begin_quick(NULL));
    IS_NULL(rsl_guard_begin_call_quick(NULL, NULL));
    IS_NULL(rsl_guard_end_attempt(NULL, 0, RSL_END_RAISED, 1, 0, RSL_NEVER));
    IS_NULL(rsl_guard_end_attempt_quick(NULL, 1, RSL_END_RAISED, 1, 0, RSL_NEVER));
    IS_NULL(rsl_guard_give_up_quick(NULL, 1));
    IS_NULL(rsl_guard_enter_like_quick(NULL, NULL, NULL, 0, 1));
    IS_NULL(rsl_guard_begin_like_quick(NULL, NULL, NULL, 0, 1));
    IS_NULL(rsl_guard_allow_like_quick(NULL, NULL, NULL, 0, 1));
    IS_NULL(rsl_guard_begin_request_quick(NULL, NULL, NULL, 0, 1));
    IS_NULL(rsl_guard_should_warn(NULL));
    IS_NULL(rsl_guard_recall_refusal(NULL, 1));
    IS_NULL(rsl_guard_join_queue(NULL, NULL, RSL_NEVER, NULL));
    IS_NULL(rsl_guard_leave_queue(NULL, 1));
    IS_NULL(rsl_notifier_new(NULL));
    IS_NULL(rsl_notifier_fd(NULL));
    IS_NULL(rsl_notifier_take(NULL, 0));
    EQUAL(rsl_notifier_intercept(NULL), 0);
    rsl_notifier_free(NULL);

    fixture f = open_rules("[[retry]]\nresource='r'");
    IS_NULL(rsl_guard_enter_waiting(f.guard, NULL, RSL_NEVER, NULL));
    IS_NULL(rsl_guard_begin_integer_quick(NULL, 1));
    IS_ENUM(rsl_guard_end_attempt(f.guard, 0, RSL_END_INNER_DEADLINE + 1, 1, 0, RSL_NEVER));
    IS_ENUM(rsl_guard_end_attempt(f.guard, 0, RSL_PUSHED_BACK << 1, 1, 0, RSL_NEVER));
    EQUAL(rsl_guard_await_seat(f.guard, -1, RSL_NEVER), RSL_ERROR_STALE);
    const rsl_permit permit = admit(f);
    OK(rsl_engine_close(f.engine));
    EQUAL(rsl_guard_begin_quick(f.guard), RSL_ERROR_CLOSED);
    EQUAL(rsl_guard_await_seat(f.guard, rsl_guard_join_queue(f.guard, NULL, RSL_NEVER, NULL), 0), RSL_ERROR_CLOSED);
    const rsl_facts facts = RSL_END_RAISED | RSL_SAFE_TO_RETRY | RSL_HAS_FALLBACK;
    EQUAL(rsl_guard_end_attempt(f.guard, permit, facts, 1, 0, RSL_NEVER),
          RSL_NEUTRAL | RSL_QUICK_STALE | RSL_NEXT_FALL_BACK);
    finish(f);
}

static void an_engine_checks_its_other_arguments(void) {
    fixture f = open_rules("[]");
    rsl_guard *guard;
    rsl_string text;
    rsl_engine *engine;
    rsl_clock *clock = rsl_clock_new();
    rsl_options options = rsl_default_options();
    options.clock = (rsl_clock *)(void *)((char *)clock + 4);
    EQUAL(rsl_engine_open(&options, &engine, NULL), RSL_ERROR_MISALIGNED);
    CHECK(engine == NULL);
    rsl_clock_free(clock);
    IS_NULL(rsl_guard_enter(f.guard, NULL, NULL));
    IS_NULL(rsl_guard_enter_bytes_quick(f.guard, NULL, 1));
    EQUAL(rsl_guard_allow_bytes_quick(f.guard, "k", -1), RSL_ERROR_INVALID);
    IS_NULL(rsl_guard_retry(f.guard, 1, 0, 0, NULL));
    IS_NULL(rsl_guard_advice(f.guard, NULL));
    IS_NULL(rsl_guard_label(f.guard, 1, NULL));
    IS_NULL(rsl_guard_stats(f.guard, NULL, NULL));
    EQUAL(rsl_guard_stats(f.guard, &(rsl_stats){0}, NULL), RSL_ERROR_STRUCT_SIZE);
    IS_NULL(rsl_guard_histogram(f.guard, NULL, NULL));
    IS_NULL(rsl_guard_quantile(f.guard, 0.5, NULL, NULL));
    EQUAL(rsl_guard_quantile(f.guard, 99, &number, NULL), RSL_ERROR_INVALID);
    IS_ENUM(rsl_guard_force(f.guard, -1, NULL));
    IS_NULL(rsl_engine_guard(f.engine, rsl_str("r"), NULL, NULL));
    IS_NULL(rsl_engine_guard(f.engine, LOST, &guard, NULL));
    EQUAL(rsl_engine_guard(f.engine, rsl_str("\xff"), &guard, NULL), RSL_ERROR_INVALID);
    IS_NULL(rsl_engine_load_files(f.engine, NONE, NULL, 1, NONE, NULL));
    IS_NULL(rsl_engine_load_files(f.engine, NONE, &LOST, 1, NONE, NULL));
    IS_NULL(rsl_engine_load_text(f.engine, NONE, LOST, NONE, NULL));
    EQUAL(rsl_engine_load_text(f.engine, NONE, NONE, rsl_str("yaml"), NULL), RSL_ERROR_INVALID);
    IS_NULL(rsl_engine_rules(f.engine, NONE, NULL, NULL));
    IS_NULL(rsl_engine_sources(f.engine, NULL, NULL));
    IS_NULL(rsl_engine_stats_json(f.engine, NULL, NULL));
    IS_NULL(rsl_engine_stats_prometheus(f.engine, NULL, NULL));
    IS_NULL(rsl_engine_event(f.engine, 0, NULL));
    IS_NULL(rsl_engine_take_event(f.engine, NULL));
    IS_NULL(rsl_engine_watch(f.engine, NONE, rsl_str("x"), NONE, NULL, NULL));
    IS_NULL(rsl_rules_build(NULL, 1, &text, NULL));
    IS_NULL(rsl_rules_build(NULL, 0, NULL, NULL));
    IS_ENUM(rsl_rules_build(&(rsl_rule){rsl_str("limit"), &(rsl_setting){.kind = 5}, 1}, 1, &text, NULL));

    rsl_call call = {0};
    rsl_key keys[2] = {[1] = {.kind = -1}};
    every_call_gives(f.guard, &call, RSL_ERROR_STRUCT_SIZE);
    call = rsl_default_call();
    call.key_count = 2;
    every_call_gives(f.guard, &call, RSL_ERROR_NULL);
    call.keys = keys;
    every_call_gives(f.guard, &call, RSL_ERROR_ENUM);
    call.key_count = 1;
    call.origin = LOST;
    every_call_gives(f.guard, &call, RSL_ERROR_NULL);
    call = rsl_default_call();
    call.priority = RSL_PRIORITY_LOW + 1;
    every_call_gives(f.guard, &call, RSL_ERROR_ENUM);
    EQUAL(stats_of(f).admitted, 0);

    rsl_permit permit = admit(f);
    IS_ENUM(rsl_guard_exit(f.guard, permit, 4, NULL));
    IS_ENUM(rsl_guard_exit_owned(f.guard, permit, 4, NULL));
    IS_ENUM(rsl_guard_exit_quick(f.guard, (int32_t)(permit & RSL_QUICK_PERMIT), 4));
    EQUAL(rsl_guard_succeed_quick(f.guard, -1), RSL_ERROR_STALE);
    every_exit_gives(f.guard, 0, RSL_ERROR_STALE);
    OK(rsl_guard_exit(f.guard, permit, RSL_SUCCESS, NULL));
    every_exit_gives(f.guard, permit, RSL_ERROR_STALE);

    permit = admit(f);
    OK(rsl_engine_close(f.engine));
    OK(rsl_engine_close(f.engine));
    every_use_of_an_engine_gives(f.engine, f.guard, RSL_ERROR_CLOSED);
    every_exit_gives(f.guard, permit, RSL_ERROR_CLOSED);
    finish(f);
}

static void quotas_and_priorities_check_their_arguments(void) {
    fixture f = open_rules("[[limit]]\nresource='r'\nrate='5/s'");
    rsl_quota quota;
    rsl_headers headers;
    IS_NULL(rsl_guard_quota(f.guard, NULL, 0, NULL));
    IS_NULL(rsl_guard_quota_headers(f.guard, NULL, 0, 0, RSL_HEADERS_IETF, NULL));
    IS_ENUM(rsl_guard_quota_headers(f.guard, NULL, 0, 0, 0, &headers));
    IS_ENUM(rsl_guard_quota_headers(f.guard, NULL, 0, 0, 4, &headers));
    EQUAL(rsl_guard_reset(f.guard, NULL), RSL_NOT_FOUND);
    EQUAL(rsl_guard_charge(f.guard, UINT64_MAX, NULL, UINT32_MAX), RSL_ERROR_FOREIGN);
    EQUAL(rsl_guard_push_back(f.guard, UINT64_MAX, RSL_NEVER), RSL_ERROR_FOREIGN);
    OK(rsl_guard_quota(f.guard, NULL, UINT32_MAX, &quota));
    EQUAL(quota.remaining, 5);

    IS_ENUM(rsl_thread_set_priority(-1));
    IS_ENUM(rsl_thread_set_priority(RSL_PRIORITY_LOW + 1));
    EQUAL(rsl_thread_set_priority(RSL_PRIORITY_INHERITED), RSL_PRIORITY_NORMAL);

    rsl_http_routes *routes;
    rsl_http_request request = {rsl_str("GET"), NONE, rsl_str("/\xff"), rsl_str("/{page}"), 0, 0};
    rsl_http_found found;
    char names[8];
    IS_NULL(rsl_http_routes_new(NULL, NONE, &routes, NULL));
    IS_NULL(rsl_http_routes_new(f.engine, LOST, &routes, NULL));
    OK(rsl_http_routes_new(f.engine, NONE, &routes, NULL));
    IS_NULL(rsl_http_routes_find(NULL, &request, names, sizeof names, &found));
    IS_NULL(rsl_http_routes_find(routes, NULL, names, sizeof names, &found));
    IS_NULL(rsl_http_routes_find(routes, &request, NULL, sizeof names, &found));
    IS_NULL(rsl_http_routes_find(routes, &request, names, sizeof names, NULL));
    OK(rsl_http_routes_find(routes, &request, NULL, 0, &found));
    EQUAL(found.length, sizeof names);
    OK(rsl_http_routes_find(routes, &request, names, sizeof names, &found));
    CHECK(!strcmp(names, "/{page}"));
    IS_ENUM(rsl_http_routes_mark(routes, rsl_str("GET"), rsl_str("/"), 3));
    IS_NULL(rsl_http_routes_mark(NULL, rsl_str("GET"), rsl_str("/"), RSL_ROUTE_VISIBLE));
    rsl_http_routes_free(routes);
    rsl_http_routes_free(NULL);
    finish(f);
}

static void http_checks_its_arguments(void) {
    static char text[2048];
    char name[RSL_NAME_SIZE], client[RSL_HTTP_KEY_SIZE];
    rsl_http_response response;
    rsl_http_proxies *proxies;
    memset(text, 'a', sizeof text);
    IS_NULL(rsl_http_proxies_new(rsl_str("private"), NULL, NULL));
    IS_NULL(rsl_http_proxies_new(LOST, &proxies, NULL));
    EQUAL(rsl_http_proxies_new(rsl_str("10.0.0.0/33"), &proxies, NULL), RSL_ERROR_INVALID);
    CHECK(!proxies);
    rsl_http_proxies_free(NULL);

    IS_NULL(rsl_http_client_key(NULL, NULL, 1, NULL, 0, client));
    IS_NULL(rsl_http_client_key(NULL, "::1", 3, NULL, 1, client));
    IS_NULL(rsl_http_client_key(NULL, "::1", 3, NULL, 0, NULL));
    EQUAL(rsl_http_client_key(NULL, text, sizeof text, NULL, 0, client), RSL_HTTP_KEY_SIZE);

    IS_NULL(rsl_http_host(NULL, 1, "a", 1, name));
    IS_NULL(rsl_http_host("http", 4, NULL, 1, name));
    IS_NULL(rsl_http_host("http", 4, "a", 1, NULL));
    EQUAL(rsl_http_host("http", 4, "\xff", 1, name), RSL_ERROR_INVALID);
    EQUAL(rsl_http_host("http", 4, text, RSL_NAME_SIZE, name), RSL_ERROR_INVALID);

    IS_NULL(rsl_http_refusal(RSL_REFUSED_LIMIT, 0, NULL, 0, NULL));
    IS_NULL(rsl_http_refusal(RSL_REFUSED_LIMIT, 0, NULL, 1, &response));
    IS_ENUM(rsl_http_refusal(RSL_OK, 0, NULL, 0, &response));
    IS_ENUM(rsl_http_refusal(INT32_MAX, 0, NULL, 0, &response));
    EQUAL(rsl_http_refusal(RSL_REFUSED_LIMIT, 0, "\xff", 1, &response), RSL_ERROR_INVALID);
    EQUAL(rsl_http_refusal(RSL_REFUSED_LIMIT, 0, text, sizeof text, &response), RSL_ERROR_INVALID);
    IS_NULL(rsl_http_timed_out(NULL));
}

static void options_can_grow(void) {
    struct { rsl_options known; uint64_t later; } grown = {rsl_default_options(), 0};
    rsl_engine *engine;
    grown.known.struct_size = sizeof grown;
    OK(rsl_engine_open(&grown.known, &engine, NULL));
    rsl_engine_free(engine);
    grown.later = 1;
    EQUAL(rsl_engine_open(&grown.known, &engine, NULL), RSL_ERROR_STRUCT_SIZE);
    CHECK(!engine);

    rsl_options options = rsl_default_options();
    IS_NULL(rsl_engine_open(NULL, &engine, NULL));
    IS_NULL(rsl_engine_open(&options, NULL, NULL));
    IS_NULL(rsl_segment_remove(NULL, NULL));
    options.flags = 16;
    IS_ENUM(rsl_engine_open(&options, &engine, NULL));
    options.flags = 0;
    options.seed = 1;
    EQUAL(rsl_engine_open(&options, &engine, NULL), RSL_ERROR_INVALID);
}

static void any_number_has_an_answer(void) {
    EQUAL(rsl_abi_version(), RSL_ABI_VERSION);
    CONTAINS(rsl_version(), ".");
    CONTAINS(rsl_status_message(INT32_MIN), "unknown");
    EQUAL(strlen(rsl_why_no_retry_time(INT32_MIN)), 0);
    CHECK(!*rsl_reason_name(RSL_OK));
    IS_ENUM(rsl_http_status(RSL_OK));
    CHECK(!rsl_http_is_failure(500 + 65536) && !rsl_http_is_retryable(-1));
    CHECK(!rsl_http_is_idempotent(LOST));
    CHECK(!rsl_http_is_overload(429 + 65536));
    EQUAL(rsl_http_outcome(500 + 65536), RSL_SUCCESS);
    EQUAL(rsl_http_retry_after_ns(NULL, 1, NULL, 1), 0);
    EQUAL(rsl_http_retry_after_ns("-1", 2, NULL, 0), 0);
    EQUAL(rsl_http_retry_after_ns("2", 1, "\xff", 1), 2 * SECOND);
    const int32_t unavailable = 14;
    EQUAL(rsl_grpc_code(INT32_MIN), unavailable);
    EQUAL(rsl_grpc_outcome(unavailable + 256), RSL_SUCCESS);
    CHECK(!rsl_grpc_is_overload(unavailable + 256) && !rsl_grpc_is_retryable(-1, -1));
    EQUAL(rsl_http_retry_after_seconds(RSL_NEVER - 1), RSL_NEVER / SECOND + 1);
    EQUAL(rsl_backoff_ns(RSL_NEVER, SECOND, 0), SECOND);
    EQUAL(rsl_backoff_jittered_ns(0, 0, 0, RSL_NEVER), 0);
    IS_NULL(rsl_quick_refusal(INT64_MAX, NULL));
    IS_ENUM(rsl_quick_refusal(RSL_QUICK_REFUSED, &verdict));
    EQUAL(rsl_quick_refusal(-1, &verdict), RSL_ERROR_INVALID);
    uint64_t before_ns = rsl_now_ns(), coarse_ns = rsl_coarse_now_ns();
    while (rsl_coarse_now_ns() == coarse_ns) continue;
    CHECK(rsl_now_ns() > before_ns);
}

int main(void) {
    static _Alignas(RSL_ALIGNMENT) char zeros[1024];
    RUN(storage_is_turned_down(NULL, RSL_ERROR_NULL));
    RUN(storage_is_turned_down(zeros + 4, RSL_ERROR_MISALIGNED));
    RUN(every_use_of_a_primitive_gives(zeros, RSL_ERROR_UNINITIALIZED));
    RUN(primitives_check_their_other_arguments());
    RUN(what_firmware_uses_checks_its_other_arguments());
    RUN(no_handle_is_an_error());
    RUN(attempts_and_waiters_check_their_arguments());
    RUN(an_engine_checks_its_other_arguments());
    RUN(quotas_and_priorities_check_their_arguments());
    RUN(http_checks_its_arguments());
    RUN(options_can_grow());
    RUN(any_number_has_an_answer());
}

// Guards, and the calls that go through them.
#include <endian.h>

#include "convert.h"

enum { KEYS_ON_STACK = 8 };

METHOD(jlong, enter, jlong guard) { return rsl_guard_enter_quick(HANDLE(guard)); }

METHOD(jlong, allow, jlong guard) { return rsl_guard_allow_quick(HANDLE(guard)); }

METHOD(jlong, askInteger, jlong guard, jboolean wants_permit, jlong key) {
    return wants_permit ? rsl_guard_enter_integer_quick(HANDLE(guard), key)
                        : rsl_guard_allow_integer_quick(HANDLE(guard), key);
}

static inline rsl_quick ask_bytes(jlong guard, bool wants_permit, const char *key, jint length) {
    return wants_permit ? rsl_guard_enter_bytes_quick(HANDLE(guard), key, length)
                        : rsl_guard_allow_bytes_quick(HANDLE(guard), key, length);
}

METHOD(jlong, askShortText, jlong guard, jboolean wants_permit, jlong head, jlong tail,
       jint length) {
    uint64_t key[] = {htole64((uint64_t)head), htole64((uint64_t)tail)};
    return ask_bytes(guard, wants_permit, (const char *)key, length);
}

METHOD(jlong, askBytes, jlong guard, jboolean wants_permit, jbyteArray key, jint length) {
    packet in;
    if (!open_packet(env, key, length, &in)) return RSL_ERROR_INTERNAL;
    rsl_quick answer = ask_bytes(guard, wants_permit, in.next, length);
    close_packet(&in);
    return answer;
}

METHOD(jlong, askCall, jlong guard, jboolean wants_permit, jbyteArray array, jint length,
       jlong max_wait_ns) {
    packet in;
    if (!open_packet(env, array, length, &in)) return RSL_ERROR_INTERNAL;
    rsl_call call = rsl_default_call();
    call.max_wait_ns = to_time(max_wait_ns);
    call.cost = (uint32_t)read_number(&in);
    call.inbound = (uint32_t)read_number(&in);
    call.origin = read_text(&in);
    call.entrance = read_text(&in);
    call.key_count = (uint32_t)read_number(&in);

    rsl_key few[KEYS_ON_STACK];
    rsl_key *keys =
        call.key_count <= KEYS_ON_STACK ? few : allocate(env, call.key_count, sizeof *keys);
    for (uint32_t at = 0; keys && at < call.key_count; at++) {
        keys[at] = (rsl_key){.kind = (rsl_key_kind)read_number(&in)};
        if (keys[at].kind == RSL_KEY_SIGNED) keys[at].integer = read_number(&in);
        if (keys[at].kind == RSL_KEY_BYTES) keys[at].text = read_text(&in);
    }
    call.keys = keys;
    rsl_quick answer = !keys         ? RSL_ERROR_INTERNAL
                       : wants_permit ? rsl_guard_enter_call_quick(HANDLE(guard), &call)
                                      : rsl_guard_allow_call_quick(HANDLE(guard), &call);
    if (keys != few) free(keys);
    close_packet(&in);
    return answer;
}

METHOD(jlong, newGuard, jlong engine, jbyteArray resource) {
    packet in;
    rsl_guard *guard;
    rsl_error *error;
    if (!open_whole_packet(env, resource, &in)) return 0;
    rsl_engine_guard(HANDLE(engine), read_text(&in), &guard, &error);
    close_packet(&in);
    throws(env, native, error);
    return NUMBER(guard);
}

METHOD(void, freeGuard, jlong guard) { rsl_guard_free(HANDLE(guard)); }

METHOD(jlong, exit, jlong guard, jint permit, jint outcome) {
    return rsl_guard_exit_quick(HANDLE(guard), permit, outcome);
}

METHOD(jlong, waitNs, jlong guard, jint permit) {
    return rsl_guard_wait_quick(HANDLE(guard), permit);
}

METHOD(jlong, timeoutNs, jlong guard, jint permit) {
    return rsl_guard_timeout_quick(HANDLE(guard), permit);
}

METHOD(jlong, lengthen, jlong guard, jint permit) {
    return rsl_guard_lengthen_quick(HANDLE(guard), permit);
}

METHOD(jint, exitWhole, jlong guard, jlong permit, jint outcome) {
    return rsl_guard_exit(HANDLE(guard), (rsl_permit)permit, outcome, NULL);
}

METHOD(jint, timeOut, jlong guard, jlong permit) {
    return rsl_guard_time_out(HANDLE(guard), (rsl_permit)permit);
}

METHOD(jlong, retry, jlong guard, jint attempts, jlong retry_after_ns, jlong remaining_ns) {
    uint64_t pause_ns;
    rsl_status status = rsl_guard_retry(HANDLE(guard), (uint32_t)attempts, (uint64_t)retry_after_ns,
                                        to_time(remaining_ns), &pause_ns);
    if (status == RSL_OK) return of_time(pause_ns);
    return -(status > 0 ? status : RSL_GAVE_UP_ATTEMPTS);
}

METHOD(void, countFallback, jlong guard) { rsl_guard_count_fallback(HANDLE(guard)); }

METHOD(jint, advice, jlong guard, jlongArray out) {
    rsl_advice advice = {0};
    rsl_status status = rsl_guard_advice(HANDLE(guard), &advice);
    jlong numbers[] = {(jlong)advice.version, advice.pool_threads, advice.pool_id};
    (*env)->SetLongArrayRegion(env, out, 0, sizeof numbers / sizeof *numbers, numbers);
    return status;
}

METHOD(void, force, jlong guard, jint force) {
    rsl_error *error;
    rsl_guard_force(HANDLE(guard), force, &error);
    throws(env, native, error);
}

METHOD(jbyteArray, label, jlong guard, jint rule, jboolean wants_message) {
    rsl_label label;
    if (rsl_guard_label(HANDLE(guard), (uint32_t)rule, &label) != RSL_OK) return NULL;
    return wants_message ? to_bytes(env, label.message, label.message_length)
                         : to_bytes(env, label.name, label.name_length);
}

METHOD(jlongArray, stats, jlong guard) {
    rsl_stats stats = {.struct_size = sizeof stats};
    rsl_error *error;
    rsl_guard_stats(HANDLE(guard), &stats, &error);
    if (throws(env, native, error)) return NULL;
    // In the order in which Stats.read takes them.
    uint64_t fields[] = {
        stats.breaker,          stats.forced,          stats.in_flight,
        stats.admitted,         stats.succeeded,       stats.failed,
        stats.cancelled,        stats.timed_out,       stats.refused_access,
        stats.refused_system,   stats.refused_breaker, stats.refused_bulkhead,
        stats.refused_limit,    stats.refused_capacity, stats.shadowed,
        stats.retries,          stats.retries_denied,  stats.fallbacks,
        stats.recovered,        stats.breaker_opened,  stats.breaker_half_opened,
        stats.breaker_closed,   stats.total_time_ns,   stats.recent_admitted,
        stats.recent_refused,   stats.recent_succeeded, stats.recent_failed,
        stats.mean_ns,          stats.p50_ns,          stats.p90_ns,
        stats.p99_ns,           stats.p999_ns,
    };
    enum { COUNT = sizeof fields / sizeof *fields };
    jlong numbers[COUNT];
    for (int at = 0; at < COUNT; at++) numbers[at] = of_time(fields[at]);
    jlongArray array = (*env)->NewLongArray(env, COUNT);
    if (array) (*env)->SetLongArrayRegion(env, array, 0, COUNT, numbers);
    return array;
}

METHOD(jlong, quantileNs, jlong guard, jdouble quantile) {
    uint64_t time_ns = 0;
    rsl_error *error;
    rsl_guard_quantile(HANDLE(guard), quantile, &time_ns, &error);
    throws(env, native, error);
    return of_time(time_ns);
}

METHOD(jlong, retryAfterNs, jlong refusal) {
    rsl_verdict verdict;
    return rsl_quick_refusal(refusal, &verdict) > 0 ? of_time(verdict.retry_after_ns) : INT64_MAX;
}

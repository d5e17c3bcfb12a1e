// Guards, and the calls that go through them.
#include "call.h"

// Calls the function of a family, such as rsl_guard_enter_like_quick, that the way names.
#define ASK(way, family, ...)                                                            \
    ((way) == resilience_Native_ALLOW   ? rsl_guard_allow_##family##_quick(__VA_ARGS__) \
     : (way) == resilience_Native_ENTER ? rsl_guard_enter_##family##_quick(__VA_ARGS__) \
                                        : rsl_guard_begin_##family##_quick(__VA_ARGS__))

METHOD(jlong, enter, jlong guard) { return rsl_guard_enter_quick(HANDLE(guard)); }

METHOD(jlong, allow, jlong guard) { return rsl_guard_allow_quick(HANDLE(guard)); }

METHOD(jlong, begin, jlong guard) { return rsl_guard_begin_quick(HANDLE(guard)); }

METHOD(jlong, askInteger, jlong guard, jint way, jlong key) {
    return ASK(way, integer, HANDLE(guard), key);
}

METHOD(jlong, newTemplate, jbyteArray array) {
    packed_call *packed = allocate(env, 1, sizeof *packed);
    if (packed && open_whole_call(env, array, packed)) return NUMBER(packed);
    free(packed);
    return 0;
}

METHOD(void, freeTemplate, jlong template) {
    close_call(HANDLE(template));
    free(HANDLE(template));
}

METHOD(jlong, askShortText, jlong guard, jint way, jlong template, jint cost, jlong head,
       jlong tail, jint length) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Java packs the first byte lowest");
    jlong words[] = {head, tail};
    const char *key = length == resilience_Native_NO_KEY ? NULL : (const char *)words;
    return ASK(way, like, HANDLE(guard), HANDLE(template), key, length, (uint32_t)cost);
}

METHOD(jlong, askBytes, jlong guard, jint way, jlong template, jint cost, jbyteArray key,
       jint length) {
    packet in;
    if (!open_packet(env, key, length, &in)) return RSL_ERROR_INTERNAL;
    rsl_quick answer =
        ASK(way, like, HANDLE(guard), HANDLE(template), in.next, length, (uint32_t)cost);
    close_packet(&in);
    return answer;
}

METHOD(jlong, askCall, jlong guard, jint way, jbyteArray array, jint length, jlong max_wait_ns) {
    packed_call packed;
    if (!open_call(env, array, length, max_wait_ns, &packed)) return RSL_ERROR_INTERNAL;
    rsl_quick answer = ASK(way, call, HANDLE(guard), &packed.call);
    close_call(&packed);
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

METHOD(jlong, endAttemptQuick, jlong guard, jint permit, jint facts, jint attempts,
       jlong retry_after_ns, jlong remaining_ns) {
    return rsl_guard_end_attempt_quick(HANDLE(guard), permit, (uint32_t)facts, (uint32_t)attempts,
                                       (uint64_t)retry_after_ns, to_time(remaining_ns));
}

METHOD(jlong, endAttempt, jlong guard, jlong permit, jint facts, jint attempts,
       jlong retry_after_ns, jlong remaining_ns) {
    return rsl_guard_end_attempt(HANDLE(guard), (rsl_permit)permit, (uint32_t)facts,
                                 (uint32_t)attempts, (uint64_t)retry_after_ns,
                                 to_time(remaining_ns));
}

METHOD(void, recallRefusal, jlong guard, jint rule) {
    rsl_guard_recall_refusal(HANDLE(guard), (uint32_t)rule);
}

METHOD(jint, startWork, jlong guard, jlong permit) {
    return rsl_guard_start_work(HANDLE(guard), (rsl_permit)permit);
}

METHOD(void, setPaused, jlong guard, jlong permit, jboolean is_paused) {
    (is_paused ? rsl_guard_pause : rsl_guard_resume)(HANDLE(guard), (rsl_permit)permit);
}

METHOD(jint, pushBack, jlong guard, jlong permit, jlong retry_after_ns) {
    return rsl_guard_push_back(HANDLE(guard), (rsl_permit)permit, (uint64_t)retry_after_ns);
}

METHOD(jboolean, shouldWarn, jlong guard) { return rsl_guard_should_warn(HANDLE(guard)) > 0; }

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
        stats.breaker,             stats.forced,           stats.in_flight,
        stats.admitted,            stats.succeeded,        stats.failed,
        stats.cancelled,           stats.timed_out,        stats.refused_access,
        stats.refused_system,      stats.refused_breaker,  stats.refused_bulkhead,
        stats.refused_limit,       stats.refused_capacity, stats.refused_throttle,
        stats.shadowed,            stats.retries,          stats.retries_denied,
        stats.fallbacks,           stats.recovered,        stats.breaker_opened,
        stats.breaker_half_opened, stats.breaker_closed,   stats.total_time_ns,
        stats.recent_admitted,     stats.recent_refused,   stats.recent_succeeded,
        stats.recent_failed,       stats.mean_ns,          stats.p50_ns,
        stats.p90_ns,              stats.p99_ns,           stats.p999_ns,
        stats.auto_max,
    };
    enum { COUNT = sizeof fields / sizeof *fields };
    jlong numbers[COUNT];
    for (int at = 0; at < COUNT; at++) numbers[at] = of_time(fields[at]);
    jlongArray array = (*env)->NewLongArray(env, COUNT);
    if (array) (*env)->SetLongArrayRegion(env, array, 0, COUNT, numbers);
    return array;
}

METHOD(jlongArray, histogram, jlong guard) {
    rsl_histogram_bucket buckets[RSL_HISTOGRAM_BUCKETS];
    rsl_error *error;
    rsl_guard_histogram(HANDLE(guard), buckets, &error);
    if (throws(env, native, error)) return NULL;
    enum { COUNT = 2 * RSL_HISTOGRAM_BUCKETS };
    jlongArray array = (*env)->NewLongArray(env, COUNT);
    if (array) (*env)->SetLongArrayRegion(env, array, 0, COUNT, (const jlong *)buckets);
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

// What HTTP's statuses and methods mean for a protected call.
#include "convert.h"

METHOD(jint, httpStatus, jint reason) { return rsl_http_status(reason); }

METHOD(jlong, httpRetryAfterSeconds, jlong retry_after_ns) {
    return (jlong)rsl_http_retry_after_seconds(to_time(retry_after_ns));
}

METHOD(jboolean, httpIsFailure, jint status) { return rsl_http_is_failure(status) != 0; }

METHOD(jboolean, httpIsRetryable, jint status) { return rsl_http_is_retryable(status) != 0; }

METHOD(jboolean, httpIsIdempotent, jbyteArray method) {
    packet in;
    if (!open_whole_packet(env, method, &in)) return false;
    bool is_idempotent = rsl_http_is_idempotent(read_text(&in));
    close_packet(&in);
    return is_idempotent;
}

METHOD(jint, httpOutcome, jint status) { return rsl_http_outcome(status); }

METHOD(jboolean, httpIsOverload, jint status) { return rsl_http_is_overload(status) != 0; }

METHOD(jlong, httpRetryAfterNs, jbyteArray value_and_date) {
    packet in;
    if (!open_whole_packet(env, value_and_date, &in)) return 0;
    rsl_text value = read_text(&in), date = read_text(&in);
    uint64_t wait_ns = rsl_http_retry_after_ns(value.data, value.length, date.data, date.length);
    close_packet(&in);
    return of_time(wait_ns);
}

// The text that a function wrote, given the length or the error that it returned.
static jbyteArray written(JNIEnv *env, jclass native, const char *text, int32_t length) {
    if (length >= 0) return to_bytes(env, text, (size_t)length);
    raise_status(env, native, length);
    return NULL;
}

METHOD(jbyteArray, httpHost, jbyteArray scheme_and_authority) {
    packet in;
    if (!open_whole_packet(env, scheme_and_authority, &in)) return NULL;
    rsl_text scheme = read_text(&in), authority = read_text(&in);
    char name[RSL_NAME_SIZE];
    int32_t length =
        rsl_http_host(scheme.data, scheme.length, authority.data, authority.length, name);
    close_packet(&in);
    return written(env, native, name, length);
}

METHOD(jlong, newRoutes, jlong engine) {
    rsl_http_routes *routes;
    rsl_error *error;
    rsl_http_routes_new(HANDLE(engine), (rsl_text){NULL, 0}, &routes, &error);
    throws(env, native, error);
    return NUMBER(routes);
}

METHOD(void, freeRoutes, jlong routes) { rsl_http_routes_free(HANDLE(routes)); }

METHOD(jbyteArray, findRoutes, jlong routes, jbyteArray method_and_route) {
    packet in;
    if (!open_whole_packet(env, method_and_route, &in)) return NULL;
    rsl_text method = read_text(&in), route = read_text(&in);
    rsl_http_request request = {.method = method, .path = route, .routes = route};
    rsl_http_found found = {.length = route.length + 1};
    jbyteArray result = NULL;
    for (bool fits = false; !fits;) {
        size_t capacity = found.length;
        char *names = allocate(env, capacity, 1);
        if (!names) break;
        rsl_status status = rsl_http_routes_find(HANDLE(routes), &request, names, capacity, &found);
        fits = status != RSL_OK || found.length <= capacity;
        if (fits) result = written(env, native, names, status ? status : (int32_t)found.length);
        free(names);
    }
    close_packet(&in);
    return result;
}

METHOD(jlong, newProxies, jbyteArray list) {
    packet in;
    rsl_http_proxies *proxies;
    rsl_error *error;
    if (!open_whole_packet(env, list, &in)) return 0;
    rsl_http_proxies_new(read_text(&in), &proxies, &error);
    close_packet(&in);
    throws(env, native, error);
    return NUMBER(proxies);
}

METHOD(void, freeProxies, jlong proxies) { rsl_http_proxies_free(HANDLE(proxies)); }

METHOD(jbyteArray, httpClientKey, jlong proxies, jbyteArray peer_and_header) {
    packet in;
    if (!open_whole_packet(env, peer_and_header, &in)) return NULL;
    rsl_text peer = read_text(&in), header = read_text(&in);
    char key[RSL_HTTP_KEY_SIZE];
    int32_t length = rsl_http_client_key(HANDLE(proxies), peer.data, peer.length, header.data,
                                         header.length, key);
    close_packet(&in);
    return written(env, native, key, length);
}

METHOD(jbyteArray, httpProblem, jint why, jlong retry_after_ns, jbyteArray array, jlongArray out) {
    packet in;
    if (!open_whole_packet(env, array, &in)) return NULL;
    rsl_text message = read_text(&in);
    rsl_http_response response;
    rsl_status status = why == resilience_Native_TIMED_OUT
                            ? rsl_http_timed_out(&response)
                            : rsl_http_refusal(why, to_time(retry_after_ns), message.data,
                                               message.length, &response);
    close_packet(&in);
    if (status != RSL_OK) return written(env, native, NULL, status);
    jlong numbers[] = {response.status, of_time(response.retry_after_seconds)};
    (*env)->SetLongArrayRegion(env, out, 0, 2, numbers);
    return to_bytes(env, response.body, response.body_length);
}

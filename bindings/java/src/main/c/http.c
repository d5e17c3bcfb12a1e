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

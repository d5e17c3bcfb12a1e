// What is left of a call's limits, and changing that.
#include <stdio.h>

#include "call.h"

METHOD(jint, quota, jlong guard, jbyteArray array, jint rule, jlongArray out) {
    packed_call packed;
    if (!open_whole_call(env, array, &packed)) return RSL_ERROR_INTERNAL;
    rsl_quota quota = {0};
    rsl_status status = rsl_guard_quota(HANDLE(guard), &packed.call, (uint32_t)rule, &quota);
    close_call(&packed);
    jlong numbers[] = {of_time(quota.limit), of_time(quota.remaining),
                       of_time(quota.reset_after_ns), of_time(quota.period_ns),
                       (jlong)quota.tightness};
    (*env)->SetLongArrayRegion(env, out, 0, sizeof numbers / sizeof *numbers, numbers);
    return status;
}

METHOD(jint, charge, jlong guard, jlong permit, jbyteArray array, jint cost) {
    packed_call packed;
    if (!open_whole_call(env, array, &packed)) return RSL_ERROR_INTERNAL;
    rsl_status status =
        rsl_guard_charge(HANDLE(guard), (rsl_permit)permit, &packed.call, (uint32_t)cost);
    close_call(&packed);
    return status;
}

METHOD(jint, reset, jlong guard, jbyteArray array) {
    packed_call packed;
    if (!open_whole_call(env, array, &packed)) return RSL_ERROR_INTERNAL;
    rsl_status status = rsl_guard_reset(HANDLE(guard), &packed.call);
    close_call(&packed);
    return status;
}

METHOD(jbyteArray, quotaHeaders, jlong guard, jbyteArray array, jint rule, jlong retry_after_ns,
       jint styles) {
    packed_call packed;
    if (!open_whole_call(env, array, &packed)) return NULL;
    rsl_headers headers = {0};
    rsl_status status =
        rsl_guard_quota_headers(HANDLE(guard), &packed.call, (uint32_t)rule,
                                to_time(retry_after_ns), (rsl_header_style)styles, &headers);
    close_call(&packed);
    // Each header's lengths and NULs leave room for its colon and newline, and for the first line.
    char lines[sizeof headers];
    int length = sprintf(lines, "%lld\n", (long long)headers.tightness);
    for (uint32_t at = 0; status == RSL_OK && at < headers.count; at++) {
        const rsl_header *header = &headers.items[at];
        length += sprintf(lines + length, "%s:%s\n", header->name, header->value);
    }
    return to_bytes(env, lines, (size_t)length);
}

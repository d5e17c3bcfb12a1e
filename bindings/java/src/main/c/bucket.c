// A token bucket that needs no engine. The clock is read here, so a decision is one crossing.
#include "convert.h"

METHOD(jlong, newBucket, jlong count, jlong period_ns, jlong burst, jlong max_wait_ns,
       jlong warm_up_ns) {
    rsl_limit_config config = {sizeof config,
                               .count = (uint64_t)count,
                               .period_ns = (uint64_t)period_ns,
                               .burst = (uint64_t)burst,
                               .max_wait_ns = (uint64_t)max_wait_ns,
                               .warm_up_ns = (uint64_t)warm_up_ns};
    rsl_cause cause = {"", 0};
    rsl_bucket *bucket = allocate(env, 1, sizeof *bucket);
    rsl_status status = bucket ? rsl_bucket_init(bucket, &config, &cause) : RSL_OK;
    if (status == RSL_OK) return NUMBER(bucket);
    free(bucket);
    rsl_string message = {(char *)cause.data, (size_t)cause.length};
    raise_error(env, native, &(rsl_error){.status = status, .message = message});
    return 0;
}

METHOD(void, freeBucket, jlong bucket) { free(HANDLE(bucket)); }

METHOD(jboolean, takeTokens, jlong bucket, jint cost) {
    return rsl_bucket_take(HANDLE(bucket), rsl_now_ns(), (uint32_t)cost, NULL) == RSL_OK;
}

METHOD(jlong, reserveTokens, jlong bucket, jint cost) {
    uint64_t wait_ns;
    rsl_status status =
        rsl_bucket_reserve(HANDLE(bucket), rsl_now_ns(), (uint32_t)cost, RSL_NEVER, &wait_ns, NULL);
    return status == RSL_OK ? of_time(wait_ns) : -1;
}

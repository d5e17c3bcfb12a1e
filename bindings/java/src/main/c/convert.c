#include "convert.h"

#define SAME(name) _Static_assert(resilience_Native_##name == RSL_##name, #name " differs in Java")
SAME(QUICK_PERMIT);
SAME(QUICK_WAIT);
SAME(QUICK_TIMEOUT);
SAME(QUICK_POOL);
SAME(QUICK_QUEUE);
SAME(QUICK_EVENTS);
SAME(QUICK_REFUSED);
SAME(SUCCESS);
SAME(FAILURE);
SAME(NEUTRAL);
SAME(END_RAISED);
SAME(END_IGNORED);
SAME(END_INNER_REFUSAL);
SAME(END_TIMED_OUT);
SAME(END_DEADLINE);
SAME(END_CANCELLED);
SAME(END_NOT_STARTED);
SAME(END_DECLINED);
SAME(END_CLIENT_LEFT);
SAME(END_INNER_DEADLINE);
SAME(SAFE_TO_RETRY);
SAME(HAS_FALLBACK);
SAME(STILL_RUNNING);
SAME(QUICK_OUTCOME);
SAME(PUSHED_BACK);
SAME(NEXT_RETRY);
SAME(NEXT_FALL_BACK);
SAME(NEXT_PAUSE_SHIFT);
SAME(MAX_POOL_THREADS);
SAME(PRIORITY_CRITICAL);
SAME(DIRECTION_OUTBOUND);
SAME(DIRECTION_INBOUND);
SAME(DIRECTION_INBOUND_AGAIN);
SAME(DIRECTION_AUTOMATIC);
SAME(OPEN_ATTACH_ONLY);
SAME(OPEN_READ_ONLY);
SAME(OPEN_GROUP);
SAME(OPEN_SEED);
SAME(KEY_ABSENT);
SAME(KEY_BYTES);
SAME(KEY_SIGNED);
SAME(VALUE_TEXT);
SAME(VALUE_NUMBER);
SAME(VALUE_FLAG);
SAME(VALUE_LIST);
SAME(VALUE_TABLE);
SAME(EVENT_RELOAD);
SAME(HEADERS_IETF);
SAME(NOT_FOUND);
SAME(GAVE_UP_ATTEMPTS);
SAME(ERROR_INVALID);
SAME(ERROR_STALE);
SAME(ERROR_RULES);
SAME(ERROR_CAPACITY);
SAME(ERROR_SEGMENT);
SAME(ERROR_CONFLICT);
SAME(ERROR_BUSY);
SAME(ERROR_CLOSED);
SAME(ERROR_READ_ONLY);
SAME(ERROR_DAMAGED);
SAME(ERROR_PROCESSES);

void *allocate(JNIEnv *env, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    jclass error = memory ? NULL : (*env)->FindClass(env, "java/lang/OutOfMemoryError");
    if (error) (*env)->ThrowNew(env, error, "no native memory for a call to libresilience");
    return memory;
}

jbyteArray to_bytes(JNIEnv *env, const char *data, size_t length) {
    // The JVM refuses an array of the largest length, and says why.
    jsize size = length > INT32_MAX ? INT32_MAX : (jsize)length;
    jbyteArray array = (*env)->NewByteArray(env, size);
    if (array && size) (*env)->SetByteArrayRegion(env, array, 0, size, (const jbyte *)data);
    return array;
}

void raise_error(JNIEnv *env, jclass native, const rsl_error *error) {
    jbyteArray message, file, cause;
    jmethodID raise;
    if ((message = to_bytes(env, error->message.data, error->message.length)) &&
        (file = to_bytes(env, error->file.data, error->file.length)) &&
        (cause = to_bytes(env, error->cause.data, error->cause.length)) &&
        (raise = (*env)->GetStaticMethodID(env, native, "raise", "(I[B[BI[B)V"))) {
        (*env)->CallStaticVoidMethod(env, native, raise, error->status, message, file,
                                     (jint)error->line, cause);
    }
}

void raise_status(JNIEnv *env, jclass native, rsl_status status) {
    const char *message = rsl_status_message(status);
    rsl_error error = {.status = status, .message = {(char *)message, strlen(message)}};
    raise_error(env, native, &error);
}

bool throws(JNIEnv *env, jclass native, rsl_error *error) {
    if (!error) return false;
    raise_error(env, native, error);
    rsl_error_free(error);
    return true;
}

jbyteArray take_string(JNIEnv *env, jclass native, rsl_string *string, rsl_error *error) {
    if (throws(env, native, error)) return NULL;
    jbyteArray array = to_bytes(env, string->data, string->length);
    rsl_string_free(string);
    return array;
}

rsl_text *read_texts(JNIEnv *env, packet *in, size_t *count) {
    *count = (size_t)read_number(in);
    rsl_text *texts = allocate(env, *count, sizeof *texts);
    for (size_t at = 0; texts && at < *count; at++) texts[at] = read_text(in);
    return texts;
}

METHOD(jstring, statusMessage, jint status) {
    return (*env)->NewStringUTF(env, rsl_status_message(status));
}

METHOD(jstring, whyNoRetryTime, jint status) {
    return (*env)->NewStringUTF(env, rsl_why_no_retry_time(status));
}

METHOD(jstring, version) { return (*env)->NewStringUTF(env, rsl_version()); }

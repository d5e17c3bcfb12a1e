// Moving bytes and errors between Java and the C ABI.
#ifndef RESILIENCE_JNI_CONVERT_H
#define RESILIENCE_JNI_CONVERT_H

#include <jni.h>
#include <resilience.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// javac writes it, so the compiler checks each function against its Java declaration.
#include "resilience_Native.h"

// Defines a method of resilience.Native, with `env` and `native` in scope.
#define METHOD(type, name, ...)                                                       \
    JNIEXPORT type JNICALL Java_resilience_Native_##name(                             \
        __attribute__((unused)) JNIEnv *env, __attribute__((unused)) jclass native,   \
        ##__VA_ARGS__)

#define HANDLE(number) ((void *)(intptr_t)(number))
#define NUMBER(handle) ((jlong)(intptr_t)(handle))

// A copy of a Java array, read from the front. Packet.java wrote it, so its form is trusted.
typedef struct {
    const char *next;
    char *heap;
    char small[256];
} packet;

// Like calloc, but NULL always means that an OutOfMemoryError has been thrown.
void *allocate(JNIEnv *env, size_t count, size_t size);

// Throws the exception for an error.
void raise_error(JNIEnv *env, jclass native, const rsl_error *error);

// The same for a negative status.
void raise_status(JNIEnv *env, jclass native, rsl_status status);

// The same for an error of the library's, which is freed. False if there is none.
bool throws(JNIEnv *env, jclass native, rsl_error *error);

// A new array, or NULL with an exception thrown.
jbyteArray to_bytes(JNIEnv *env, const char *data, size_t length);

// The same for a string that a function has written, which is freed, or for its error.
jbyteArray take_string(JNIEnv *env, jclass native, rsl_string *string, rsl_error *error);

// A copy, because a pinned array would hold up the collector for as long as the call takes.
// False if an exception has been thrown.
static inline bool open_packet(JNIEnv *env, jbyteArray array, jint length, packet *in) {
    char *bytes = in->small;
    in->heap = NULL;
    if ((size_t)length > sizeof in->small && !(bytes = in->heap = allocate(env, length, 1))) {
        return false;
    }
    (*env)->GetByteArrayRegion(env, array, 0, length, (jbyte *)bytes);
    in->next = bytes;
    return true;
}

static inline bool open_whole_packet(JNIEnv *env, jbyteArray array, packet *in) {
    return open_packet(env, array, (*env)->GetArrayLength(env, array), in);
}

static inline void close_packet(packet *in) {
    if (in->heap) free(in->heap);
}

static inline int64_t read_number(packet *in) {
    int64_t number;
    memcpy(&number, in->next, sizeof number);
    in->next += sizeof number;
    return number;
}

static inline rsl_text read_text(packet *in) {
    int64_t length = read_number(in);
    if (length < 0) return (rsl_text){NULL, 0};
    in->next += length;
    return (rsl_text){in->next - length, (size_t)length};
}

// A list for the caller to free, or NULL with an exception thrown.
rsl_text *read_texts(JNIEnv *env, packet *in, size_t *count);

// Java's longs are signed, so their largest stands for RSL_NEVER.
static inline uint64_t to_time(jlong time_ns) {
    return time_ns == INT64_MAX ? RSL_NEVER : (uint64_t)time_ns;
}

static inline jlong of_time(uint64_t time_ns) {
    return time_ns > INT64_MAX ? INT64_MAX : (jlong)time_ns;
}

#endif

// A call that Call.pack wrote.
#ifndef RESILIENCE_JNI_CALL_H
#define RESILIENCE_JNI_CALL_H

#include "convert.h"

enum { KEYS_ON_STACK = 8 };

typedef struct {
    rsl_call call;  // First, so that a pointer to the whole is one to it.
    packet in;
    rsl_key few[KEYS_ON_STACK];
} packed_call;

static inline void close_call(packed_call *packed) {
    if (packed->call.keys != packed->few) free((void *)packed->call.keys);
    close_packet(&packed->in);
}

// False if an exception has been thrown, and then there is nothing to close.
static inline bool open_call(JNIEnv *env, jbyteArray array, jint length, jlong max_wait_ns,
                             packed_call *packed) {
    packet *in = &packed->in;
    rsl_call *call = &packed->call;
    if (!open_packet(env, array, length, in)) return false;
    *call = rsl_default_call();
    call->max_wait_ns = to_time(max_wait_ns);
    call->cost = (uint32_t)read_number(in);
    call->direction = (rsl_direction)read_number(in);
    call->priority = (rsl_priority)read_number(in);
    call->origin = read_text(in);
    call->entrance = read_text(in);
    call->key_count = (uint32_t)read_number(in);

    rsl_key *keys = call->key_count <= KEYS_ON_STACK ? packed->few
                                                     : allocate(env, call->key_count, sizeof *keys);
    for (uint32_t at = 0; keys && at < call->key_count; at++) {
        keys[at] = (rsl_key){.kind = (rsl_key_kind)read_number(in)};
        if (keys[at].kind == RSL_KEY_SIGNED) keys[at].integer = read_number(in);
        if (keys[at].kind == RSL_KEY_BYTES) keys[at].text = read_text(in);
    }
    call->keys = keys;
    if (!keys) close_packet(in);
    return keys != NULL;
}

static inline bool open_whole_call(JNIEnv *env, jbyteArray array, packed_call *packed) {
    return open_call(env, array, (*env)->GetArrayLength(env, array), INT64_MAX, packed);
}

#endif

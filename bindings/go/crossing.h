// The call path, shaped for cgo: one crossing for each decision. Handles are integers, so that Go
// checks no pointer, and every other argument is a scalar or lies on the goroutine's stack.
#include <resilience.h>

typedef enum {
    // The call gets a permit.
    GO_ENTER,
    // It succeeds in the same step, or is refused if it would have to wait.
    GO_ALLOW,
    // It succeeds in the same step, or gets a permit if it has to wait.
    GO_WAIT,
} go_mode;

typedef struct {
    rsl_verdict verdict;
    int64_t version;
} go_answer;

// Room for an rsl_key. It comes in with the key's length in its first word.
typedef struct {
    uint64_t words[4];
} go_key_room;
_Static_assert(sizeof(rsl_key) <= sizeof(go_key_room), "a key must fit its room");

static inline rsl_quick go_allow(uintptr_t guard) {
    return rsl_guard_allow_quick((rsl_guard *)guard);
}

static inline rsl_quick go_allow_key(uintptr_t guard, const char *key, int32_t length) {
    return rsl_guard_allow_bytes_quick((rsl_guard *)guard, key, length);
}

static inline rsl_status go_ask(uintptr_t engine, uintptr_t guard, go_mode mode,
                                const rsl_call *call, go_answer *answer) {
    if (mode == GO_ALLOW) return rsl_guard_allow((rsl_guard *)guard, call, &answer->verdict);
    rsl_status status = rsl_guard_enter((rsl_guard *)guard, call, &answer->verdict);
    if (status != RSL_OK) return status;
    if (mode == GO_WAIT && answer->verdict.wait_ns == 0) {
        return rsl_guard_exit_owned((rsl_guard *)guard, answer->verdict.permit, RSL_SUCCESS, NULL);
    }
    answer->version = rsl_engine_version((rsl_engine *)engine);
    return RSL_OK;
}

static inline rsl_status go_ask_default(uintptr_t engine, uintptr_t guard, go_mode mode,
                                        go_answer *answer) {
    return go_ask(engine, guard, mode, NULL, answer);
}

// `keys` holds the keys' bytes end to end, since C may not be given a list of Go's pointers.
static inline rsl_status go_ask_any(uintptr_t engine, uintptr_t guard, go_mode mode, uint32_t cost,
                                    uint64_t max_wait_ns, uint32_t inbound, const char *origin,
                                    size_t origin_length, const char *entrance,
                                    size_t entrance_length, const char *keys, uint32_t key_count,
                                    go_key_room *rooms, go_answer *answer) {
    for (uint32_t at = 0; at < key_count; at++) {
        rsl_key key = rsl_text_key((rsl_text){keys, rooms[at].words[0]});
        // A key is no larger than its room, so this overwrites no length that is still needed.
        __builtin_memcpy((char *)rooms + at * sizeof key, &key, sizeof key);
        keys += key.text.length;
    }
    rsl_call call = rsl_default_call();
    call.cost = cost;
    call.max_wait_ns = max_wait_ns;
    call.origin = (rsl_text){origin, origin_length};
    call.entrance = (rsl_text){entrance, entrance_length};
    call.keys = (rsl_key *)rooms;
    call.key_count = key_count;
    call.inbound = inbound;
    return go_ask(engine, guard, mode, &call, answer);
}

static inline rsl_status go_exit(uintptr_t guard, rsl_permit permit, rsl_outcome outcome) {
    return rsl_guard_exit((rsl_guard *)guard, permit, outcome, NULL);
}

static inline void go_exit_owned(uintptr_t guard, rsl_permit permit, rsl_outcome outcome) {
    rsl_guard_exit_owned((rsl_guard *)guard, permit, outcome, NULL);
}

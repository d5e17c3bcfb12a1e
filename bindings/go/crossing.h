// The call path, shaped for cgo: one crossing for each decision. Handles are integers and answers
// are values, so that Go checks no pointer and moves nothing to the heap.
#include <resilience.h>

// The parts of an rsl_call that hold no pointer.
typedef struct {
    uint64_t max_wait_ns;
    uint32_t cost;
    uint32_t key_count;
    // Enter and succeed in one step.
    uint8_t is_instant;
    uint8_t is_inbound;
} go_call;

typedef struct {
    rsl_verdict verdict;
    int64_t version;
    rsl_status status;
} go_answer;

// Room for an rsl_key. It comes in with the key's length in its first word.
typedef struct {
    uint64_t words[4];
} go_key_room;
_Static_assert(sizeof(rsl_key) <= sizeof(go_key_room), "a key must fit its room");

static inline rsl_text go_text(_GoString_ string) {
    return (rsl_text){_GoStringPtr(string), _GoStringLen(string)};
}

static inline rsl_quick go_allow(uintptr_t guard) {
    return rsl_guard_allow_quick((rsl_guard *)guard);
}

static inline rsl_status go_allow_key(uintptr_t guard, _GoString_ text) {
    rsl_key key = rsl_text_key(go_text(text));
    rsl_call call = rsl_default_call();
    call.keys = &key;
    call.key_count = 1;
    return rsl_guard_allow((rsl_guard *)guard, &call, NULL);
}

static inline go_answer go_enter(uintptr_t engine, uintptr_t guard) {
    go_answer answer;
    answer.status = rsl_guard_enter((rsl_guard *)guard, NULL, &answer.verdict);
    answer.version = rsl_engine_version((rsl_engine *)engine);
    return answer;
}

// `keys` holds the keys' bytes end to end, since C may not be given a list of Go's pointers.
static inline go_answer go_decide(uintptr_t engine, uintptr_t guard, go_call given,
                                  _GoString_ origin, _GoString_ entrance, _GoString_ keys,
                                  go_key_room *rooms) {
    const char *bytes = _GoStringPtr(keys);
    for (uint32_t at = 0; at < given.key_count; at++) {
        rsl_key key = rsl_text_key((rsl_text){bytes, rooms[at].words[0]});
        // A key is no larger than its room, so this overwrites no length that is still needed.
        __builtin_memcpy((char *)rooms + at * sizeof key, &key, sizeof key);
        bytes += key.text.length;
    }
    rsl_call call = rsl_default_call();
    call.cost = given.cost;
    call.max_wait_ns = given.max_wait_ns;
    call.origin = go_text(origin);
    call.entrance = go_text(entrance);
    call.keys = (rsl_key *)rooms;
    call.key_count = given.key_count;
    call.inbound = given.is_inbound;

    go_answer answer = {.version = rsl_engine_version((rsl_engine *)engine)};
    answer.status = given.is_instant ? rsl_guard_allow((rsl_guard *)guard, &call, &answer.verdict)
                                     : rsl_guard_enter((rsl_guard *)guard, &call, &answer.verdict);
    return answer;
}

static inline rsl_status go_exit(uintptr_t guard, rsl_permit permit, rsl_outcome outcome) {
    return rsl_guard_exit((rsl_guard *)guard, permit, outcome, NULL);
}

static inline rsl_status go_exit_owned(uintptr_t guard, rsl_permit permit, rsl_outcome outcome) {
    return rsl_guard_exit_owned((rsl_guard *)guard, permit, outcome, NULL);
}

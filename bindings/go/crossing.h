// The call path, shaped for cgo: one crossing for each decision. Handles are integers, so that Go
// checks no pointer, and every other argument is a scalar or lies on the goroutine's stack.
#include <resilience.h>

typedef enum {
    // The call gets a permit.
    GO_ENTER,
    // It succeeds in the same step, or is refused if it would have to wait.
    GO_ALLOW,
    // It gets a permit, or GO_QUEUE.
    GO_BEGIN,
    // It joins a bulkhead's queue.
    GO_JOIN,
    // It succeeds in the same step, gets a permit if it has to wait for its turn, or gets GO_QUEUE.
    GO_WAIT,
    // These ask about a call's limits, and their answer is that of a go_inquiry.
    GO_QUOTA,
    GO_CHARGE,
    GO_RESET,
    GO_HEADERS,
} go_mode;

// A status beside the library's: the call has to wait for a seat.
#define GO_QUEUE INT32_MAX

typedef struct {
    rsl_verdict verdict;
    // Only for a call in a queue. GO_JOIN reads the first two, and writes the others.
    uint64_t remaining_ns;
    uintptr_t notifier;
    int64_t waiter, to_wake;
} go_answer;

// The arguments and results of the modes that ask about limits. Calls need not clear all this.
typedef struct {
    go_answer answer;
    rsl_permit permit;
    uint32_t rule, cost;
    rsl_quota quota;
} go_inquiry;

// Those of GO_HEADERS, which are larger still.
typedef struct {
    go_inquiry inquiry;
    uint64_t retry_after_ns;
    rsl_header_style style;
    rsl_headers headers;
} go_header_inquiry;

// Room for an rsl_key. It comes in with the key's length in its first word.
typedef struct {
    uint64_t words[4];
} go_key_room;
_Static_assert(sizeof(rsl_key) <= sizeof(go_key_room), "a key must fit its room");

// A waiter that the library would wake between these two is left to Go, which needs no other thread
// for that. `notifier` is zero while no call waits.
static inline void go_intercept(uintptr_t notifier) {
    if (notifier) rsl_notifier_intercept((rsl_notifier *)notifier);
}

static inline int64_t go_intercepted(uintptr_t notifier) {
    return notifier ? rsl_notifier_intercept(NULL) : 0;
}

static inline rsl_quick go_allow(uintptr_t guard) {
    return rsl_guard_allow_quick((rsl_guard *)guard);
}

static inline rsl_quick go_allow_key(uintptr_t guard, const char *key, int32_t length) {
    return rsl_guard_allow_bytes_quick((rsl_guard *)guard, key, length);
}

static inline rsl_status go_unpack(rsl_guard *guard, go_mode mode, rsl_quick quick,
                                   rsl_verdict *verdict) {
    if (quick < 0) return quick;
    if (quick >= RSL_QUICK_REFUSED) return rsl_quick_refusal(quick, verdict);
    if (quick & RSL_QUICK_QUEUE) return GO_QUEUE;
    int32_t short_permit = quick & RSL_QUICK_PERMIT;
    int64_t wait_ns = quick & RSL_QUICK_WAIT ? rsl_guard_wait_quick(guard, short_permit) : 0;
    if (mode == GO_WAIT && wait_ns == 0) {
        quick = rsl_guard_succeed_quick(guard, short_permit);
        return quick < 0 ? quick : RSL_OK;
    }
    verdict->wait_ns = wait_ns;
    if (quick & RSL_QUICK_TIMEOUT) verdict->timeout_ns = rsl_guard_timeout_quick(guard, short_permit);
    // It comes last, because it also fails if an engine that has just closed spoiled the times.
    int64_t permit = rsl_guard_lengthen_quick(guard, short_permit);
    verdict->permit = permit;
    return permit < 0 ? permit : RSL_OK;
}

static inline rsl_status go_inquire(rsl_guard *guard, go_mode mode, const rsl_call *call,
                                    go_inquiry *it) {
    if (mode == GO_QUOTA) return rsl_guard_quota(guard, call, it->rule, &it->quota);
    if (mode == GO_CHARGE) return rsl_guard_charge(guard, it->permit, call, it->cost);
    if (mode == GO_RESET) return rsl_guard_reset(guard, call);
    go_header_inquiry *all = (go_header_inquiry *)it;
    return rsl_guard_quota_headers(guard, call, it->rule, all->retry_after_ns, all->style,
                                   &all->headers);
}

static inline rsl_status go_ask(uintptr_t address, go_mode mode, const rsl_call *call,
                                go_answer *answer) {
    rsl_guard *guard = (rsl_guard *)address;
    if (mode == GO_ALLOW) return rsl_guard_allow(guard, call, &answer->verdict);
    if (mode == GO_ENTER) return rsl_guard_enter(guard, call, &answer->verdict);
    if (mode >= GO_QUOTA) return go_inquire(guard, mode, call, (go_inquiry *)answer);
    if (mode == GO_JOIN) {
        rsl_notifier *notifier = (rsl_notifier *)answer->notifier;
        go_intercept(answer->notifier);
        answer->waiter = rsl_guard_join_queue(guard, call, answer->remaining_ns, notifier);
        answer->to_wake = go_intercepted(answer->notifier);
        return answer->waiter < 0 ? answer->waiter : RSL_OK;
    }
    rsl_quick quick = call ? rsl_guard_begin_call_quick(guard, call) : rsl_guard_begin_quick(guard);
    return go_unpack(guard, mode, quick, &answer->verdict);
}

static inline rsl_status go_ask_default(uintptr_t guard, go_mode mode, go_answer *answer) {
    return go_ask(guard, mode, NULL, answer);
}

// Looks at a waiter's answer, and never blocks.
static inline rsl_status go_look(uintptr_t address, go_mode mode, go_answer *answer) {
    rsl_guard *guard = (rsl_guard *)address;
    go_intercept(answer->notifier);
    rsl_quick quick = rsl_guard_await_seat(guard, answer->waiter, 0);
    rsl_status status = go_unpack(guard, mode, quick, &answer->verdict);
    answer->to_wake = go_intercepted(answer->notifier);
    return status;
}

// `keys` holds the keys' bytes end to end, since C may not be given a list of Go's pointers.
static inline rsl_status go_ask_any(uintptr_t guard, go_mode mode, uint32_t cost,
                                    uint64_t max_wait_ns, rsl_direction direction,
                                    rsl_priority priority, const char *origin, size_t origin_length,
                                    const char *entrance, size_t entrance_length, const char *keys,
                                    uint32_t key_count, go_key_room *rooms, go_answer *answer) {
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
    call.direction = direction;
    call.priority = priority;
    return go_ask(guard, mode, &call, answer);
}

// The library's answer to the end of a call, and a waiter that may now have its seat.
typedef struct {
    int64_t answer, to_wake;
} go_ended;

static inline go_ended go_exit(uintptr_t guard, uintptr_t notifier, rsl_permit permit,
                               rsl_outcome outcome) {
    go_intercept(notifier);
    rsl_status status = rsl_guard_exit((rsl_guard *)guard, permit, outcome, NULL);
    return (go_ended){status, go_intercepted(notifier)};
}

static inline int64_t go_exit_owned(uintptr_t guard, uintptr_t notifier, rsl_permit permit,
                                    rsl_outcome outcome) {
    go_intercept(notifier);
    rsl_guard_exit_owned((rsl_guard *)guard, permit, outcome, NULL);
    return go_intercepted(notifier);
}

static inline void go_pause(uintptr_t guard, rsl_permit permit) {
    rsl_guard_pause((rsl_guard *)guard, permit);
}

static inline void go_resume(uintptr_t guard, rsl_permit permit) {
    rsl_guard_resume((rsl_guard *)guard, permit);
}

static inline void go_start_work(uintptr_t guard, rsl_permit permit) {
    rsl_guard_start_work((rsl_guard *)guard, permit);
}

static inline go_ended go_end_attempt(uintptr_t guard, uintptr_t notifier, rsl_permit permit,
                                      uint32_t facts, uint32_t attempts, uint64_t retry_after_ns,
                                      uint64_t remaining_ns) {
    go_intercept(notifier);
    rsl_quick next = rsl_guard_end_attempt((rsl_guard *)guard, permit, facts, attempts,
                                           retry_after_ns, remaining_ns);
    return (go_ended){next, go_intercepted(notifier)};
}

// Waiting for a seat.
#include "call.h"

METHOD(jlong, newNotifier) {
    rsl_notifier *notifier;
    rsl_status status = rsl_notifier_new(&notifier);
    return status == RSL_OK ? NUMBER(notifier) : status;
}

METHOD(jlong, takeReady, jlong notifier, jlong block_ns) {
    return rsl_notifier_take(HANDLE(notifier), to_time(block_ns));
}

METHOD(jlong, joinQueue, jlong guard, jbyteArray array, jint length, jlong max_wait_ns,
       jlong notifier) {
    packed_call packed;
    if (!open_call(env, array, length, max_wait_ns, &packed)) return RSL_ERROR_INTERNAL;
    int64_t waiter =
        rsl_guard_join_queue(HANDLE(guard), &packed.call, to_time(max_wait_ns), HANDLE(notifier));
    close_call(&packed);
    return waiter;
}

METHOD(jlong, awaitSeat, jlong guard, jlong waiter) {
    return rsl_guard_await_seat(HANDLE(guard), waiter, 0);
}

METHOD(void, leaveQueue, jlong guard, jlong waiter) {
    rsl_guard_leave_queue(HANDLE(guard), waiter);
}

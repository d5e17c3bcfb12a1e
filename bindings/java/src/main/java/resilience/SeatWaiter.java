package resilience;

import java.lang.ref.Reference;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.function.LongConsumer;

/**
 * A call in a bulkhead's queue. The engine keeps the order and the time. One thread takes the
 * answers for all waiters, so each waits in Java, where it can be interrupted and pins no carrier.
 */
final class SeatWaiter {
    private static final long IDLE_NS = TimeUnit.SECONDS.toNanos(Pool.IDLE_SECONDS);
    private static final long NOTIFIER = Native.check(Native.newNotifier());
    /** Its monitor also guards {@link #isDispatching}. */
    private static final Map<Long, SeatWaiter> WAITERS = new HashMap<>();
    private static boolean isDispatching;

    /** An admission, a refusal or an error's status. */
    private final CompletableFuture<Long> answer = new CompletableFuture<>();
    private final Guard guard;
    private final long id;

    private SeatWaiter(Guard guard, long id) {
        this.guard = guard;
        this.id = id;
    }

    /** Waits, and returns an admission or a refusal. */
    static long await(Guard guard, Call call, long remainingNs) throws InterruptedException {
        SeatWaiter waiter = join(guard, call, remainingNs);
        long answer;
        try {
            answer = waiter.answer.get();
        } catch (InterruptedException interrupted) {
            if (!waiter.leave()) {
                waiter.giveBack(waiter.answer.join());
            }
            throw interrupted;
        } catch (ExecutionException impossible) {
            throw new AssertionError(impossible);
        }
        guard.notice(answer);
        return answer;
    }

    /** Gives the answer to an action, on a thread of ours, unless {@code moot} completes first. */
    static void join(Guard guard, Call call, long remainingNs, CompletableFuture<?> moot,
            LongConsumer action) {
        SeatWaiter waiter = join(guard, call, remainingNs);
        waiter.answer.thenAcceptAsync(answer -> {
            guard.notice(Math.max(0, answer));
            action.accept(answer);
        }, Time::handOver);
        moot.whenComplete((value, error) -> waiter.leave());
    }

    private static SeatWaiter join(Guard guard, Call call, long remainingNs) {
        SeatWaiter waiter;
        // An answer can come at once, and the dispatcher must then find its waiter.
        synchronized (WAITERS) {
            if (!isDispatching) {
                Pool.threadsNamed("seats").newThread(SeatWaiter::dispatch).start();
                isDispatching = true;
            }
            byte[] packet = call.pack(Scope.current());
            waiter = new SeatWaiter(guard, Native.check(Native.joinQueue(guard.handle, packet,
                    packet.length, Math.min(call.maxWaitNs, remainingNs), NOTIFIER)));
            WAITERS.put(waiter.id, waiter);
        }
        waiter.look();
        return waiter;
    }

    private static void dispatch() {
        while (true) {
            long id = Native.takeReady(NOTIFIER, IDLE_NS);
            SeatWaiter waiter;
            synchronized (WAITERS) {
                if (id <= 0 && WAITERS.isEmpty()) {
                    isDispatching = false;
                    return;
                }
                waiter = WAITERS.get(id);
            }
            if (waiter != null) {
                waiter.look();
            }
        }
    }

    private void look() {
        long found;
        synchronized (WAITERS) {
            if (!WAITERS.containsKey(id)) {
                return;
            }
            found = Native.awaitSeat(guard.handle, id);
            Reference.reachabilityFence(guard);
            if (Guard.isQueue(found)) {
                return;
            }
            WAITERS.remove(id);
        }
        answer.complete(found);
    }

    /** False if it is too late, because the answer has been taken. */
    private boolean leave() {
        synchronized (WAITERS) {
            if (WAITERS.remove(id) == null) {
                return false;
            }
        }
        Native.leaveQueue(guard.handle, id);
        Reference.reachabilityFence(guard);
        return true;
    }

    private void giveBack(long found) {
        if (found >= 0 && found < Native.QUICK_REFUSED) {
            new Permit(guard, Call.DEFAULT, found).endQuietly(Native.NEUTRAL);
        }
    }
}

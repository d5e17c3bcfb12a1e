package resilience;

import java.util.concurrent.CompletableFuture;

/**
 * Work that runs in a bounded pool, from {@link Protection#command}. At the deadline its thread is
 * interrupted and its caller is freed; it keeps its seat until it really ends. It can be run any
 * number of times.
 *
 * <p>A bulkhead with {@code isolation = "thread"} sizes the pool. Without one the resource has 64
 * threads, and a call that finds them all busy is refused for {@link Reason#CAPACITY}.
 */
public final class Command<T> {
    private final Policy<T> policy;
    private final Work<? extends T> work;

    Command(Policy<T> policy, Work<? extends T> work) {
        this.policy = policy;
        this.work = work;
    }

    /** Runs it and waits. It throws as {@link Protection#call} does. */
    public T execute() throws Exception {
        return BlockingCall.run(policy, work, true);
    }

    /** Starts it. Cancelling the future interrupts the work, and counts as neutral. */
    public CompletableFuture<T> queue() {
        ClassLoader loader = Thread.currentThread().getContextClassLoader();
        return AsyncCall.start(policy, flight -> flight.runInPool(work, loader));
    }
}

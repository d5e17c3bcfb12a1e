package resilience;

import java.util.concurrent.CompletableFuture;

/**
 * Work that runs in a bounded pool, from {@link Protection#command}. At the deadline its thread is
 * interrupted and its caller is freed; it keeps its seat until it really ends. It can be run any
 * number of times.
 *
 * <p>A bulkhead bounds the pool. Unless one has {@code isolation = "thread"}, a call that finds
 * 1,024 of the resource's threads busy is refused for {@link Reason#CAPACITY}.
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

    /** Starts it. Cancelling the future interrupts the work. */
    public CompletableFuture<T> queue() {
        return AsyncCall.start(policy,
                (flight, answer) -> flight.runBlocking(work, policy.guard.pool().executor(answer)));
    }
}

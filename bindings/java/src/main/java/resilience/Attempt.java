package resilience;

import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;

/** What the work is told of the attempt that it is making, and may tell of it. */
public final class Attempt {
    private final Time time;
    private final int number;
    private final Permit permit;
    private final long callersDeadlineNs;
    private Stopwatch stopwatch;
    /** Completed when the attempt is given up. Most attempts never need it. */
    private CompletableFuture<Void> cancellation;
    /** Whether the work has a way to stop at the timeout. */
    boolean isHeeded;
    volatile boolean isCancelled;
    volatile boolean isFinal;
    CompletionStage<?> rest;

    Attempt(Time time, int number, Permit permit, long callersDeadlineNs) {
        this.time = time;
        this.number = number;
        this.permit = permit;
        this.callersDeadlineNs = callersDeadlineNs;
    }

    /** Which attempt this is, from 1. */
    public int number() {
        return number;
    }

    /**
     * The time left until the rule's timeout or the caller's deadline, whichever is first. Give it
     * to the socket or client that the work uses. Empty if there is neither.
     */
    public Optional<Duration> remaining() {
        isHeeded = true;
        return Nanos.toDuration(time.remainingNs(deadlineNs()));
    }

    /**
     * Runs an action if the attempt is given up while its work goes on: at the timeout or the
     * deadline, or because the caller cancelled. The action should stop the work, and be quick.
     * On the caller's own thread, only {@link Protection#interrupting} work is given up.
     */
    public void onCancel(Runnable action) {
        Objects.requireNonNull(action, "action");
        cancellation().thenRun(() -> Listeners.tell(Runnable::run, action));
    }

    /** Whether the attempt has been given up. Work that no interrupt reaches can look at it. */
    public boolean isCancelled() {
        return isCancelled;
    }

    /**
     * Returns the future, which is cancelled if the attempt is given up. That frees the seat, so
     * use it only where cancelling really stops the work. It does not for {@code supplyAsync}.
     */
    public <F extends Future<?>> F cancelling(F future) {
        onCancel(() -> future.cancel(true));
        return future;
    }

    /** See {@link Permit#quota}. */
    public Optional<Quota> quota() {
        return permit.quota();
    }

    /** Gives this attempt's true cost. See {@link Permit#charge}. */
    public void charge(int cost) {
        permit.charge(cost);
    }

    /** Says that the work is no longer safe to repeat, as once it has given part of a result. */
    public void forbidRetry() {
        isFinal = true;
    }

    /**
     * Says, before the work returns, that it goes on afterwards, as a response's body does. The
     * caller gets the result at once. The attempt keeps its seat and its timeout until the stage
     * completes, and is counted by how it does, with no retry or fallback. A bad result counts as
     * such however the stage ends, and if a retry follows it, the attempt is given up.
     */
    public void continueUntil(CompletionStage<?> end) {
        rest = Objects.requireNonNull(end, "end");
    }

    /** The attempt's stopwatch. Ask for it as the work begins. */
    public synchronized Stopwatch stopwatch() {
        if (stopwatch == null) {
            stopwatch = new Stopwatch(time, permit);
        }
        return stopwatch;
    }

    /** The earlier of the rule's timeout and the caller's deadline. */
    long deadlineNs() {
        return Math.min(timeoutAtNs(), callersDeadlineNs);
    }

    synchronized long timeoutAtNs() {
        return Nanos.sum(permit.timeoutAtNs(), stopwatch == null ? 0 : stopwatch.pausedNs());
    }

    synchronized CompletableFuture<Void> cancellation() {
        if (cancellation == null) {
            cancellation = new CompletableFuture<>();
        }
        return cancellation;
    }
}

package resilience;

import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import resilience.RejectedException.Label;

/**
 * An admitted attempt that its caller may have to leave behind: work in a pool, or a stage. The
 * work's end, the deadline and a cancellation race to decide it. Whichever wins, the permit is held
 * for as long as the work runs.
 */
final class Flight<T> {
    /** A value, unless there is an error. */
    record Ending<T>(T value, Throwable error) {}

    /** It is completed once, and never exceptionally. */
    final CompletableFuture<Ending<T>> ending = new CompletableFuture<>();
    final Permit permit;
    final Attempt attempt;

    private final Policy<T> policy;
    private final Scope scope;

    // The monitor guards these. No user's code runs under it.
    private boolean isDecided;
    private boolean isCancelled;
    private boolean hasBegun;
    private Thread runner;
    private Future<?> stage;
    private Runnable withdrawal;
    private Semaphore seats;

    Flight(Policy<T> policy, long answer, Scope scope, int number, long deadlineNs) {
        this.policy = policy;
        this.scope = scope;
        permit = new Permit(policy.guard, answer);
        attempt = policy.attempt(permit, number, deadlineNs);
    }

    /** Waits for the turn, and then for the pool's result or the deadline. */
    T runAndWait(Work<? extends T> work) throws Exception {
        permit.awaitTurn();
        runInPool(work, Thread.currentThread().getContextClassLoader());
        Ending<T> end = await();
        if (end.error instanceof Error error) {
            throw error;
        }
        if (end.error != null) {
            throw end.error instanceof Exception exception
                    ? exception
                    : new ExecutionException(end.error);
        }
        return end.value;
    }

    private Ending<T> await() throws InterruptedException, ExecutionException {
        while (true) {
            long napNs = policy.time.napNs(attempt.deadlineNs);
            try {
                if (napNs == 0) {
                    expire();
                    return ending.get();
                }
                return ending.get(napNs, TimeUnit.NANOSECONDS);
            } catch (TimeoutException notYet) {
                continue;
            } catch (InterruptedException interrupted) {
                cancel();
                throw interrupted;
            }
        }
    }

    void runInPool(Work<? extends T> work, ClassLoader loader) {
        Pool ruled = policy.guard.rulePool();
        Pool pool = ruled == null ? policy.guard.defaultPool() : ruled;
        Runnable task = () -> serve(work, loader);
        boolean isFull;
        synchronized (this) {
            if (isDecided) {
                return;
            }
            isFull = ruled == null && !pool.seats.tryAcquire();
            seats = ruled == null && !isFull ? pool.seats : null;
            withdrawal = () -> pool.withdraw(task);
        }
        try {
            if (!isFull) {
                pool.execute(task);
                return;
            }
        } catch (OutOfMemoryError noThread) {
            // The system has no more threads to give, which is one more way of being full.
        }
        abandon(new RejectedException(policy.guard.resource(), Reason.CAPACITY, Label.NONE, 0));
    }

    @SuppressWarnings("try")
    private void serve(Work<? extends T> work, ClassLoader loader) {
        Thread thread = Thread.currentThread();
        if (!begin(thread)) {
            return;
        }
        ClassLoader own = thread.getContextClassLoader();
        thread.setContextClassLoader(loader);
        T value = null;
        Throwable error = null;
        try (Scope.Opened opened = scope.open()) {
            value = work.run(attempt);
        } catch (Throwable thrown) {
            error = thrown;
        }
        synchronized (this) {
            runner = null;
        }
        // An interrupt that was meant for this work must not reach the next.
        Thread.interrupted();
        finish(value, error);
        thread.setContextClassLoader(own);
    }

    @SuppressWarnings("try")
    void runStage(Work<? extends CompletionStage<? extends T>> work) {
        if (!begin(null)) {
            return;
        }
        CompletionStage<? extends T> started;
        try (Scope.Opened opened = scope.open()) {
            started = work.run(attempt);
            started.whenComplete((value, error) -> finish(value,
                    error instanceof CompletionException && error.getCause() != null
                            ? error.getCause()
                            : error));
        } catch (Throwable thrown) {
            if (thrown instanceof InterruptedException) {
                Thread.currentThread().interrupt();
            }
            finish(null, thrown);
            return;
        }
        synchronized (this) {
            stage = started instanceof Future<?> future ? future : null;
        }
        cancelStageIfAsked();
    }

    /** The deadline has come. A stage is left to run: cancelling it would only hide its work. */
    void expire() {
        abandon(new TimedOutException(policy.guard.resource()));
    }

    /** The caller no longer wants the result. */
    void cancel() {
        synchronized (this) {
            isCancelled |= !isDecided;
        }
        abandon(new CancellationException());
        cancelStageIfAsked();
    }

    private void cancelStageIfAsked() {
        Future<?> asked;
        synchronized (this) {
            asked = isCancelled ? stage : null;
        }
        try {
            if (asked != null) {
                asked.cancel(true);
            }
        } catch (UnsupportedOperationException minimalStage) {
            // It cannot be cancelled, so it keeps its seats until it completes.
        }
    }

    private synchronized boolean begin(Thread thread) {
        if (!isDecided) {
            hasBegun = true;
            runner = thread;
        }
        return hasBegun;
    }

    private void abandon(Exception cause) {
        boolean isRunning;
        synchronized (this) {
            if (isDecided) {
                return;
            }
            isDecided = true;
            isRunning = hasBegun;
            // A caller that is more impatient than the rule says nothing of the dependency.
            if (cause instanceof TimedOutException && attempt.deadlineNs == permit.timeoutAtNs()) {
                permit.countTimeout();
            }
            if (runner != null) {
                runner.interrupt();
            }
            if (!isRunning && withdrawal != null) {
                withdrawal.run();
            }
        }
        if (isRunning) {
            policy.guard.engine.events.deliver();
        } else {
            release(Native.NEUTRAL);
        }
        ending.complete(new Ending<>(null, cause));
    }

    private void finish(T value, Throwable error) {
        boolean isWanted;
        synchronized (this) {
            isWanted = !isDecided;
            isDecided = true;
        }
        if (!isWanted) {
            release(Native.NEUTRAL);
            return;
        }
        int outcome = Native.FAILURE;
        Ending<T> end;
        try {
            end = new Ending<>(error == null ? policy.judge(value) : null, error);
            outcome = error == null ? Native.SUCCESS : policy.outcomeOf(error);
        } catch (Throwable thrown) {
            end = new Ending<>(null, thrown);
        }
        release(outcome);
        ending.complete(end);
    }

    /** It runs once, after the monitor has decided the flight, so the seats no longer change. */
    private void release(int outcome) {
        if (seats != null) {
            seats.release();
        }
        permit.endQuietly(outcome);
    }
}

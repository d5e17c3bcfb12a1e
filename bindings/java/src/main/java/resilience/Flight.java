package resilience;

import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import resilience.Policy.Facts;

/**
 * An admitted attempt that its caller may have to leave behind: work on another thread, or a stage.
 * The work's end, the deadline and a cancellation race to decide it. Whichever wins, the permit is
 * held for as long as the work runs.
 */
final class Flight<T> {
    private static final long SHORTEST_NAP_NS = 1_000_000;

    /** It is completed once, and never exceptionally. */
    final CompletableFuture<Step<T>> ending = new CompletableFuture<>();

    private final Policy<T> policy;
    private final Permit permit;
    private final int number;
    private final long deadlineNs;
    private final Throwable last;
    /** Whether a waiting caller watches the time, so that no timer is needed. */
    private boolean isAwaited;
    private int outcomeSoFar = Native.SUCCESS;

    // The monitor guards these, and reports to the engine. No user's code runs under it.
    private boolean isDecided;
    /** Null until the work begins. */
    private Attempt attempt;
    private Thread runner;
    private boolean hasInterrupted;

    /** Takes over a permit. {@code last} is the error of the attempt before, or null. */
    Flight(Policy<T> policy, Permit permit, int number, long deadlineNs, Throwable last) {
        this.policy = policy;
        this.permit = permit;
        this.number = number;
        this.deadlineNs = deadlineNs;
        this.last = last;
    }

    /** Follows work that goes on after its caller has had the result. */
    static void outlive(Policy<?> policy, Permit permit, Attempt attempt, long deadlineNs,
            CompletionStage<?> rest) {
        outlive(policy, permit, attempt, deadlineNs, rest, Native.SUCCESS);
    }

    /** The same, for a result that had this outcome. A bad one stands, however the rest ends. */
    static void outlive(Policy<?> policy, Permit permit, Attempt attempt, long deadlineNs,
            CompletionStage<?> rest, int outcome) {
        Flight<Object> flight =
                new Flight<>(policy.withoutCaller(), permit, attempt.number(), deadlineNs, null);
        attempt.rest = null;
        flight.attempt = attempt;
        flight.outcomeSoFar = outcome;
        flight.follow(rest.thenApply(value -> null));
        flight.setAlarm(attempt.deadlineNs());
    }

    /** Runs blocking work on another thread, and waits for its result or the deadline. */
    Step<T> runAndWait(Work<? extends T> work, long answer) throws InterruptedException {
        Pool pool = policy.guard.pool();
        long startNs = System.nanoTime();
        isAwaited = true;
        runBlocking(work, pool.executor(answer));
        pool.spinFor(ending, startNs);
        while (true) {
            try {
                Step<T> step = ending.get(policy.time.napNs(dueNs()), TimeUnit.NANOSECONDS);
                pool.noteEnd(startNs);
                return step;
            } catch (TimeoutException notYet) {
                expireIfDue();
            } catch (InterruptedException interrupted) {
                giveUp(Native.END_CANCELLED);
                throw interrupted;
            } catch (ExecutionException impossible) {
                throw new AssertionError(impossible);
            }
        }
    }

    /** Runs blocking work on this thread, which is interrupted at the deadline. */
    Step<T> runHere(Work<? extends T> work) {
        follow(start(asStage(work), Thread.currentThread()));
        return ending.join();
    }

    void runBlocking(Work<? extends T> work, Executor executor) {
        runStage(asStage(work), executor);
    }

    private Work<CompletionStage<T>> asStage(Work<? extends T> work) {
        return begun -> CompletableFuture.completedFuture(work.run(begun));
    }

    /** Starts the work on an executor, whose thread may be interrupted while the work has it. */
    @SuppressWarnings("try")
    void runStage(Work<? extends CompletionStage<? extends T>> work, Executor executor) {
        ThreadContext context = ThreadContext.capture();
        setAlarm(deadlineNs);
        try {
            executor.execute(() -> {
                CompletionStage<? extends T> stage;
                try (Scope.Opened opened = context.open()) {
                    stage = start(work, Thread.currentThread());
                } catch (Throwable fromContext) {
                    stage = CompletableFuture.failedFuture(fromContext);
                }
                follow(stage);
            });
        } catch (RejectedExecutionException | OutOfMemoryError noThread) {
            neverStart(RejectedException.forCapacity(policy.guard.resource()));
        }
    }

    /** Starts the work on this thread. */
    void runStage(Work<? extends CompletionStage<? extends T>> work) {
        follow(start(work, null));
    }

    /** The stage of the work, or null if the flight was decided before it could begin. */
    private CompletionStage<? extends T> start(Work<? extends CompletionStage<? extends T>> work,
            Thread borrowed) {
        Attempt begun = begin(borrowed);
        if (begun == null) {
            return null;
        }
        setAlarm(begun.deadlineNs());
        try {
            CompletionStage<? extends T> stage = work.run(begun);
            // The JDK's HTTP client is known to stop a request whose future is cancelled.
            if ("java.net.http".equals(stage.getClass().getModule().getName())) {
                begun.cancelling((Future<?>) stage);
            }
            return stage;
        } catch (Throwable thrown) {
            if (thrown instanceof InterruptedException && borrowed == null) {
                Thread.currentThread().interrupt();
            }
            return CompletableFuture.failedFuture(thrown);
        } finally {
            returnThread();
        }
    }

    private Attempt begin(Thread borrowed) {
        if (policy.time.remainingNs(deadlineNs) == 0) {
            expireIfDue();
        }
        synchronized (this) {
            if (!isDecided) {
                if (borrowed != null) {
                    permit.startWork();
                }
                attempt = new Attempt(policy.time, number, permit, deadlineNs);
                runner = borrowed;
            }
            return attempt;
        }
    }

    private synchronized void returnThread() {
        runner = null;
        if (hasInterrupted) {
            // An interrupt that was meant for this work must not reach the next.
            Thread.interrupted();
        }
    }

    private void follow(CompletionStage<? extends T> stage) {
        if (stage != null) {
            stage.whenComplete((value, error) -> finish(value,
                    error instanceof CompletionException && error.getCause() != null
                            ? error.getCause()
                            : error));
        }
    }

    private void setAlarm(long timeNs) {
        if (!isAwaited) {
            policy.time.alarm(timeNs, ending, this::expireIfDue);
        }
    }

    /** When to look at the time next. The rule's timeout starts only with the work. */
    private synchronized long dueNs() {
        if (isDecided) {
            return Nanos.NEVER;
        }
        return attempt != null
                ? attempt.deadlineNs()
                : Math.min(deadlineNs, policy.time.deadlineIn(permit.timeoutNs()));
    }

    private void expireIfDue() {
        Attempt running;
        synchronized (this) {
            running = attempt;
        }
        if (policy.time.remainingNs(running == null ? deadlineNs : running.deadlineNs()) != 0) {
            if (running != null) {
                // Its stopwatch has moved the timeout.
                setAlarm(Math.max(running.deadlineNs(), policy.time.deadlineIn(SHORTEST_NAP_NS)));
            }
            return;
        }
        TimedOutException cause = new TimedOutException(policy.guard.resource());
        if (running != null) {
            // A timeout that comes with the caller's deadline is still the rule's.
            boolean isRules = running.timeoutAtNs() <= deadlineNs;
            abandon(policy.stopped(
                    cause, isRules ? Native.END_TIMED_OUT : Native.END_DEADLINE, running));
        } else if (!neverStart(cause)) {
            expireIfDue();
        }
    }

    /** The caller no longer wants the result. */
    void giveUp(int why) {
        if (!ending.isDone()) {
            abandon(new Facts(new CancellationException(), why, 0));
        }
    }

    /** False if the work has begun after all. */
    private boolean neverStart(GuardException cause) {
        synchronized (this) {
            if (isDecided || attempt != null) {
                return isDecided;
            }
            isDecided = true;
        }
        ending.complete(policy.notStarted(permit, cause, last, number));
        return true;
    }

    private void abandon(Facts facts) {
        Attempt running;
        long next;
        synchronized (this) {
            if (isDecided) {
                return;
            }
            isDecided = true;
            running = attempt;
            int bits =
                    running == null ? Native.END_NOT_STARTED : facts.bits() | Native.STILL_RUNNING;
            next = permit.endAttempt(
                    new Facts(facts.error(), bits, 0), number, policy.remainingNs(deadlineNs));
            if (running != null) {
                running.isCancelled = true;
            }
            if (runner != null) {
                hasInterrupted = true;
                runner.interrupt();
            }
        }
        policy.guard.notice(next);
        if (running != null) {
            running.cancellation().complete(null);
        }
        ending.complete(new Step<>(null, facts.error(), next));
    }

    private void finish(T value, Throwable error) {
        boolean isWanted;
        Attempt ended;
        synchronized (this) {
            isWanted = !isDecided;
            isDecided = true;
            ended = attempt;
        }
        if (outcomeSoFar != Native.SUCCESS) {
            permit.endQuietly(outcomeSoFar);
            ending.complete(Step.of(null));
            return;
        }
        if (!isWanted) {
            permit.endQuietly(Native.NEUTRAL);
            return;
        }
        try {
            if (error != null) {
                throw error;
            }
            policy.judge(value);
        } catch (Throwable thrown) {
            ending.complete(policy.failed(permit, thrown, ended, number, deadlineNs));
            return;
        }
        CompletionStage<?> rest = BlockingCall.restOf(value, ended);
        if (rest == null) {
            permit.endQuietly(Native.SUCCESS);
        } else {
            outlive(policy, permit, ended, deadlineNs, rest);
        }
        ending.complete(Step.of(value));
    }
}

package resilience;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/** A protected call whose caller waits. It sleeps, runs and throws as the engine says. */
final class BlockingCall {
    private static final String REMEDY = "Give the client a timeout, such as attempt.remaining(),"
            + " or run the work in a pool with command() or @Guarded(pooled = true)";

    private BlockingCall() {}

    @SuppressWarnings("try")
    static <T> T run(Policy<T> policy, Work<? extends T> work, boolean isCommand) throws Exception {
        if (policy.call.priority == null) {
            return repeat(policy, work, isCommand);
        }
        try (Scope.Opened opened = policy.scope().open()) {
            return repeat(policy, work, isCommand);
        }
    }

    private static <T> T repeat(Policy<T> policy, Work<? extends T> work, boolean isCommand)
            throws Exception {
        long deadlineNs = policy.time.deadlineIn(policy.withinNs);
        Throwable last = null;
        for (int number = 1; ; number++) {
            Step<T> step = attempt(policy, work, isCommand, number, deadlineNs, last);
            if (step.error() == null) {
                return step.value();
            }
            if (!step.isRetry()) {
                return policy.conclude(step);
            }
            last = step.error();
            policy.time.sleep(step.pauseNs());
        }
    }

    private static <T> Step<T> attempt(Policy<T> policy, Work<? extends T> work, boolean isCommand,
            int number, long deadlineNs, Throwable last) throws InterruptedException {
        Guard guard = policy.guard;
        long remainingNs = policy.time.remainingNs(deadlineNs);
        if (remainingNs == 0) {
            return policy.tooLate(last, number);
        }
        long answer = guard.beginWaiting(policy.call, remainingNs);
        if (answer >= Native.QUICK_REFUSED) {
            return policy.notStarted(null, guard.explain(policy.call, answer), last, number);
        }
        Permit permit = new Permit(guard, policy.call, answer);
        permit.awaitTurn();
        if (isCommand || (answer & Native.QUICK_POOL) != 0) {
            return new Flight<>(policy, permit, number, deadlineNs, last).runAndWait(work, answer);
        }
        if (policy.interrupts && Math.min(permit.timeoutNs(), deadlineNs) != Nanos.NEVER) {
            return new Flight<>(policy, permit, number, deadlineNs, last).runHere(work);
        }
        return runHere(policy, work, permit, number, deadlineNs);
    }

    private static <T> Step<T> runHere(Policy<T> policy, Work<? extends T> work, Permit permit,
            int number, long deadlineNs) {
        Attempt attempt = new Attempt(policy.time, number, permit, deadlineNs);
        T result;
        try {
            result = policy.judge(work.run(attempt));
        } catch (Throwable thrown) {
            return policy.failed(permit, thrown, attempt, number, deadlineNs);
        } finally {
            if (!attempt.isHeeded) {
                permit.warnOfIdleTimeout(REMEDY);
            }
        }
        CompletionStage<?> rest = restOf(result, attempt);
        if (rest == null) {
            permit.succeedUnshared();
        } else {
            Flight.outlive(policy, permit, attempt, deadlineNs, rest);
        }
        return Step.of(result);
    }

    /** What still runs of work that has returned, or null. A future is no success until it is. */
    static CompletionStage<?> restOf(Object result, Attempt attempt) {
        return attempt.rest == null && result instanceof CompletableFuture<?> future
                ? future
                : attempt.rest;
    }
}

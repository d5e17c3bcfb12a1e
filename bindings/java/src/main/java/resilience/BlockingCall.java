package resilience;

import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/** A protected call whose caller waits. It sleeps, runs and throws as the engine says. */
final class BlockingCall {
    private static final String REMEDY = "Give the client a timeout, such as attempt.remaining(),"
            + " or run the work in a pool with command() or @Guarded(pooled = true)";
    /** The flags of an answer that asks for more than running the work here and now. */
    private static final long SPECIAL =
            Native.QUICK_REFUSED | Native.QUICK_WAIT | Native.QUICK_TIMEOUT | Native.QUICK_POOL;

    private BlockingCall() {}

    @SuppressWarnings("try")
    static <T> T run(Policy<T> policy, Work<? extends T> work, boolean isCommand) throws Exception {
        long deadlineNs = policy.time.deadlineIn(policy.withinNs);
        try (Scope.Opened opened = policy.call.priority == null ? null : policy.scope().open()) {
            Step<T> first = attempt(policy, work, isCommand, 1, deadlineNs, null);
            return follow(policy, work, isCommand, deadlineNs, first);
        }
    }

    /** For work that takes no attempt. A call that succeeds at once then allocates nothing. */
    static <T> T run(Policy<T> policy, Callable<? extends T> work) throws Exception {
        if (policy.call.priority != null || policy.withinNs != Nanos.NEVER) {
            return run(policy, attempt -> work.call(), false);
        }
        Guard guard = policy.guard;
        long answer = guard.beginWaiting(policy.call, Nanos.NEVER);
        if ((answer & SPECIAL) != 0) {
            Work<T> whole = attempt -> work.call();
            return follow(policy, whole, false, Nanos.NEVER,
                    answered(policy, whole, false, 1, Nanos.NEVER, null, answer));
        }
        T result;
        try {
            result = policy.judge(work.call());
        } catch (Throwable thrown) {
            Permit permit = new Permit(guard, policy.call, answer);
            return follow(policy, attempt -> work.call(), false, Nanos.NEVER, policy.failed(permit,
                    thrown, new Attempt(policy.time, 1, permit, Nanos.NEVER), 1, Nanos.NEVER));
        }
        if (result instanceof CompletableFuture<?> rest) {
            Permit permit = new Permit(guard, policy.call, answer);
            Flight.outlive(policy, permit, new Attempt(policy.time, 1, permit, Nanos.NEVER),
                    Nanos.NEVER, rest);
        } else {
            int permit = (int) (answer & Native.QUICK_PERMIT);
            guard.notice(Math.max(0, Native.exit(guard.handle, permit, Native.SUCCESS)));
        }
        return result;
    }

    /** Carries on from the first attempt. */
    private static <T> T follow(Policy<T> policy, Work<? extends T> work, boolean isCommand,
            long deadlineNs, Step<T> first) throws Exception {
        Step<T> step = first;
        for (int number = 2; step.error() != null && step.isRetry(); number++) {
            policy.time.sleep(step.pauseNs());
            step = attempt(policy, work, isCommand, number, deadlineNs, step.error());
        }
        return step.error() == null ? step.value() : policy.conclude(step);
    }

    private static <T> Step<T> attempt(Policy<T> policy, Work<? extends T> work, boolean isCommand,
            int number, long deadlineNs, Throwable last) throws InterruptedException {
        long remainingNs = policy.time.remainingNs(deadlineNs);
        if (remainingNs == 0) {
            return policy.tooLate(last, number);
        }
        long answer = policy.guard.beginWaiting(policy.call, remainingNs);
        return answered(policy, work, isCommand, number, deadlineNs, last, answer);
    }

    private static <T> Step<T> answered(Policy<T> policy, Work<? extends T> work, boolean isCommand,
            int number, long deadlineNs, Throwable last, long answer) throws InterruptedException {
        Guard guard = policy.guard;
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

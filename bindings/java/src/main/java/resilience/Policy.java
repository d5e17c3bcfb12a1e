package resilience;

import java.nio.channels.ClosedByInterruptException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import java.util.function.Predicate;

/**
 * The settings of a {@link Protection}. It turns what happened to an attempt into facts, from which
 * the engine decides. It is changed only before the Protection that holds it is made.
 */
final class Policy<T> {
    /**
     * Clients take whole milliseconds, so one that is given the deadline stops just short of it.
     */
    private static final long CLIENT_ROUNDING_NS = 1_000_000;

    /** A fallback, and the causes that it is for. */
    record Recovery<E extends Exception, T>(Class<E> type,
            Fallback<? super E, ? extends T> fallback) {
        T recover(Exception cause) throws Exception {
            return fallback.recover(
                    type.cast(type.isInstance(cause) ? cause : Wrappers.unwrap(cause)));
        }
    }

    /** What the engine is told of an attempt that gave no value, and the error that it gave. */
    record Facts(Throwable error, int bits, long retryAfterNs) {}

    final Guard guard;
    final Time time;
    Call call = Call.DEFAULT;
    long withinNs = Nanos.NEVER;
    boolean interrupts;
    Predicate<Exception> isSafeToRetry = error -> false;
    Predicate<Exception> isIgnored = error -> false;
    Predicate<? super T> isBadResult;
    Function<? super Exception, Duration> retryAfter = error -> null;
    Function<Object, Http.Reply> readReply;
    List<Recovery<?, T>> recoveries = List.of();

    Policy(Guard guard) {
        this.guard = guard;
        time = guard.engine.time;
    }

    Policy<T> copy() {
        Policy<T> copy = new Policy<>(guard);
        copy.call = call;
        copy.withinNs = withinNs;
        copy.interrupts = interrupts;
        copy.isSafeToRetry = isSafeToRetry;
        copy.isIgnored = isIgnored;
        copy.isBadResult = isBadResult;
        copy.retryAfter = retryAfter;
        copy.readReply = readReply;
        copy.recoveries = recoveries;
        return copy;
    }

    /** For work that goes on after its caller has had the result. */
    Policy<Object> withoutCaller() {
        Policy<Object> bare = new Policy<>(guard);
        bare.isIgnored = isIgnored;
        return bare;
    }

    /** The scope of the work: the caller's, with the call's priority if it has one. */
    Scope scope() {
        Scope scope = Scope.current();
        return call.priority == null ? scope : scope.withPriority(call.priority);
    }

    /** Passes on a result, unless it counts as a failure. */
    T judge(T result) {
        Http.Reply reply = readReply == null || result == null ? null : readReply.apply(result);
        if (reply != null && reply.outcome() != Native.SUCCESS
                || isBadResult != null && isBadResult.test(result)) {
            throw new BadResultException(guard.resource(), result);
        }
        return result;
    }

    /** Ends an attempt whose work has thrown. */
    Step<T> failed(Permit permit, Throwable thrown, Attempt attempt, int number, long deadlineNs) {
        Facts facts = raised(thrown, attempt);
        if (attempt.rest != null && thrown instanceof BadResultException bad && isOwn(bad)) {
            return failedSoFar(permit, facts, attempt, deadlineNs);
        }
        long next = permit.endAttempt(facts, number, remainingNs(deadlineNs));
        guard.notice(next);
        return new Step<>(null, facts.error, next);
    }

    /** For a bad result whose work goes on. A throttle and a retry need not wait for its end. */
    private Step<T> failedSoFar(Permit permit, Facts facts, Attempt attempt, long deadlineNs) {
        long next = permit.endAttempt(
                new Facts(facts.error, facts.bits | Native.STILL_RUNNING, facts.retryAfterNs),
                attempt.number(), remainingNs(deadlineNs));
        guard.notice(next);
        Flight.outlive(this, permit, attempt, deadlineNs, attempt.rest,
                (int) (next & Native.QUICK_OUTCOME));
        Step<T> step = new Step<>(null, facts.error, next);
        if (step.isRetry()) {
            // Nobody will get this result, and the retry may need its seat.
            attempt.isCancelled = true;
            attempt.cancellation().complete(null);
        }
        return step;
    }

    private Facts raised(Throwable thrown, Attempt attempt) {
        if (!(thrown instanceof Exception error)) {
            return new Facts(thrown, Native.END_RAISED, 0);
        }
        if (error instanceof InterruptedException || error instanceof CancellationException
                || error instanceof ClosedByInterruptException) {
            return new Facts(error, Native.END_CANCELLED, 0);
        }
        try {
            Http.Reply reply = readReply == null ? null : Wrappers.read(this::replyOf, error);
            Duration pause = Wrappers.read(retryAfter, error);
            long pauseNs = pause != null ? Nanos.atLeastZero(pause)
                    : reply == null ? 0 : reply.retryAfterNs();
            int pushBack = reply != null && reply.isOverload() ? Native.PUSHED_BACK : 0;
            return new Facts(error, ending(error, reply) | pushBack | remedies(error, attempt),
                    pauseNs);
        } catch (Throwable fromHook) {
            return new Facts(fromHook, Native.END_RAISED, 0);
        }
    }

    private Http.Reply replyOf(Exception error) {
        Object source = error instanceof BadResultException bad ? bad.result() : error;
        return source == null ? null : readReply.apply(source);
    }

    private int ending(Exception error, Http.Reply reply) {
        // Ignoring RuntimeException must not switch off the test of results.
        boolean isBadResult = error instanceof BadResultException bad && isOwn(bad);
        int outcome = reply == null ? Native.FAILURE : reply.outcome();
        if (!isBadResult && (outcome == Native.SUCCESS || Wrappers.test(isIgnored, error))) {
            return Native.END_IGNORED;
        }
        if (outcome == Native.NEUTRAL) {
            return Native.END_DECLINED;
        }
        RejectedException refusal = RejectedException.in(error).orElse(null);
        if (refusal != null) {
            refusal.recall();
            return Native.END_INNER_REFUSAL;
        }
        return TimedOutException.isUnstartedIn(error)
                ? Native.END_INNER_DEADLINE
                : Native.END_RAISED;
    }

    /** Describes an ending of the guard's own: a refusal, a timeout or the deadline. */
    Facts stopped(GuardException cause, int ending, Attempt attempt) {
        try {
            return new Facts(cause, ending | remedies(cause, attempt), 0);
        } catch (Throwable fromHook) {
            return new Facts(fromHook, ending, 0);
        }
    }

    private int remedies(Exception error, Attempt attempt) {
        boolean isSafe = attempt != null && !attempt.isFinal && Wrappers.test(isSafeToRetry, error);
        return (isSafe ? Native.SAFE_TO_RETRY : 0)
                | (recoveryFor(error) == null ? 0 : Native.HAS_FALLBACK);
    }

    /** The time to the caller's deadline, for the report of an attempt that has ended. */
    long remainingNs(long deadlineNs) {
        long remainingNs = time.remainingNs(deadlineNs);
        return remainingNs < CLIENT_ROUNDING_NS && time == Time.REAL ? 0 : remainingNs;
    }

    /** Ends a call whose deadline passed before an attempt could ask to be admitted. */
    Step<T> tooLate(Throwable last, int number) {
        if (last == null) {
            guard.engine.checkOpen();
        }
        return notStarted(null, new TimedOutException(guard.resource()), last, number);
    }

    /** Ends an attempt whose work never began. {@code last} is the error of the one before. */
    Step<T> notStarted(Permit permit, GuardException cause, Throwable last, int number) {
        cause.follow(last);
        if (cause instanceof TimedOutException late) {
            late.markUnstarted();
        }
        Facts facts = stopped(cause, Native.END_NOT_STARTED, null);
        long next = permit == null
                ? guard.endAttempt(Permit.NONE, facts, number, Nanos.NEVER)
                : permit.endAttempt(facts, number, Nanos.NEVER);
        guard.notice(next);
        return new Step<>(null, facts.error, next);
    }

    /** Ends a call that gave no value, and is not to be retried. */
    @SuppressWarnings("unchecked") // Only judge() makes this guard's bad results, from a T.
    T conclude(Step<T> step) throws Exception {
        if (step.error() instanceof Error error) {
            throw error;
        }
        if (!(step.error() instanceof Exception cause)) {
            throw new ExecutionException(step.error());
        }
        if (step.isFallback()) {
            return recoveryFor(cause).recover(cause);
        }
        if (cause instanceof BadResultException bad && isOwn(bad)) {
            return (T) bad.result();
        }
        throw cause;
    }

    private Recovery<?, T> recoveryFor(Exception cause) {
        for (Recovery<?, T> recovery : recoveries) {
            if (Wrappers.test(recovery.type::isInstance, cause)) {
                return recovery;
            }
        }
        return null;
    }

    private boolean isOwn(GuardException error) {
        return error.resource().equals(guard.resource());
    }
}

package resilience;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.function.Function;
import java.util.function.Predicate;

/**
 * The settings of a {@link Protection}, and what they mean at each step of a call, whether it
 * blocks or not. It is changed only before the Protection that holds it is made.
 */
final class Policy<T> {
    /** A fallback, and the causes that it is for. */
    record Recovery<E extends Exception, T>(Class<E> type,
            Fallback<? super E, ? extends T> fallback) {
        T recover(Exception cause) throws Exception {
            return fallback.recover(type.cast(cause));
        }
    }

    final Guard guard;
    final Time time;
    Call call = Call.DEFAULT;
    long withinNs = Nanos.NEVER;
    Predicate<Exception> isSafeToRetry = error -> false;
    Predicate<Exception> isIgnored = error -> false;
    Predicate<? super T> isBadResult;
    Function<? super Exception, Duration> retryAfter = error -> null;
    List<Recovery<?, T>> recoveries = List.of();

    Policy(Guard guard) {
        this.guard = guard;
        time = guard.engine.time;
    }

    Policy<T> copy() {
        Policy<T> copy = new Policy<>(guard);
        copy.call = call;
        copy.withinNs = withinNs;
        copy.isSafeToRetry = isSafeToRetry;
        copy.isIgnored = isIgnored;
        copy.isBadResult = isBadResult;
        copy.retryAfter = retryAfter;
        copy.recoveries = recoveries;
        return copy;
    }

    /** Asks for an attempt whose turn comes before the caller's deadline. See {@link Guard#ask}. */
    long ask(Scope scope, long deadlineNs) {
        long remainingNs = time.remainingNs(deadlineNs);
        if (remainingNs == 0) {
            throw new TimedOutException(guard.resource());
        }
        long maxWaitNs = remainingNs == Nanos.NEVER ? remainingNs : remainingNs - 1;
        return guard.ask(call, scope, Math.min(call.maxWaitNs, maxWaitNs));
    }

    Attempt attempt(Permit permit, int number, long deadlineNs) {
        return new Attempt(time, number, Math.min(permit.timeoutAtNs(), deadlineNs));
    }

    /** Passes on a result, unless it counts as a failure. */
    T judge(T result) {
        if (isBadResult != null && isBadResult.test(result)) {
            throw new BadResultException(guard.resource(), result);
        }
        return result;
    }

    int outcomeOf(Throwable error) {
        return error instanceof Exception exception && isNeutral(exception)
                ? Native.NEUTRAL
                : Native.FAILURE;
    }

    /** The pause before another attempt, or a negative number if there is to be none. */
    long pauseAfter(Exception cause, int attempts, long deadlineNs) {
        if (cause instanceof RejectedException || isNeutral(cause) || !isSafeToRetry.test(cause)) {
            return -1;
        }
        return guard.pauseNs(attempts, retryAfter.apply(cause), time.remainingNs(deadlineNs));
    }

    /** Ends a call whose last attempt gave no value. */
    @SuppressWarnings("unchecked") // Only judge() makes this guard's bad results, from a T.
    T recover(Exception cause) throws Exception {
        if (!isNeutral(cause)) {
            for (Recovery<?, T> recovery : recoveries) {
                if (recovery.type.isInstance(cause)) {
                    guard.countFallback();
                    return recovery.recover(cause);
                }
            }
        }
        if (cause instanceof BadResultException bad && isOwn(bad)) {
            return (T) bad.result();
        }
        throw cause;
    }

    /** Such an error says nothing of the dependency, and goes straight to the caller. */
    private boolean isNeutral(Exception error) {
        return error instanceof InterruptedException || error instanceof CancellationException
                || !isOwn(error) && isIgnored.test(error);
    }

    /** Ignoring RuntimeException must not switch off the fallback for a refusal. */
    private boolean isOwn(Exception error) {
        return error instanceof GuardException own && own.resource().equals(guard.resource());
    }
}

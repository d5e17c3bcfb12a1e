package resilience;

import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;

/**
 * How to make a call that gives a T: fallback ( retry ( admission ( timeout ( the work ) ) ) ).
 * It comes from {@link Guard#protect()} and is immutable: each setting gives a copy.
 *
 * <p>An interrupt or a cancellation is a caller that gave up, and an Error is a failure. Neither is
 * retried or given to a fallback.
 */
public final class Protection<T> {
    private final Policy<T> policy;

    Protection(Policy<T> policy) {
        this.policy = policy;
    }

    /** Gives every attempt an origin, an entrance, keys or a cost. */
    public Protection<T> with(Call call) {
        return change(copy -> copy.call = requireNonNull(call, "call"));
    }

    /**
     * The caller's deadline, counted from the start of each call. No wait, attempt or pause is
     * begun that would end after it.
     */
    public Protection<T> within(Duration time) {
        return change(copy -> copy.withinNs = Nanos.atLeastZero(time));
    }

    /**
     * Names errors after which the work is safe to repeat. No others are retried, whatever the
     * rules say, and a refusal never is. {@link TimedOutException} repeats work that may still run.
     */
    public Protection<T> retryOn(Class<? extends Exception> type) {
        return retryIf(type::isInstance);
    }

    /** Like {@link #retryOn}, by a test. */
    public Protection<T> retryIf(Predicate<? super Exception> isSafe) {
        return change(copy -> copy.isSafeToRetry = policy.isSafeToRetry.or(isSafe));
    }

    /** Reads a server's Retry-After from an error, or gives null. The pause is at least that. */
    public Protection<T> retryAfter(Function<? super Exception, Duration> read) {
        return change(copy -> copy.retryAfter = requireNonNull(read, "read"));
    }

    /**
     * Names errors that say nothing of the dependency, such as "not found". They count as neutral
     * and go straight to the caller, with no retry and no fallback.
     */
    public Protection<T> ignore(Class<? extends Exception> type) {
        return ignoreIf(type::isInstance);
    }

    /** Like {@link #ignore}, by a test. */
    public Protection<T> ignoreIf(Predicate<? super Exception> isIgnored) {
        return change(copy -> copy.isIgnored = policy.isIgnored.or(isIgnored));
    }

    /** Counts some results as failures. See {@link BadResultException}. */
    public Protection<T> failWhen(Predicate<? super T> isBad) {
        return change(copy -> copy.isBadResult = requireNonNull(isBad, "isBad"));
    }

    /**
     * Reads an HTTP response from a result or an error, or gives null. Its status then decides: 5xx
     * is a failure, 408 and 429 are neutral, and an error for another status is ignored. Its
     * Retry-After reaches retries and throttles.
     */
    public Protection<T> readHttp(Function<Object, Http.Reply> read) {
        return change(copy -> copy.readReply = requireNonNull(read, "read"));
    }

    /**
     * Interrupts work on the caller's own thread at the timeout or the deadline. Once the work has
     * stopped, the interrupt is cleared and the call ends as timed out, whatever the work gave.
     */
    public Protection<T> interrupting() {
        return change(copy -> copy.interrupts = true);
    }

    /** What to do after a refusal, a timeout or a failure. */
    public Protection<T> fallback(Fallback<Exception, ? extends T> fallback) {
        return fallback(Exception.class, fallback);
    }

    /** A fallback for one type of cause. Of several, the first that fits is run. */
    public <E extends Exception> Protection<T> fallback(
            Class<E> type, Fallback<? super E, ? extends T> fallback) {
        List<Policy.Recovery<?, T>> recoveries = new ArrayList<>(policy.recoveries);
        recoveries.add(new Policy.Recovery<E, T>(
                requireNonNull(type, "type"), requireNonNull(fallback, "fallback")));
        return change(copy -> copy.recoveries = recoveries);
    }

    /**
     * Runs the work on this thread, where an overrun counts as a timeout and its result is still
     * returned. If a bulkhead has {@code isolation = "thread"}, it runs as a {@link Command}.
     *
     * @throws Exception with no fallback: the work's own, or a {@link GuardException}
     */
    public T call(Callable<? extends T> work) throws Exception {
        return BlockingCall.run(policy, requireNonNull(work, "work"));
    }

    /** Like {@link #call(Callable)}, and tells the work its deadline. */
    public T call(Work<? extends T> work) throws Exception {
        return BlockingCall.run(policy, requireNonNull(work, "work"), false);
    }

    /**
     * Like {@link #call(Callable)}, with no checked exceptions. An interrupt gives a
     * CancellationException and stays set; a fallback's checked error, a CompletionException.
     */
    public T get(Supplier<? extends T> work) {
        requireNonNull(work, "work");
        try {
            return BlockingCall.run(policy, work::get);
        } catch (RuntimeException unchecked) {
            throw unchecked;
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw (CancellationException) new CancellationException().initCause(interrupted);
        } catch (Exception checked) {
            throw new CompletionException(checked);
        }
    }

    /**
     * Protects work that completes later, and never blocks. The future goes on to a retry or the
     * fallback at the deadline, and gives the call up if it is cancelled or completed from outside.
     * Either way the stage keeps its seat until it completes: see {@link Attempt#onCancel}.
     */
    public CompletableFuture<T> callAsync(Supplier<? extends CompletionStage<? extends T>> work) {
        requireNonNull(work, "work");
        return callAsync(attempt -> work.get());
    }

    /** Like {@link #callAsync(Supplier)}, and tells the work when to stop. */
    public CompletableFuture<T> callAsync(Work<? extends CompletionStage<? extends T>> work) {
        requireNonNull(work, "work");
        return AsyncCall.start(policy, (flight, answer) -> flight.runStage(work));
    }

    /**
     * Like {@link #callAsync(Work)}, and starts each attempt on an executor. Its timeout starts
     * when the executor runs it, and interrupts that thread if the work still has it.
     */
    public CompletableFuture<T> callAsync(Work<? extends CompletionStage<? extends T>> work,
            Executor executor) {
        requireNonNull(work, "work");
        requireNonNull(executor, "executor");
        return AsyncCall.start(policy, (flight, answer) -> flight.runStage(work, executor));
    }

    /** Work that always runs in a pool, so that a timeout frees its caller. */
    public Command<T> command(Callable<? extends T> work) {
        requireNonNull(work, "work");
        return command(attempt -> work.call());
    }

    /** Like {@link #command(Callable)}, and tells the work its deadline. */
    public Command<T> command(Work<? extends T> work) {
        return new Command<>(policy, requireNonNull(work, "work"));
    }

    /** A supplier that runs the work through {@link #get}. */
    public Supplier<T> decorateSupplier(Supplier<? extends T> work) {
        return () -> get(work);
    }

    /** A callable that runs the work through {@link #call(Callable)}. */
    public Callable<T> decorateCallable(Callable<? extends T> work) {
        return () -> call(work);
    }

    /** A supplier that runs the work through {@link #callAsync(Supplier)}. */
    public Supplier<CompletionStage<T>> decorateCompletionStage(
            Supplier<? extends CompletionStage<? extends T>> work) {
        return () -> callAsync(work);
    }

    private Protection<T> change(Consumer<Policy<T>> setting) {
        Policy<T> copy = policy.copy();
        setting.accept(copy);
        return new Protection<>(copy);
    }
}

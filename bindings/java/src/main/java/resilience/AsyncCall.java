package resilience;

import java.util.concurrent.CompletableFuture;

/** Like {@link BlockingCall}, with timers in place of a waiting thread. */
final class AsyncCall<T> {
    /** Starts the work of an attempt that was admitted with this answer. */
    interface Launch<T> {
        void start(Flight<T> flight, long answer);
    }

    private final CompletableFuture<T> result = new CompletableFuture<>();
    private final Policy<T> policy;
    private final Launch<T> launch;
    private final ThreadContext context;
    private final long deadlineNs;

    private AsyncCall(Policy<T> policy, Launch<T> launch) {
        this.policy = policy;
        this.launch = launch;
        context = ThreadContext.capture();
        deadlineNs = policy.time.deadlineIn(policy.withinNs);
    }

    /** Completing the future from outside, as by cancelling it, gives the call up. */
    @SuppressWarnings("try")
    static <T> CompletableFuture<T> start(Policy<T> policy, Launch<T> launch) {
        AsyncCall<T> call;
        try (Scope.Opened opened = policy.scope().open()) {
            call = new AsyncCall<>(policy, launch);
            call.attempt(1, null);
        } catch (RuntimeException error) {
            return CompletableFuture.failedFuture(error);
        }
        return call.result;
    }

    private void attempt(int number, Throwable last) {
        if (result.isDone()) {
            return;
        }
        Guard guard = policy.guard;
        long remainingNs = policy.time.remainingNs(deadlineNs);
        if (remainingNs == 0) {
            follow(policy.tooLate(last, number), number);
            return;
        }
        long answer = guard.begin(policy.call, remainingNs);
        if (!Guard.isQueue(answer)) {
            answered(answer, number, last);
            return;
        }
        SeatWaiter.join(guard, policy.call, remainingNs, result,
                seat -> resume(() -> answered(Native.check(seat), number, last)));
    }

    private void answered(long answer, int number, Throwable last) {
        if (answer >= Native.QUICK_REFUSED) {
            follow(policy.notStarted(null, policy.guard.explain(policy.call, answer), last, number),
                    number);
            return;
        }
        Permit permit = new Permit(policy.guard, policy.call, answer);
        Flight<T> flight = new Flight<>(policy, permit, number, deadlineNs, last);
        flight.ending.thenAccept(step -> {
            if (step.error() == null) {
                result.complete(step.value());
            } else {
                resume(() -> follow(step, number));
            }
        });
        // Whoever completes it from outside, as orTimeout does, has a deadline of their own.
        result.whenComplete((value, error) ->
                flight.giveUp(result.isCancelled() ? Native.END_CANCELLED : Native.END_DEADLINE));
        if (permit.waitNs() == 0) {
            launch.start(flight, answer);
        } else {
            policy.time.pause(permit.waitNs(), flight.ending,
                    () -> resume(() -> launch.start(flight, answer)));
        }
    }

    private void follow(Step<T> step, int number) {
        if (step.isRetry()) {
            policy.time.pause(step.pauseNs(), result,
                    () -> resume(() -> attempt(number + 1, step.error())));
        } else if (!result.isDone()) {
            try {
                result.complete(policy.conclude(step));
            } catch (Throwable thrown) {
                result.completeExceptionally(thrown);
            }
        }
    }

    /** Goes on with the call, on whichever thread has something to tell it. */
    @SuppressWarnings("try")
    private void resume(Runnable action) {
        try (Scope.Opened opened = context.open()) {
            action.run();
        } catch (Throwable thrown) {
            result.completeExceptionally(thrown);
        }
    }
}

package resilience;

import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Like {@link BlockingCall}, with timers in place of a waiting thread. */
final class AsyncCall<T> {
    private final CompletableFuture<T> result = new CompletableFuture<>();
    private final Policy<T> policy;
    private final Consumer<Flight<T>> launch;
    private final Scope scope = Scope.current();
    private final long deadlineNs;

    private AsyncCall(Policy<T> policy, Consumer<Flight<T>> launch) {
        this.policy = policy;
        this.launch = launch;
        deadlineNs = policy.time.deadlineIn(policy.withinNs);
    }

    /** Completing the future from outside, as by cancelling it, cancels the call. */
    static <T> CompletableFuture<T> start(Policy<T> policy, Consumer<Flight<T>> launch) {
        AsyncCall<T> call = new AsyncCall<>(policy, launch);
        call.attempt(1);
        return call.result;
    }

    private void attempt(int number) {
        if (result.isDone()) {
            return;
        }
        Flight<T> flight;
        try {
            long answer = policy.ask(scope, deadlineNs);
            if (answer >= Native.QUICK_REFUSED) {
                throw policy.guard.explain(answer);
            }
            flight = new Flight<>(policy, answer, scope, number, deadlineNs);
        } catch (RuntimeException cause) {
            failed(cause, number);
            return;
        }
        flight.ending.thenAccept(end -> {
            if (end.error() == null) {
                result.complete(end.value());
            } else {
                failed(end.error(), number);
            }
        });
        result.whenComplete((value, error) -> {
            if (!flight.ending.isDone()) {
                flight.cancel();
            }
        });
        if (flight.permit.waitNs() == 0) {
            fly(flight);
        } else {
            policy.time.pause(flight.permit.waitNs(), flight.ending, () -> fly(flight));
        }
    }

    private void fly(Flight<T> flight) {
        policy.time.alarm(flight.attempt.deadlineNs, flight.ending, flight::expire);
        launch.accept(flight);
    }

    @SuppressWarnings("try")
    private void failed(Throwable error, int attempts) {
        if (result.isDone() || !(error instanceof Exception cause)) {
            result.completeExceptionally(error);
            return;
        }
        try {
            T value;
            try (Scope.Opened opened = scope.open()) {
                long pauseNs = policy.pauseAfter(cause, attempts, deadlineNs);
                if (pauseNs >= 0) {
                    policy.time.pause(pauseNs, result, () -> attempt(attempts + 1));
                    return;
                }
                value = policy.recover(cause);
            }
            result.complete(value);
        } catch (Throwable thrown) {
            result.completeExceptionally(thrown);
        }
    }
}

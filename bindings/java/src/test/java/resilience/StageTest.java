package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class StageTest extends Rig {
    private final CompletableFuture<Object> stage = new CompletableFuture<>();

    @Test
    void aCancelIsNeutralAndLaterFailuresOpenTheBreaker() {
        Guard guard = guard(Rule.bulkhead("r", 1), Rule.breaker("r").with("consecutive_errors", 2));
        CompletableFuture<Object> call = guard.protect().callAsync(() -> stage);
        assertEquals(Reason.BULKHEAD, reasonOf(guard::enter));
        call.cancel(true);
        assertTrue(stage.isCancelled());
        assertEquals(List.of(1L, 0L), List.of(guard.stats().cancelled(), guard.stats().inFlight()));

        for (int failure = 0; failure < 2; failure++) {
            CompletableFuture<Object> failing = new CompletableFuture<>();
            call = guard.protect().callAsync(() -> failing);
            assertEquals(BreakerState.CLOSED, guard.stats().breaker());
            failing.completeExceptionally(new IOException());
            assertInstanceOf(IOException.class, causeOf(call));
        }
        assertEquals(BreakerState.OPEN, guard.stats().breaker());
    }

    @Test
    void aStageThatTimesOutKeepsItsSeatUntilItCompletes() {
        Guard guard = guard(Rule.bulkhead("r", 1), Rule.timeout("r", millis(100)));
        CompletableFuture<Object> call =
                guard.protect().fallback(cause -> cause).callAsync(() -> stage);
        clock.advance(millis(100));
        assertInstanceOf(TimedOutException.class, call.join());
        assertEquals(Reason.BULKHEAD, reasonOf(guard::enter));
        stage.complete("late");
        Stats stats = guard.stats();
        assertEquals(List.of(1L, 0L, 0L),
                List.of(stats.timedOut(), stats.succeeded(), stats.inFlight()));
    }

    @Test
    void aStageThatCannotBeCancelledKeepsItsSeatToo() {
        Guard guard = guard();
        guard.protect().callAsync(stage::minimalCompletionStage).cancel(true);
        assertEquals(1, guard.stats().inFlight());
        stage.completeExceptionally(new IOException());
        assertEquals(List.of(1L, 0L), List.of(guard.stats().cancelled(), guard.stats().inFlight()));
    }

    @Test
    void aCancelWhileWaitingForATurnOrARetryHoldsNothing() {
        Rules rules = Rules.of(Rule.limit("r", "1/h").with("max_wait", "2h"),
                Rule.retry("r", 2).with("backoff", "1h").with("jitter", false));
        try (Engine real = Engine.open(rules)) {
            Guard guard = real.guard("r");
            Protection<Object> protection = guard.protect().retryOn(IOException.class);
            CompletableFuture<Object> pausing =
                    protection.callAsync(() -> CompletableFuture.failedStage(new IOException()));
            CompletableFuture<Object> queuing = protection.callAsync(() -> stage);
            assertTrue(pausing.cancel(true) && queuing.cancel(true));
            assertFalse(stage.isDone());
            Stats stats = guard.stats();
            assertEquals(List.of(2L, 1L, 1L, 0L),
                    List.of(stats.admitted(), stats.failed(), stats.cancelled(), stats.inFlight()));
        }
    }

    @Test
    void aSupplierThatThrowsOrGivesNoStageIsAFailure() {
        Guard guard = guard();
        assertInstanceOf(NullPointerException.class,
                causeOf(guard.protect().callAsync(() -> null)));
        assertInstanceOf(IOException.class, causeOf(guard.protect().callAsync(attempt -> {
            throw new IOException();
        })));
        assertEquals(List.of(2L, 0L), List.of(guard.stats().failed(), guard.stats().inFlight()));
    }
}

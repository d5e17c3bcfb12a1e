package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A probe whose work calls the same breaker, which refuses it. */
class NestedProbeTest extends Rig {
    private Guard guard;

    @BeforeEach
    void openAndCoolDown() {
        guard = guard(Rule.breaker("r").with("consecutive_errors", 1).with("open_for", "1s"));
        guard.enter().fail();
        clock.advance(millis(2000));
    }

    private void assertIsNeutralAndLeaves(BreakerState state) {
        assertEquals(List.of(0L, 1L, 0L, 1L), outcomes(guard));
        assertEquals(state, guard.stats().breaker());
    }

    @Test
    void aCallNestedInItselfClosesTheBreaker() {
        Protection<Integer> call = guard.protect();
        assertEquals(Reason.BREAKER, reasonOf(() -> call.get(() -> call.get(() -> 7))));
        assertIsNeutralAndLeaves(BreakerState.CLOSED);
        assertEquals(7, call.get(() -> call.get(() -> 7)));
    }

    @Test
    void soDoesOneWhoseInnerCallIsOnAnotherThread() {
        Protection<Integer> call = guard.protect();
        assertThrows(Exception.class, () -> call.get(
                () -> CompletableFuture.supplyAsync(() -> call.get(() -> 7)).join()));
        assertIsNeutralAndLeaves(BreakerState.CLOSED);
    }

    @Test
    void soDoesAPermitThatIsEndedWithTheRefusal() {
        Permit probe = guard.enter();
        Exception error = new Exception(assertThrows(RejectedException.class, guard::enter));
        probe.end(error);
        assertIsNeutralAndLeaves(BreakerState.CLOSED);
        assertThrows(IllegalStateException.class, () -> probe.end(error));
    }

    @Test
    void soDoesAPermitThatTheRefusalCloses() {
        assertThrows(RejectedException.class, () -> {
            try (Permit probe = guard.enter()) {
                guard.enter();
                probe.succeed();
            }
        });
        assertIsNeutralAndLeaves(BreakerState.CLOSED);
    }

    @Test
    void anInnerCallThatHadNoTimeToBeginClosesNothing() {
        Permit probe = guard.enter();
        assertThrows(RejectedException.class, guard::enter);
        Fault.of(assertThrows(TimedOutException.class,
                () -> engine.guard("other").protect().within(millis(0)).get(() -> 1)), false)
                .end(probe);
        assertIsNeutralAndLeaves(BreakerState.HALF_OPEN);
    }
}

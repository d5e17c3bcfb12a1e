package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class QuotaTest extends Rig {
    private static final Call ANN = Call.key("ann");

    private static long remaining(Optional<Quota> quota) {
        return quota.orElseThrow().remaining();
    }

    @Test
    void theTrueCostTakesThePlaceOfTheEstimate() {
        Guard guard = guard(Rule.limit("r", "1000/min").with("per", "key"));
        Permit permit = guard.enter(ANN.withCost(50));
        Quota quota = permit.quota().orElseThrow();
        assertEquals(List.of(1000L, 950L, Duration.ofMinutes(1)),
                List.of(quota.limit(), quota.remaining(), quota.period()));
        permit.charge(700);
        assertEquals(300, remaining(guard.quota(ANN)));
        permit.charge(100);
        permit.succeed();
        assertEquals(900, remaining(permit.quota()));
        assertEquals(1000, remaining(guard.quota(Call.key("bob"))));
        assertThrows(IllegalStateException.class, () -> permit.charge(1));
    }

    @Test
    void aRefusalTellsOfItsLimitAndAResetForgetsTheDebt() throws Exception {
        Guard guard = guard(Rule.limit("r", "10/min").with("per", "key"));
        guard.protect().with(ANN).call(attempt -> {
            attempt.charge(25);
            return null;
        });
        assertEquals(0,
                remaining(assertThrows(RejectedException.class, () -> guard.enter(ANN)).quota()));
        assertTrue(guard.reset(ANN));
        assertEquals(10, remaining(guard.quota(ANN)));
    }

    @Test
    void anAttemptThatHasEndedCannotChargeALaterCall() throws Exception {
        Guard guard = guard(Rule.limit("r", "10/min"));
        Attempt ended = guard.<Attempt>protect().call(attempt -> attempt);
        Permit later = guard.enter();
        assertThrows(IllegalStateException.class, () -> ended.charge(5));
        assertEquals(8, remaining(later.quota()));
    }

    @Test
    void withNoLimitThereIsNothingToTellOrForget() {
        Guard guard = guard(Rule.bulkhead("r", 1));
        assertEquals(Optional.empty(), guard.enter().quota());
        assertFalse(guard.reset(ANN));
    }
}

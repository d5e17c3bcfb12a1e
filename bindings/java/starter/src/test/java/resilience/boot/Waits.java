package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import resilience.Guard;
import resilience.Stats;

final class Waits {
    private Waits() {}

    /** Waits for another thread. The bound is only there to end a test that has failed. */
    static void eventually(BooleanSupplier condition) {
        long start = System.nanoTime();
        while (!condition.getAsBoolean()) {
            assertTrue(System.nanoTime() - start < 60_000_000_000L, "it never happened");
            LockSupport.parkNanos(1_000_000);
        }
    }

    /** Successes, failures, timeouts and neutral calls, once none is in flight. */
    static List<Integer> outcomes(Guard guard) {
        eventually(() -> guard.stats().inFlight() == 0);
        Stats stats = guard.stats();
        return List.of((int) stats.succeeded(), (int) stats.failed(), (int) stats.timedOut(),
                (int) stats.cancelled());
    }
}

package resilience;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.function.Executable;

/** An engine on a manual clock, for each test. */
public abstract class Rig {
    protected final ManualClock clock = new ManualClock();
    protected final Engine engine = Engine.options().clock(clock).seed(1).open();

    protected Rig() {}

    @AfterEach
    void closeEngine() {
        engine.close();
    }

    /** Loads rules, and gives the guard of the resource "r". */
    protected Guard guard(Rule... rules) {
        engine.load(Rules.of(rules));
        return engine.guard("r");
    }

    protected static Duration millis(long count) {
        return Duration.ofMillis(count);
    }

    /** Waits for another thread. The bound is only there to end a test that has failed. */
    protected static void eventually(BooleanSupplier condition) {
        long start = System.nanoTime();
        while (!condition.getAsBoolean()) {
            assertTrue(System.nanoTime() - start < 60_000_000_000L, "it never happened");
            LockSupport.parkNanos(1_000_000);
        }
    }

    /** Successes, failures, timeouts and neutral calls, once none is in flight. */
    protected static List<Long> outcomes(Guard guard) {
        eventually(() -> guard.stats().inFlight() == 0);
        Stats stats = guard.stats();
        return List.of(stats.succeeded(), stats.failed(), stats.timedOut(), stats.cancelled());
    }

    protected static Reason reasonOf(Executable call) {
        return assertThrows(RejectedException.class, call).reason();
    }

    protected static Throwable causeOf(CompletableFuture<?> future) {
        return assertThrows(CompletionException.class, future::join).getCause();
    }
}

package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ForkJoinPool;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** How a permit counts when it is closed with no outcome, after an inner guard's refusal. */
@SuppressWarnings("try")
class ClosingTest extends Rig {
    /** Enough for the JVM to compile the blocks, whose frames then differ. */
    private static final long CALLS = 1000;

    private Guard outer;
    private Guard inner;

    private record Holder(Permit permit) implements AutoCloseable {
        @Override
        public void close() {
            permit.close();
        }
    }

    @BeforeEach
    void makeGuards() {
        outer = guard(Rule.limit("inner", "0/s"));
        inner = engine.guard("inner");
    }

    private void assertEnds(long failed, long neutral, Runnable block) {
        Stats before = outer.stats();
        for (int call = 0; call < CALLS; call++) {
            assertThrows(RuntimeException.class, block::run);
        }
        Stats after = outer.stats();
        assertEquals(List.of(failed * CALLS, neutral * CALLS),
                List.of(after.failed() - before.failed(), after.cancelled() - before.cancelled()));
    }

    @Test
    void aRefusalThatComesOutIsNeutral() {
        List<Runnable> ways = List.of(inner::enter, () -> inner.protect().get(() -> 1),
                () -> inner.protect().within(Duration.ZERO).get(() -> 1),
                () -> inner.acquireAsync(Call.DEFAULT).join(),
                () -> CompletableFuture.runAsync(inner::enter, ForkJoinPool.commonPool()).join());
        for (Runnable work : ways) {
            assertEnds(0, 2, () -> {
                try (Permit first = outer.enter(); Holder second = new Holder(outer.tryEnter())) {
                    work.run();
                }
            });
        }
        assertEnds(0, 1, () -> {
            Permit permit = outer.enter();
            try {
                inner.enter();
            } finally {
                engine.guard("clean-up").enter().succeed();
                permit.close();
            }
        });
    }

    @Test
    void aRefusalThatWasCaughtExcusesNoLaterError() {
        assertEnds(1, 0, () -> {
            RejectedException kept = null;
            List<RejectedException> all = new ArrayList<>();
            try (Permit permit = outer.enter()) {
                try {
                    inner.enter();
                } catch (RejectedException refusal) {
                    kept = refusal;
                }
                throw new IllegalStateException("the dependency failed");
            } finally {
                all.add(kept);
            }
        });
        assertEnds(1, 0, () -> {
            try (Permit permit = outer.enter()) {
                try {
                    inner.enter();
                } catch (RejectedException refusal) {
                    throw new IllegalStateException("the other way failed too");
                }
            }
        });
    }

    @Test
    void aBlockThatEndsWithNoOutcomeFailsAfterACaughtRefusal() {
        assertEnds(1, 0, () -> {
            try (Permit permit = outer.enter()) {
                try {
                    inner.enter();
                } catch (RejectedException refusal) {
                    assertEquals(Reason.LIMIT, refusal.reason());
                }
            }
            throw new IllegalStateException();
        });
    }

    @Test
    void aRefusalFromBeforeThePermitExcusesNothing() {
        assertEnds(1, 0, () -> {
            try {
                inner.enter();
            } catch (RejectedException refusal) {
                try (Permit permit = outer.enter()) {
                    assertThrows(RejectedException.class, inner::enter);
                }
                throw refusal;
            }
        });
    }

    @Test
    void anErrorThatIsReportedCountsByWhatItIs() {
        Permit failed = outer.enter();
        RejectedException refusal = assertThrows(RejectedException.class, inner::enter);
        failed.end(new IllegalStateException("the other way failed too"));
        outer.enter().end(new IllegalStateException(refusal));
        outer.enter().end(null);
        Stats stats = outer.stats();
        assertEquals(List.of(1L, 1L, 1L),
                List.of(stats.failed(), stats.cancelled(), stats.succeeded()));
    }
}

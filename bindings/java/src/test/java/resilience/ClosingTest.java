package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** How a permit counts when it is closed with no outcome, after an inner guard's refusal. */
@SuppressWarnings("try")
class ClosingTest extends Rig {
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
        assertThrows(RuntimeException.class, block::run);
        Stats after = outer.stats();
        assertEquals(List.of(failed, neutral),
                List.of(after.failed() - before.failed(), after.cancelled() - before.cancelled()));
    }

    @Test
    void aRefusalThatComesOutIsNeutral() {
        List<Runnable> ways = List.of(inner::enter, () -> inner.protect().get(() -> 1),
                () -> inner.acquireAsync(Call.DEFAULT).join(),
                () -> inner.protect().command(() -> 1).queue().join());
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
    void aRefusalThatWasNeverThrownOrCameBeforeThePermitExcusesNothing() {
        List<Runnable> ways = List.of(inner::allow, inner::tryEnter, () -> {},
                () -> inner.protect().fallback(cause -> 1).get(() -> 1),
                () -> engine.guard("other").protect().fallback(cause -> 1).get(inner::enter),
                () -> CompletableFuture.runAsync(inner::enter, task -> new Thread(task).start())
                        .exceptionally(refusal -> null).join());
        for (Runnable work : ways) {
            assertThrows(RejectedException.class, inner::enter);
            assertEnds(1, 0, () -> {
                try (Permit permit = outer.enter()) {
                    work.run();
                    throw new IllegalStateException("the dependency failed");
                }
            });
        }
    }

    @Test
    void aRefusalThatWasCaughtExcusesNoGuardedCallsLaterFailure() {
        Guard other = engine.guard("other");
        List<Runnable> ways = List.of(() -> other.enter().fail(), () -> other.enter().close(),
                () -> other.protect().get(() -> Integer.parseInt("down")));
        for (Runnable work : ways) {
            assertEnds(1, 0, () -> {
                try (Permit permit = outer.enter()) {
                    assertThrows(RejectedException.class, inner::enter);
                    work.run();
                    throw new IllegalStateException("the other way failed too");
                }
            });
        }
    }

    @Test
    void aReturnFromARefusalsCatchIsNeutral() {
        try (Permit permit = outer.enter()) {
            try {
                inner.enter();
            } catch (RejectedException refusal) {
                return;
            }
        } finally {
            assertEquals(List.of(0L, 1L),
                    List.of(outer.stats().failed(), outer.stats().cancelled()));
        }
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

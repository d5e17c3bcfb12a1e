package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** What every way of running a protected call has in common. */
@SuppressWarnings("try")
class ProtectionTest extends Rig {
    private static final Rule RETRY =
            Rule.retry("r", 3).with("backoff", "100ms").with("jitter", false);
    private static final Work<String> BROKEN = attempt -> {
        throw new IOException("attempt " + attempt.number());
    };

    enum Way {
        CALL, EXECUTE, QUEUE, STAGE;

        <T> T run(Protection<T> protection, Work<T> work) throws Exception {
            return switch (this) {
                case CALL -> protection.call(work);
                case EXECUTE -> protection.command(work).execute();
                case QUEUE -> await(protection.command(work).queue());
                case STAGE -> await(protection.callAsync(attempt -> {
                    try {
                        return CompletableFuture.completedFuture(work.run(attempt));
                    } catch (Exception error) {
                        // A dependent stage wraps its error, as most real ones do.
                        return CompletableFuture.<T>failedFuture(error).thenApply(value -> value);
                    }
                }));
            };
        }

        private static <T> T await(Future<T> future) throws Exception {
            try {
                return future.get();
            } catch (ExecutionException wrapper) {
                if (wrapper.getCause() instanceof Error error) {
                    throw error;
                }
                throw (Exception) wrapper.getCause();
            }
        }
    }

    @ParameterizedTest
    @EnumSource
    void onlyNamedErrorsAreRetried(Way way) throws Exception {
        Guard guard = guard(RETRY);
        Protection<String> plain = guard.protect();
        assertEquals("attempt 1",
                assertThrows(IOException.class, () -> way.run(plain, BROKEN)).getMessage());
        assertEquals("attempt 3",
                way.run(plain.retryOn(IOException.class).fallback(Exception::getMessage), BROKEN));
        assertEquals(millis(300), clock.now());
        Stats stats = guard.stats();
        assertEquals(List.of(4L, 2L, 1L, 0L),
                List.of(stats.failed(), stats.retries(), stats.fallbacks(), stats.inFlight()));
    }

    @ParameterizedTest
    @EnumSource
    void aRefusalGoesToItsFallbackAndIsNeverRetriedOrIgnored(Way way) throws Exception {
        Guard guard = guard(RETRY, Rule.limit("r", "0/s").with("per", "key"));
        Protection<String> protection = guard.<String>protect().with(Call.key("k"))
                .retryOn(Exception.class).ignore(RuntimeException.class)
                .fallback(IOException.class, cause -> "other");
        assertEquals(Reason.LIMIT, reasonOf(() -> way.run(protection, BROKEN)));
        assertEquals("limit", way.run(
                protection.fallback(RejectedException.class, cause -> cause.reason().label()),
                        BROKEN));
        assertEquals(List.of(2L, 1L), List.of(guard.stats().refused(), guard.stats().fallbacks()));
    }

    @ParameterizedTest
    @EnumSource
    void ignoredErrorsAreNeutralAndErrorsSkipTheFallback(Way way) {
        Guard guard = guard(RETRY);
        Protection<String> protection = guard.<String>protect().retryOn(Exception.class)
                .ignore(FileNotFoundException.class).fallback(cause -> "fallback");
        assertThrows(FileNotFoundException.class, () -> way.run(protection, attempt -> {
            throw new FileNotFoundException();
        }));
        assertThrows(LinkageError.class, () -> way.run(protection, attempt -> {
            throw new LinkageError();
        }));
        Stats stats = guard.stats();
        assertEquals(List.of(2L, 1L, 1L),
                List.of(stats.admitted(), stats.cancelled(), stats.failed()));
    }

    @ParameterizedTest
    @EnumSource
    void aBadResultIsAFailure(Way way) throws Exception {
        Guard guard = guard(RETRY);
        Protection<Integer> protection = guard.<Integer>protect().failWhen(status -> status >= 500);
        Work<Integer> work = attempt -> attempt.number() < 2 ? 503 : 200;
        assertEquals(503, way.run(protection, work));
        assertEquals(200, way.run(protection.retryOn(BadResultException.class), work));
        assertEquals(-503, way.run(
                protection.fallback(BadResultException.class, bad -> -(int) bad.result()), work));
        assertEquals(List.of(3L, 1L), List.of(guard.stats().failed(), guard.stats().succeeded()));
    }

    @ParameterizedTest
    @EnumSource
    void aTestThatThrowsLeavesNothingHeld(Way way) {
        Guard guard = guard();
        Protection<String> protection = guard.<String>protect()
                .failWhen(String::isEmpty).ignoreIf(error -> error.getCause().getCause() == null);
        assertThrows(NullPointerException.class, () -> way.run(protection, attempt -> null));
        assertThrows(NullPointerException.class, () -> way.run(protection, BROKEN));
        assertEquals(List.of(2L, 0L), List.of(guard.stats().failed(), guard.stats().inFlight()));
    }

    @ParameterizedTest
    @EnumSource
    void noRetryPassesTheDeadlineAndRetryAfterIsObeyed(Way way) throws Exception {
        Protection<String> protection = guard(RETRY).<String>protect().retryOn(IOException.class)
                .retryAfter(error -> millis(400)).fallback(Exception::getMessage);
        assertEquals("attempt 2", way.run(protection.within(millis(700)), BROKEN));
        assertEquals(millis(400), clock.now());
        assertEquals("the call to r timed out", way.run(protection.within(millis(-1)), BROKEN));
    }

    @ParameterizedTest
    @EnumSource
    void theTimeoutStartsAfterTheTurn(Way way) throws Exception {
        Guard guard = guard(Rule.limit("r", "1/s").with("max_wait", "5s"),
                Rule.timeout("r", millis(300)));
        Protection<Optional<Duration>> protection = guard.protect();
        assertEquals(Optional.of(millis(200)),
                way.run(protection.within(millis(200)), Attempt::remaining));
        assertEquals(Reason.LIMIT,
                reasonOf(() -> way.run(protection.within(millis(1000)), Attempt::remaining)));
        assertEquals(Optional.of(millis(300)), way.run(protection, Attempt::remaining));
        assertEquals(millis(1000), clock.now());
    }

    @ParameterizedTest
    @EnumSource
    void anHourOfBackoffRunsAtOnceAndTheScopeFollows(Way way) throws Exception {
        Guard guard = guard(Rule.retry("r", 121).with("backoff", "30s").with("max_backoff", "30s")
                .with("jitter", false), Rule.access("r").with("allow", List.of("ops")));
        List<String> origins = new CopyOnWriteArrayList<>();
        Protection<String> protection = guard.<String>protect().retryOn(IOException.class)
                .fallback(IOException.class, cause -> Scope.current().origin());
        try (Scope.Opened scope = new Scope("web", "ops").open()) {
            assertEquals("ops", way.run(protection, attempt -> {
                origins.add(Scope.current().origin());
                return BROKEN.run(attempt);
            }));
        }
        assertEquals(Duration.ofHours(1), clock.now());
        assertEquals(121, origins.stream().filter("ops"::equals).count());
    }

    @ParameterizedTest
    @EnumSource
    void aRefusalThatEndsTheRetriesCarriesTheLastError(Way way) {
        Protection<String> protection =
                guard(RETRY, Rule.limit("r", "2/h")).<String>protect().retryOn(IOException.class);
        assertEquals("attempt 2", assertThrows(RejectedException.class,
                () -> way.run(protection, BROKEN)).getCause().getMessage());
    }

    @ParameterizedTest
    @EnumSource
    void callsInsideInheritThePriority(Way way) throws Exception {
        Protection<Priority> inner = engine.guard("inner").protect();
        Work<Priority> nested = attempt -> way.run(inner, within -> Scope.current().priority());
        Protection<Priority> outer = guard().protect();
        assertEquals(Priority.LOW,
                way.run(outer.with(Call.DEFAULT.withPriority(Priority.LOW)), nested));
        assertEquals(Priority.NORMAL, way.run(outer, nested));
    }

    @Test
    void retriesInAnOutageKeepToTheBudget() {
        Guard guard = guard(Rule.retry("r", 5).with("backoff", "1us").with("budget", 0.1));
        Protection<String> protection = guard.<String>protect().retryOn(IOException.class);
        for (int call = 0; call < 1000; call++) {
            assertThrows(IOException.class, () -> protection.call(BROKEN));
        }
        Stats stats = guard.stats();
        assertTrue(stats.retries() >= 90 && stats.retries() <= 110, stats.toString());
        assertTrue(stats.retriesDenied() > 900, stats.toString());
    }

    @Test
    void workOnTheCallersThreadThatOverrunsIsATimeoutAndKeepsItsResult() {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        assertSame(Thread.currentThread(), guard.protect().get(() -> {
            clock.advance(millis(101));
            return Thread.currentThread();
        }));
        assertEquals(1, guard.stats().timedOut());
    }

    @Test
    void decoratorsGuardEachCall() throws Exception {
        Protection<String> protection =
                guard(Rule.limit("r", "3/s")).<String>protect().fallback(cause -> "no");
        Callable<String> callable = protection.decorateCallable(() -> "yes");
        var supplier = protection.decorateSupplier(() -> "yes");
        var stage =
                protection.decorateCompletionStage(() -> CompletableFuture.completedStage("yes"));
        List<String> answers = new ArrayList<>();
        for (int round = 0; round < 2; round++) {
            answers.addAll(List.of(callable.call(), supplier.get(),
                    stage.get().toCompletableFuture().get()));
        }
        assertEquals(List.of("yes", "yes", "yes", "no", "no", "no"), answers);
    }

    @Test
    void anInterruptedSupplierIsCancelledAndStaysInterrupted() {
        Protection<String> protection =
                guard(RETRY).<String>protect().retryOn(Exception.class)
                        .fallback(cause -> "fallback");
        Throwable cause = assertThrows(CancellationException.class, () -> protection.get(() -> {
            Thread.currentThread().interrupt();
            throw new IllegalStateException();
        })).getCause();
        assertTrue(Thread.interrupted());
        assertInstanceOf(InterruptedException.class, cause);
    }

    @ParameterizedTest
    @EnumSource
    void settingsSeeTheErrorThatAJoinOrAGetHasWrapped(Way way) throws Exception {
        Guard guard = guard(RETRY);
        Protection<String> protection = guard.<String>protect().retryOn(IOException.class)
                .ignore(FileNotFoundException.class)
                .fallback(IOException.class, IOException::getMessage).fallback(cause -> "other");
        assertEquals("attempt 3", way.run(protection, attempt ->
                CompletableFuture.<String>failedFuture(
                        new IOException("attempt " + attempt.number())).get()));
        assertThrows(Exception.class, () -> way.run(protection, attempt ->
                CompletableFuture.<String>failedFuture(new FileNotFoundException()).join()));
        assertEquals("other", way.run(protection, attempt -> {
            throw new IllegalStateException(new FileNotFoundException());
        }));
        assertEquals(List.of(0L, 4L, 0L, 1L), outcomes(guard));
    }

    @Test
    void interruptingWorkStopsAtTheDeadlineOnTheCallersOwnThread() throws Exception {
        Guard guard = guard(Rule.timeout("r", millis(50)));
        Protection<Object> protection =
                guard.protect().interrupting().fallback(Object::getClass);
        assertSame(Thread.currentThread(), protection.call(Thread::currentThread));
        assertEquals(TimedOutException.class, protection.call(() -> {
            clock.advance(millis(50));
            eventually(Thread.currentThread()::isInterrupted);
            return "late";
        }));
        assertFalse(Thread.interrupted());
        assertEquals(List.of(1L, 0L, 1L, 0L), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aClosedEngineGivesNoFallbackThoughTheDeadlineHasPassed(Way way) {
        Protection<String> late =
                guard().<String>protect().within(Duration.ZERO).fallback(cause -> "fallback");
        engine.close();
        assertThrows(EngineException.class, () -> way.run(late, BROKEN));
    }
}

package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;

class StageTest extends Rig {
    private final CompletableFuture<Object> stage = new CompletableFuture<>();

    @Test
    void aCancelIsNeutralAndLaterFailuresOpenTheBreaker() {
        Guard guard = guard(Rule.bulkhead("r", 1), Rule.breaker("r").with("consecutive_errors", 2));
        CompletableFuture<Object> call =
                guard.protect().callAsync(attempt -> attempt.cancelling(stage));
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
    void aCallerThatGivesUpInAnyWayLeavesTheSeatToTheWork() {
        Guard guard = guard(Rule.bulkhead("r", 3));
        AtomicInteger told = new AtomicInteger();
        Supplier<CompletableFuture<Object>> call = () -> guard.protect().callAsync(attempt -> {
            attempt.onCancel(told::incrementAndGet);
            return stage;
        });
        call.get().cancel(true);
        causeOf(call.get().orTimeout(1, TimeUnit.NANOSECONDS));
        call.get().completeOnTimeout("instead", 1, TimeUnit.NANOSECONDS).join();
        eventually(() -> told.get() == 3);
        assertFalse(stage.isDone());
        assertEquals(Reason.BULKHEAD, reasonOf(guard::enter));
        stage.completeExceptionally(new IOException());
        assertEquals(List.of(0L, 0L, 0L, 3L), outcomes(guard));
    }

    @Test
    void aRequestOfTheJdksClientIsStoppedAtItsTimeout() throws Exception {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        try (ServerSocket silent = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
            HttpRequest request = HttpRequest
                    .newBuilder(URI.create("http://127.0.0.1:" + silent.getLocalPort())).build();
            CompletableFuture<Object> call =
                    guard.protect().callAsync(() -> HttpClient.newHttpClient()
                    .sendAsync(request, BodyHandlers.ofString()).thenApply(HttpResponse::body));
            try (Socket connection = silent.accept()) {
                assertEquals('G', connection.getInputStream().read());
                clock.advance(millis(100));
                assertInstanceOf(TimedOutException.class, causeOf(call));
                // It returns only because the client has closed the connection.
                connection.getInputStream().readAllBytes();
            }
        }
        assertEquals(List.of(0L, 0L, 1L, 0L), outcomes(guard));
    }

    @Test
    void aFutureFromABlockingCallIsNoSuccessUntilItIsOne() {
        Guard guard = guard(Rule.bulkhead("r", 1));
        assertSame(stage, guard.protect().get(() -> stage));
        assertEquals(Reason.BULKHEAD, reasonOf(guard::enter));
        stage.completeExceptionally(new IOException());
        assertEquals(List.of(0L, 1L, 0L, 0L), outcomes(guard));
    }

    @Test
    void timeInAnExecutorsQueueIsNotTheWorks() {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        Queue<Runnable> tasks = new ArrayDeque<>();
        Work<CompletionStage<Object>> work =
                attempt -> CompletableFuture.completedStage(attempt.remaining().get());
        CompletableFuture<Object> patient = guard.protect().callAsync(work, tasks::add);
        CompletableFuture<Object> hasty =
                guard.protect().within(millis(300)).callAsync(work, tasks::add);
        clock.advance(millis(90));
        tasks.remove().run();
        assertEquals(millis(100), patient.join());
        assertEquals(Optional.of(Duration.ZERO), guard.stats().mean());
        clock.advance(millis(210));
        assertInstanceOf(TimedOutException.class, causeOf(hasty));
        tasks.remove().run();
        assertEquals(List.of(1L, 0L, 0L, 1L), outcomes(guard));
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

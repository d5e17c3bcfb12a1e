package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Test;

/** Waiting for a seat. */
class SeatTest extends Rig {
    private static Rule queue(int max, int queue) {
        return Rule.bulkhead("r", max).with("queue", queue).with("max_wait", "1min");
    }

    @Test
    void noMoreThanMaxRunHoweverTheyAreCalled() throws Exception {
        AtomicInteger running = new AtomicInteger();
        AtomicInteger most = new AtomicInteger();
        Work<Object> work = attempt -> {
            most.accumulateAndGet(running.incrementAndGet(), Math::max);
            LockSupport.parkNanos(1_000_000);
            return running.decrementAndGet();
        };
        ExecutorService callers = Executors.newFixedThreadPool(8);
        try (Engine real = Engine.open(Rules.of(queue(2, 20)))) {
            Protection<Object> protection = real.guard("r").protect();
            List<Callable<Object>> calls = new ArrayList<>();
            for (int round = 0; round < 25; round++) {
                for (ProtectionTest.Way way : ProtectionTest.Way.values()) {
                    calls.add(() -> way.run(protection, work));
                }
            }
            for (Future<Object> call : callers.invokeAll(calls)) {
                call.get();
            }
            assertEquals(100, real.guard("r").stats().succeeded());
            assertTrue(most.get() <= 2, most + " ran at once");
        } finally {
            callers.shutdown();
        }
    }

    @Test
    void waitersAreServedByPriorityAndEnterNeverWaits() {
        Guard guard = guard(queue(1, 2));
        Permit held = guard.enter();
        List<Priority> served = new CopyOnWriteArrayList<>();
        List<CompletableFuture<Object>> calls = new ArrayList<>();
        for (Priority level : List.of(Priority.NORMAL, Priority.HIGH)) {
            calls.add(guard.protect().with(Call.DEFAULT.withPriority(level)).callAsync(
                    () -> CompletableFuture.completedStage(
                            served.add(Scope.current().priority()))));
        }
        assertEquals(Reason.BULKHEAD, reasonOf(guard::enter));
        assertEquals(Reason.BULKHEAD, reasonOf(guard::acquire));
        held.succeed();
        calls.forEach(CompletableFuture::join);
        assertEquals(List.of(Priority.HIGH, Priority.NORMAL), served);
    }

    @Test
    void aWaitEndsAtTheDeadlineAndIsNoSampleForTheBreaker() {
        Guard guard = guard(queue(1, 1), Rule.timeout("r", millis(100)));
        Permit held = guard.enter();
        CompletableFuture<Object> call = guard.protect().within(millis(50))
                .callAsync(() -> CompletableFuture.completedStage("never"));
        clock.advance(millis(50));
        assertInstanceOf(RejectedException.class, causeOf(call));

        CompletableFuture<Object> patient = guard.protect()
                .callAsync(attempt -> CompletableFuture.completedStage(attempt.remaining().get()));
        clock.advance(millis(40));
        held.succeed();
        assertEquals(millis(100), patient.join());
        assertEquals(List.of(2L, 0L), List.of(guard.stats().succeeded(), guard.stats().timedOut()));
    }

    @Test
    void aWaiterThatLeavesGivesUpItsPlace() throws Exception {
        Guard guard = guard(queue(1, 1));
        Permit held = guard.enter();
        assertTrue(guard.acquireAsync(Call.DEFAULT).cancel(true));
        assertTrue(guard.protect().callAsync(CompletableFuture::new).cancel(true));
        Thread.currentThread().interrupt();
        assertThrows(InterruptedException.class, guard::acquire);

        CompletableFuture<Permit> next = guard.acquireAsync(Call.DEFAULT);
        assertFalse(next.isDone());
        held.succeed();
        next.get().succeed();
        assertEquals(List.of(2L, 0L), List.of(guard.stats().admitted(), guard.stats().inFlight()));
    }

    @Test
    void closingTheEngineEndsAWait() {
        Guard guard = guard(queue(1, 1));
        guard.enter();
        CompletableFuture<Permit> waiting = guard.acquireAsync(Call.DEFAULT);
        engine.close();
        assertEquals(EngineException.Kind.CLOSED, ((EngineException) causeOf(waiting)).kind());
    }
}

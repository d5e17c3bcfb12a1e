package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotSame;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class CommandTest extends Rig {
    private static final Rule TIMEOUT = Rule.timeout("r", millis(100));

    private final AtomicInteger started = new AtomicInteger();
    private final Semaphore release = new Semaphore(0);
    /** Work that no interrupt can stop. */
    private final Callable<Object> stubborn = () -> {
        started.incrementAndGet();
        release.acquireUninterruptibly();
        return "late";
    };
    private final Callable<Object> interruptible = () -> {
        started.incrementAndGet();
        new CountDownLatch(1).await();
        return "never";
    };

    private static Rule pool(int threads, int queue) {
        return Rule.bulkhead("r", threads).with("isolation", "thread").with("queue", queue);
    }

    @AfterEach
    void endWork() {
        release.release(1000);
    }

    @Test
    void aTimeoutFreesTheCallerButNotABusySeat() throws Exception {
        Guard guard = guard(pool(1, 0), TIMEOUT);
        assertThrows(TimedOutException.class, guard.protect().command(() -> {
            clock.advance(millis(100));
            return stubborn.call();
        })::execute);
        assertEquals(1, guard.stats().timedOut());
        assertEquals(Reason.BULKHEAD, reasonOf(guard::enter));
        release.release();
        eventually(() -> guard.stats().inFlight() == 0);
        assertEquals(0, guard.stats().succeeded() + guard.stats().cancelled());
        assertFalse(guard.<Boolean>protect().command(Thread::interrupted).execute());
    }

    @Test
    void aTimeoutInterruptsTheWorkAndIsRetriedOnlyIfNamed() throws Exception {
        Guard guard = guard(TIMEOUT, Rule.retry("r", 2));
        Protection<Object> protection = guard.protect().fallback(cause -> cause);
        Work<Object> hangsOnce = attempt -> {
            if (attempt.number() > 1) {
                return "second";
            }
            clock.advance(millis(100));
            return interruptible.call();
        };
        assertInstanceOf(TimedOutException.class, protection.command(hangsOnce).queue().get());
        assertEquals("second",
                protection.retryOn(TimedOutException.class).command(hangsOnce).execute());
        eventually(() -> guard.stats().inFlight() == 0);
        assertEquals(2, guard.stats().timedOut());
    }

    @Test
    void workThatWaitedTooLongForAThreadIsNeverRunOrCounted() {
        Guard guard = guard(pool(1, 1).with("max_wait", "100ms"), TIMEOUT);
        Command<Object> command = guard.protect().command(stubborn);
        List<CompletableFuture<Object>> calls = List.of(command.queue(), command.queue());
        assertEquals(Reason.BULKHEAD, ((RejectedException) causeOf(command.queue())).reason());
        eventually(() -> started.get() == 1);
        clock.advance(millis(100));
        assertInstanceOf(TimedOutException.class, causeOf(calls.get(0)));
        assertInstanceOf(RejectedException.class, causeOf(calls.get(1)));
        release.release(2);
        assertEquals(List.of(0L, 0L, 1L, 0L), outcomes(guard));
        assertEquals(1, started.get());
    }

    @Test
    void theFirstCallAfterAReloadFollowsItsIsolation() {
        Guard guard = guard();
        for (int reload = 0; reload < 3; reload++) {
            guard(pool(4, 0));
            guard.enter().succeed();
            assertNotSame(Thread.currentThread(), guard.protect().get(Thread::currentThread));
            guard(TIMEOUT, Rule.bulkhead("r", 4));
            assertSame(Thread.currentThread(), guard.protect().get(Thread::currentThread));
        }
    }

    @Test
    void resourcesOfOneBulkheadShareItsThreads() {
        guard(Rule.of("bulkhead").with("resources", List.of("r", "s")).with("max", 1)
                .with("isolation", "thread").with("queue", 1));
        CompletableFuture<Object> first = engine.guard("r").protect().command(stubborn).queue();
        CompletableFuture<Object> second =
                engine.guard("s").protect().command(first::isDone).queue();
        eventually(() -> started.get() == 1);
        release.release();
        assertEquals(true, second.join());
    }

    @Test
    void aPoolWithNoRuleIsStillBounded() throws Exception {
        Guard guard = guard();
        Command<Object> command = guard.protect().command(stubborn);
        List<CompletableFuture<Object>> calls =
                Stream.generate(command::queue).limit(1024).toList();
        eventually(() -> started.get() == 1024);
        RejectedException refusal = assertThrows(RejectedException.class, command::execute);
        assertEquals(Reason.CAPACITY, refusal.reason());
        assertTrue(refusal.retryAfter().isEmpty());
        release.release(1025);
        calls.forEach(CompletableFuture::join);
        assertEquals(List.of(1024L, 0L, 0L, 1L), outcomes(guard));
    }

    @Test
    void aCallerThatLeavesStopsTheWorkAndCountsAsNeutral() {
        Guard guard = guard(TIMEOUT);
        Protection<Object> protection = guard.protect().fallback(cause -> "fallback");
        CompletableFuture<Object> queued = protection.command(interruptible).queue();
        eventually(() -> started.get() == 1);
        queued.cancel(false);

        Thread caller = Thread.currentThread();
        assertThrows(InterruptedException.class, protection.command(() -> {
            caller.interrupt();
            return interruptible.call();
        })::execute);

        assertEquals("fallback", protection.within(millis(10)).command(() -> {
            clock.advance(millis(10));
            return interruptible.call();
        }).queue().join());
        eventually(() -> guard.stats().inFlight() == 0);
        assertEquals(List.of(3L, 1L),
                List.of(guard.stats().cancelled(), guard.stats().fallbacks()));
    }

    @Test
    void aServerThatHangsGivesFallbacksAndOpensTheBreaker() throws Exception {
        Rules rules = Rules.of(pool(4, 0), TIMEOUT,
                Rule.breaker("r").with("consecutive_errors", 2).with("open_for", "1h"));
        try (Engine real = Engine.open(rules);
                ServerSocket silent = new ServerSocket(0, 8, InetAddress.getLoopbackAddress())) {
            Guard guard = real.guard("r");
            Command<Object> read = guard.protect().fallback(Object::getClass).command(() -> {
                try (SocketChannel channel = SocketChannel.open(silent.getLocalSocketAddress())) {
                    return channel.read(ByteBuffer.allocate(1));
                }
            });
            long start = System.nanoTime();
            assertEquals(TimedOutException.class, read.queue().join());
            assertEquals(TimedOutException.class, read.execute());
            assertTrue(System.nanoTime() - start >= 200_000_000);
            assertEquals(RejectedException.class, read.queue().join());
            eventually(() -> guard.stats().inFlight() == 0);
        }
    }
}

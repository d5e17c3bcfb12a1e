package resilience.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.BeanCreationException;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Configuration;
import resilience.Guard;
import resilience.Reason;
import resilience.RejectedException;
import resilience.Rig;
import resilience.Rule;
import resilience.TimedOutException;

class GuardedTest extends Rig {
    @Configuration(proxyBeanMethods = false)
    @EnableGuards
    static class Setup {}

    interface Search {
        @Guarded("r")
        String find(@Guarded.Key String user, int page, @Guarded.Key long item,
                @Guarded.Origin String caller);
    }

    static class Shop implements Search {
        @Override
        public String find(String user, int page, long item, String caller) {
            return "found";
        }

        @Guarded(value = "front", entrance = "checkout", inbound = true)
        public boolean checkout(@Guarded.Origin String caller, Supplier<Boolean> inner) {
            return inner.get();
        }

        @Guarded(value = "r", fallback = "instead", retryOn = IOException.class,
                ignoreExceptions = FileNotFoundException.class)
        public String run(Callable<String> work) throws Exception {
            return work.call();
        }

        @Guarded(value = "r", fallback = "instead", pooled = true)
        public String isolated(Callable<String> work) throws Exception {
            return work.call();
        }

        private String instead(Callable<String> work, RejectedException refusal) {
            return "refused: " + refusal.reason().label();
        }

        private String instead(TimedOutException timeout) {
            return "timed out";
        }

        private String instead(Callable<String> work, Throwable cause) throws IOException {
            if (cause instanceof ArithmeticException) {
                throw new IOException("from the fallback");
            }
            return "failed: " + cause.getMessage();
        }

        @Guarded(value = "r", fallback = "cached")
        public CompletableFuture<String> later(CompletableFuture<String> work) {
            return work;
        }

        CompletableFuture<String> cached() {
            return CompletableFuture.completedFuture("cached");
        }

        @Guarded
        public void unnamed() {}
    }

    private <T> T bean(Class<T> type) {
        var context = new AnnotationConfigApplicationContext();
        context.getBeanFactory().registerSingleton("engine", engine);
        context.register(Setup.class, type);
        context.refresh();
        return context.getBean(type);
    }

    @Test
    void markedParametersAreTheKeysAndTheOrigin() {
        guard(Rule.limit("r", "1/min").with("per", "key").with("key_index", 1),
                Rule.access("r").with("deny", List.of("batch")));
        Search search = bean(Shop.class);
        assertEquals("found", search.find("ann", 1, 7, "web"));
        assertEquals("found", search.find("ann", 1, 8, null));
        assertEquals(Reason.LIMIT, reasonOf(() -> search.find("bob", 2, 7, "web")));
        assertEquals(Reason.ACCESS, reasonOf(() -> search.find("ann", 1, 9, "batch")));
    }

    @Test
    void anEntranceAndItsOriginReachTheCallsInside() {
        Guard guard = guard(Rule.limit("r", "1/min").with("entrance", "checkout"),
                Rule.access("r").with("deny", List.of("batch")),
                        Rule.system().with("max_rate", "3/min"));
        Shop shop = bean(Shop.class);
        assertEquals(List.of(false, true, false), List.of(shop.checkout("batch", guard::allow),
                shop.checkout("web", guard::allow), shop.checkout("web", guard::allow)));
        assertTrue(guard.allow());
        assertEquals(Reason.SYSTEM, reasonOf(() -> shop.checkout("web", guard::allow)));
    }

    @Test
    void theFallbackWithTheClosestCauseIsRun() throws Exception {
        Guard guard = guard(Rule.retry("r", 2), Rule.limit("r", "4/min"));
        Shop shop = bean(Shop.class);
        AtomicInteger attempts = new AtomicInteger();
        assertEquals("failed: 2", shop.run(() -> {
            throw new IOException("" + attempts.incrementAndGet());
        }));
        assertThrows(FileNotFoundException.class, () -> shop.run(() -> {
            throw new FileNotFoundException();
        }));
        assertEquals("from the fallback", assertThrows(IOException.class, () -> shop.run(() -> {
            throw new ArithmeticException();
        })).getMessage());
        assertEquals("refused: limit", shop.run(() -> "ran"));
        assertEquals(List.of(3L, 1L, 3L),
                List.of(guard.stats().failed(), guard.stats().cancelled(),
                        guard.stats().fallbacks()));
    }

    @Test
    void aPooledMethodIsInterruptedAtItsTimeout() throws Exception {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        assertEquals("timed out", bean(Shop.class).isolated(() -> {
            clock.advance(millis(100));
            new CountDownLatch(1).await();
            return "never";
        }));
        eventually(() -> guard.stats().inFlight() == 0);
    }

    @Test
    void aStageIsGuardedUntilItCompletes() {
        Guard guard = guard(Rule.bulkhead("r", 1));
        Shop shop = bean(Shop.class);
        CompletableFuture<String> work = new CompletableFuture<>();
        CompletableFuture<String> first = shop.later(work);
        assertEquals("cached", shop.later(work).join());
        work.complete("live");
        assertEquals("live", first.join());
        shop.later(new CompletableFuture<>()).cancel(true);
        assertEquals(List.of(1L, 0L), List.of(guard.stats().cancelled(), guard.stats().inFlight()));
    }

    @Test
    void theDefaultResourceIsTheMethod() {
        bean(Shop.class).unnamed();
        assertEquals(1, engine.guard("Shop.unnamed").stats().succeeded());
    }

    static class Mistyped {
        @Guarded(fallback = "cached")
        public String price() {
            return "";
        }

        int cached() {
            return 0;
        }
    }

    static class Hidden {
        @Guarded
        private void price() {}
    }

    static class Unobservable {
        @Guarded
        public FutureTask<String> price() {
            return null;
        }
    }

    static class PooledStage {
        @Guarded(pooled = true)
        public CompletionStage<String> price() {
            return null;
        }
    }

    @Test
    void anAnnotationThatCannotWorkStopsTheStart() {
        assertRefused(Mistyped.class, "no method `cached` returns String");
        assertRefused(Hidden.class, "private");
        assertRefused(Unobservable.class, "must be a CompletionStage");
        assertRefused(PooledStage.class, "cannot be pooled");
    }

    private void assertRefused(Class<?> type, String words) {
        String message =
                assertThrows(BeanCreationException.class, () -> bean(type)).getCause().getMessage();
        assertTrue(message.contains(words), message);
    }
}

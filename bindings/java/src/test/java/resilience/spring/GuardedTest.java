package resilience.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.BeanCreationException;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Configuration;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.context.request.async.DeferredResult;
import org.springframework.web.server.ResponseStatusException;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.Call;
import resilience.Guard;
import resilience.Reason;
import resilience.RejectedException;
import resilience.Rig;
import resilience.Rule;
import resilience.Scope;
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

        @Guarded(value = "r", fallback = "cachedOne")
        public Mono<String> one(Mono<String> work) {
            return work;
        }

        @Guarded(value = "r", fallback = "cachedMany")
        public Flux<String> many(Flux<String> work) {
            return work;
        }

        Mono<String> cachedOne() {
            return Mono.just("cached");
        }

        Flux<String> cachedMany() {
            return Flux.just("cached");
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
        CompletableFuture<String> unwanted = new CompletableFuture<>();
        shop.later(unwanted).cancel(true);
        assertEquals("cached", shop.later(work).join());
        unwanted.complete("late");
        assertEquals(List.of(1L, 0L, 0L, 1L), outcomes(guard));
    }

    @Test
    void aMonoOrAFluxIsGuardedAtEachSubscription() {
        Guard guard = guard(Rule.limit("r", "2/h"));
        Shop shop = bean(Shop.class);
        Mono<String> mono = shop.one(Mono.just("live"));
        Flux<String> flux = shop.many(Flux.just("a").concatWith(Mono.error(new IOException())));
        assertEquals("live", mono.block());
        assertEquals(List.of("a", "cached"), flux.collectList().block());
        assertEquals("cached", mono.block());
        assertEquals(List.of("cached"), flux.collectList().block());
        assertEquals(List.of(1L, 1L, 0L, 0L), outcomes(guard));
    }

    @ResponseStatus(HttpStatus.CONFLICT)
    @SuppressWarnings("serial")
    static class SoldOut extends Exception {}

    @Test
    void anErrorThatStandsForAClientsMistakeIsNoFailure() throws Exception {
        Guard guard = guard();
        Shop shop = bean(Shop.class);
        for (Exception error
                : List.of(new ResponseStatusException(HttpStatus.NOT_FOUND), new SoldOut())) {
            assertThrows(error.getClass(), () -> shop.run(() -> {
                throw error;
            }));
            assertThrows(CompletionException.class,
                    () -> shop.run(CompletableFuture.<String>failedFuture(error)::join));
            assertThrows(RuntimeException.class, () -> shop.run(Mono.<String>error(error)::block));
        }
        assertEquals("failed: 502 BAD_GATEWAY", shop.run(() -> {
            throw new ResponseStatusException(HttpStatus.BAD_GATEWAY);
        }));
        assertEquals(List.of(0L, 1L, 0L, 6L), outcomes(guard));
    }

    @Test
    void theDefaultResourceIsTheMethod() {
        bean(Shop.class).unnamed();
        assertEquals(1, engine.guard("Shop.unnamed").stats().succeeded());
    }

    static class Configured {
        @Guarded(value = "${no.such.property:r}", entrance = "java ${java.version}")
        public String entrance() {
            return Scope.current().entrance();
        }
    }

    static class NotConfigured {
        @Guarded("${no.such.property}")
        public void price() {}
    }

    @Test
    void namesMayHoldPlaceholders() {
        assertEquals("java " + System.getProperty("java.version"),
                bean(Configured.class).entrance());
        assertEquals(1, engine.guard("r").stats().succeeded());
        assertRefused(NotConfigured.class, "no.such.property");
    }

    static class Untyped {
        @Guarded("r")
        public Object echo(Object value) {
            return value;
        }
    }

    @Test
    void aMonoBehindAReturnTypeOfObjectIsRefused() {
        Untyped untyped = bean(Untyped.class);
        assertEquals("plain", untyped.echo("plain"));
        String message = assertThrows(IllegalStateException.class, () -> untyped.echo(Mono.never()))
                .getMessage();
        assertTrue(message.contains("would not be guarded"), message);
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

    static class LaterBody {
        @Guarded
        public ResponseEntity<Flux<String>> prices() {
            return null;
        }
    }

    static class KeyWithNoText {
        @Guarded
        public void price(@Guarded.Key Hidden customer) {}
    }

    @Test
    void aDeferredResultIsFollowedOnlyIfItHasTheKnownFields() {
        class Changed {
            Duration timeoutValue;
        }
        assertEquals(List.of(true, false), List.of(DeferredCall.canFollow(DeferredResult.class),
                DeferredCall.canFollow(Changed.class)));
    }

    @Test
    void anAnnotationThatCannotWorkStopsTheStart() {
        assertRefused(Mistyped.class, "no method `cached` returns String");
        assertRefused(Hidden.class, "private");
        assertRefused(Unobservable.class, "must be a CompletionStage");
        assertRefused(PooledStage.class, "cannot be pooled");
        assertRefused(LaterBody.class, "must be a CompletionStage");
        assertRefused(KeyWithNoText.class, "no toString()");
        assertThrows(IllegalArgumentException.class, () -> Call.key(new Hidden()));
    }

    private void assertRefused(Class<?> type, String words) {
        String message =
                assertThrows(BeanCreationException.class, () -> bean(type)).getCause().getMessage();
        assertTrue(message.contains(words), message);
    }
}

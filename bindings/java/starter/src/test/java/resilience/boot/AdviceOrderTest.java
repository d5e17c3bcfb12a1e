package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static resilience.boot.Waits.eventually;
import static resilience.boot.Waits.outcomes;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.Semaphore;
import org.aspectj.lang.JoinPoint;
import org.aspectj.lang.annotation.Aspect;
import org.aspectj.lang.annotation.Before;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.ValueSource;
import org.slf4j.MDC;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.EnableAspectJAutoProxy;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.core.task.TaskRejectedException;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.security.access.AccessDeniedException;
import org.springframework.security.access.prepost.PreAuthorize;
import org.springframework.security.authentication.TestingAuthenticationToken;
import org.springframework.security.config.annotation.method.configuration.EnableMethodSecurity;
import org.springframework.security.core.context.SecurityContextHolder;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.SimpleTransactionStatus;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.Engine;
import resilience.Force;
import resilience.Guard;
import resilience.ManualClock;
import resilience.RejectedException;
import resilience.Rule;
import resilience.Rules;
import resilience.Scope;
import resilience.TimedOutException;
import resilience.spring.EnableGuards;
import resilience.spring.Guarded;

/** The guard among Spring's own advice, with the configuration classes in either order. */
@ParameterizedClass
@ValueSource(booleans = {false, true})
@SuppressWarnings("try")
class AdviceOrderTest {
    @EnableGuards
    static class Guards {}

    @EnableTransactionManagement
    static class Transactions {}

    @EnableAsync
    static class Threads {}

    @EnableCaching
    static class Caches {}

    @EnableMethodSecurity
    @EnableAspectJAutoProxy
    static class Security {}

    /** It needs its invocation in a thread-local, on whichever thread it runs. */
    @Aspect
    static class Audit {
        @Before("execution(* resilience.boot.AdviceOrderTest.Accounts.*(..))")
        void record(JoinPoint call) {
            if (List.of(call.getArgs()).contains("secret")) {
                throw new SecurityException();
            }
        }
    }

    static class Accounts {
        @Guarded(value = "r", fallback = "instead", retryOn = IOException.class)
        @PreAuthorize("hasRole('CLERK')")
        @Cacheable(cacheNames = "balances", key = "#account")
        @Transactional(rollbackFor = IOException.class)
        public String balance(String account, Callable<String> work) throws Exception {
            return work.call();
        }

        @Guarded(value = "r", fallback = "instead")
        @Cacheable(cacheNames = "locked", key = "0", sync = true)
        public String locked(Callable<String> work) throws Exception {
            return work.call();
        }

        @Guarded(value = "r", fallback = "laterInstead")
        @Cacheable(cacheNames = "stage", key = "0")
        @Async
        public CompletableFuture<String> stage(Callable<String> work) throws Exception {
            return CompletableFuture.completedFuture(work.call());
        }

        @Guarded(value = "r", fallback = "monoInstead")
        @Cacheable(cacheNames = "mono", key = "0")
        public Mono<String> mono(Callable<String> work) {
            return Mono.fromCallable(work);
        }

        @Guarded(value = "r", fallback = "fluxInstead")
        @Cacheable(cacheNames = "flux", key = "0")
        public Flux<String> flux(Callable<String> work) {
            return Mono.fromCallable(work).flux();
        }

        @Guarded(value = "r", fallback = "instead")
        @CacheEvict(cacheNames = "balances", key = "#account")
        public String update(String account) throws IOException {
            throw new IOException();
        }

        Mono<String> monoInstead() {
            return Mono.just("instead");
        }

        Flux<String> fluxInstead() {
            return Flux.just("in", "stead");
        }

        @Guarded(value = "r", pooled = true)
        @Transactional
        public String pooled(Callable<String> work) throws Exception {
            return work.call();
        }

        @Guarded(value = "r", fallback = "laterInstead", retryOn = IOException.class)
        @PreAuthorize("hasRole('CLERK')")
        @Async
        @Transactional(rollbackFor = IOException.class)
        public CompletableFuture<String> later(Callable<String> work) throws Exception {
            return CompletableFuture.completedFuture(work.call());
        }

        @Guarded("r")
        @Async
        public Future<String> plainFuture(Callable<String> work) throws Exception {
            return CompletableFuture.completedFuture(work.call());
        }

        @Guarded("r")
        @Async
        public void forget(Callable<String> work) throws Exception {
            work.call();
        }

        @Guarded(value = "r", fallback = "laterInstead")
        @Async("full")
        public CompletableFuture<String> crowdedOut(String account) {
            return CompletableFuture.completedFuture("ran");
        }

        @Guarded(value = "r", fallback = "runInstead")
        @Async("full")
        public void forgetCrowdedOut(Runnable instead) {}

        @Guarded("r")
        @Async("full")
        public void withoutFallback() {}

        void runInstead(Runnable instead, RejectedException refusal) {
            instead.run();
        }

        String instead() {
            return "the fallback's data";
        }

        CompletableFuture<String> laterInstead(Exception cause) {
            return CompletableFuture.completedFuture(cause.getClass().getSimpleName());
        }
    }

    private final ManualClock clock = new ManualClock();
    private final Engine engine = Engine.options().clock(clock).open();
    private final Guard guard = engine.guard("r");
    private final List<String> transactions = new CopyOnWriteArrayList<>();
    private final AnnotationConfigApplicationContext context =
            new AnnotationConfigApplicationContext();
    private final Accounts accounts;

    AdviceOrderTest(boolean isReversed) {
        List<Class<?>> classes = new ArrayList<>(
                List.of(Guards.class, Transactions.class, Threads.class, Caches.class,
                        Security.class));
        if (isReversed) {
            Collections.reverse(classes);
        }
        context.register(classes.toArray(Class<?>[]::new));
        context.register(Audit.class, Accounts.class);
        context.registerBean(Engine.class, () -> engine);
        context.registerBean(ConcurrentMapCacheManager.class, () ->
                new ConcurrentMapCacheManager());
        context.registerBean("taskExecutor", SimpleAsyncTaskExecutor.class, () ->
                new SimpleAsyncTaskExecutor("own"));
        context.registerBean("full", Executor.class, () -> task -> {
            throw new RejectedExecutionException();
        });
        context.registerBean(PlatformTransactionManager.class, Ledger::new);
        context.refresh();
        accounts = context.getBean(Accounts.class);
    }

    private final class Ledger implements PlatformTransactionManager {
        @Override
        public TransactionStatus getTransaction(TransactionDefinition definition) {
            return new SimpleTransactionStatus();
        }

        @Override
        public void commit(TransactionStatus status) {
            transactions.add("commit");
        }

        @Override
        public void rollback(TransactionStatus status) {
            transactions.add("rollback");
        }
    }

    private static void logIn(String user, String role) {
        SecurityContextHolder.setContext(SecurityContextHolder.createEmptyContext());
        SecurityContextHolder.getContext()
                .setAuthentication(new TestingAuthenticationToken(user, "", "ROLE_" + role));
    }

    @BeforeEach
    void logInAsClerk() {
        logIn("ann", "CLERK");
    }

    @AfterEach
    void close() {
        SecurityContextHolder.clearContext();
        MDC.clear();
        context.close();
    }

    @Test
    void aDeniedCallerGetsNoFallbackOrCachedValueAndIsNotCounted() throws Exception {
        assertEquals("7", accounts.balance("a", () -> "7"));
        engine.load(Rules.of(Rule.limit("r", "0/s")));
        assertEquals("7", accounts.balance("a", () -> "8"));
        assertEquals("the fallback's data", accounts.balance("b", () -> "8"));

        logIn("bob", "GUEST");
        assertThrows(AccessDeniedException.class, () -> accounts.balance("a", () -> "8"));
        assertThrows(AccessDeniedException.class, () -> accounts.balance("c", () -> "8"));
        assertThrows(AccessDeniedException.class, () -> accounts.later(() -> "8"));
        assertEquals(List.of(1L, 1L), List.of(guard.stats().admitted(), guard.stats().refused()));
        assertEquals(List.of("commit"), transactions);

        engine.load(Rules.NONE);
        logIn("ann", "CLERK");
        assertThrows(AccessDeniedException.class, () -> accounts.balance("d", () -> {
            throw new AccessDeniedException("by a bean further in");
        }));
        assertEquals(List.of(1, 0, 0, 1), outcomes(guard));
    }

    @Test
    void aCacheKeepsNothingThatAFallbackGave() throws Exception {
        Iterator<String> values = List.of("7", "8", "9", "10", "11", "12").iterator();
        Callable<List<String>> readAll = () -> List.of(accounts.balance("a", values::next),
                accounts.locked(values::next), accounts.stage(values::next).get(),
                accounts.mono(values::next).block(),
                accounts.flux(values::next).reduce(String::concat).block());
        guard.force(Force.OPEN);
        assertEquals(List.of("the fallback's data", "the fallback's data", "RejectedException",
                "instead", "instead"), readAll.call());
        guard.force(Force.AUTO);
        assertEquals(List.of("7", "8", "9", "10", "11"), readAll.call());
        assertEquals(List.of("7", "8", "9", "10", "11"), readAll.call());
        assertEquals("the fallback's data", accounts.update("a"));
        assertEquals("12", accounts.balance("a", values::next));
    }

    @Test
    void eachAttemptHasItsOwnTransaction() throws Exception {
        engine.load(Rules.of(Rule.retry("r", 2)));
        Callable<String> failsOnce = () -> {
            if (transactions.size() % 2 == 0) {
                throw new IOException();
            }
            return Thread.currentThread().getName();
        };
        assertEquals(Thread.currentThread().getName(), accounts.balance("a", failsOnce));
        assertEquals("own1", accounts.later(failsOnce).get());
        assertEquals(List.of("rollback", "commit", "rollback", "commit"), transactions);
    }

    @Test
    void theCallersContextFollowsWorkToAnotherThread() throws Exception {
        Callable<String> describe = () -> SecurityContextHolder.getContext().getAuthentication()
                .getName() + " " + MDC.get("trace") + " " + Scope.current().origin();
        MDC.put("trace", "t1");
        try (Scope.Opened scope = new Scope("web", "shop").open()) {
            assertEquals("ann t1 shop", accounts.pooled(describe));
            assertEquals("ann t1 shop", accounts.later(describe).get());
            engine.load(Rules.of(Rule.access("r").with("deny", List.of("shop"))));
            assertEquals("RejectedException", accounts.later(describe).get());
            assertInstanceOf(RejectedException.class, assertThrows(ExecutionException.class,
                    accounts.plainFuture(describe)::get).getCause());
        }
        MDC.clear();
        logIn("bob", "CLERK");
        assertEquals("bob null ", accounts.pooled(describe));
    }

    @Test
    void aFullExecutorGivesTheFallbackIfThereIsOneAndSkipsNoAspect() throws Exception {
        assertEquals("RejectedException", accounts.crowdedOut("a").get());
        assertThrows(SecurityException.class, () -> accounts.crowdedOut("secret"));
        List<String> ran = new ArrayList<>();
        accounts.forgetCrowdedOut(() -> ran.add("instead"));
        assertEquals(List.of("instead"), ran);
        assertThrows(TaskRejectedException.class, accounts::withoutFallback);
        assertEquals(List.of(0, 0, 0, 2), outcomes(guard));
        assertEquals(2, guard.stats().fallbacks());
    }

    @Test
    void aTimeoutFreesTheCallerOfAnAsyncMethodWhileItsThreadIsBusy() throws Exception {
        engine.load(Rules.of(Rule.timeout("r", Duration.ofMillis(200)), Rule.bulkhead("r", 2)));
        Semaphore release = new Semaphore(0);
        Callable<String> stubborn = () -> {
            clock.advance(Duration.ofMillis(200));
            release.acquireUninterruptibly();
            return "late";
        };
        assertEquals("TimedOutException", accounts.later(stubborn).get());
        assertInstanceOf(TimedOutException.class, assertThrows(ExecutionException.class,
                accounts.plainFuture(stubborn)::get).getCause());
        assertEquals("RejectedException", accounts.later(stubborn).get());
        release.release(2);
        assertEquals(List.of(0, 0, 2, 0), outcomes(guard));

        accounts.forget(() -> {
            clock.advance(Duration.ofMillis(200));
            release.acquire();
            return "never";
        });
        eventually(() -> guard.stats().timedOut() == 3);
        assertEquals(List.of(0, 0, 3, 0), outcomes(guard));
    }
}

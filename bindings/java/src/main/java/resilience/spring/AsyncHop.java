package resilience.spring;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import resilience.Scope;
import resilience.ThreadContext;

/**
 * A guarded call's way through {@code @Async}. The work stays on the executor's thread, so the
 * caller gets a future of ours, which a timeout can complete while that thread is still busy.
 */
final class AsyncHop {
    private static final String ATTRIBUTE = AsyncHop.class.getName();

    private final ThreadContext context = ThreadContext.capture();
    private final CompletableFuture<Object> result = new CompletableFuture<>();

    private AsyncHop() {}

    /** Runs on the caller's thread. */
    static Object leave(MethodInvocation invocation) throws Throwable {
        AsyncHop hop = new AsyncHop();
        ((ProxyMethodInvocation) invocation).setUserAttribute(ATTRIBUTE, hop);
        return invocation.proceed() == null ? null : hop.result;
    }

    /** Runs on the executor's thread. */
    @SuppressWarnings("try")
    static Object arrive(MethodInvocation invocation) throws Throwable {
        AsyncHop hop = of((ProxyMethodInvocation) invocation);
        if (hop.result.isDone()) {
            return null;
        }
        try (Scope.Opened opened = hop.context.open()) {
            hop.result.complete(await(invocation.proceed()));
            return null;
        } catch (Throwable thrown) {
            hop.result.completeExceptionally(thrown);
            throw thrown;
        }
    }

    private static AsyncHop of(ProxyMethodInvocation invocation) {
        return (AsyncHop) invocation.getUserAttribute(ATTRIBUTE);
    }

    /** Makes the protected call, with this thread as the pool of its attempts. */
    static Object run(GuardedCall call) throws Exception {
        CompletableFuture<Object> result = of(call.invocation()).result;
        BlockingQueue<Runnable> attempts = new LinkedBlockingQueue<>();
        CompletableFuture<Object> ended = GuardedCall.flatten(
                call.protection().callAsync(attempt -> toStage(call.proceed()), attempts::add),
                AsyncHop::toStage);
        Thread own = Thread.currentThread();
        result.whenComplete((value, error) -> ended.cancel(true));
        ended.whenComplete((value, error) -> {
            attempts.add(() -> {});
            if (Thread.currentThread() != own) {
                GuardedCall.complete(result, value, error);
            }
        });
        try {
            while (!ended.isDone()) {
                attempts.take().run();
            }
        } finally {
            ended.cancel(true);
        }
        Object value = await(ended);
        return call.invocation().getMethod().getReturnType() == void.class
                ? null
                : CompletableFuture.completedFuture(value);
    }

    private static CompletionStage<?> toStage(Object returned) throws Exception {
        return returned instanceof CompletionStage<?> stage
                ? stage
                : CompletableFuture.completedFuture(await(returned));
    }

    private static Object await(Object returned) throws Exception {
        try {
            return returned instanceof Future<?> future ? future.get() : null;
        } catch (ExecutionException wrapper) {
            throw Types.toException(wrapper.getCause());
        }
    }
}

package resilience.spring;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import org.aopalliance.intercept.MethodInterceptor;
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
    /** Set if the executor would not take the call, which then stays on the caller's thread. */
    private RejectedExecutionException rejection;

    private AsyncHop() {}

    /** Takes the place of Spring's advice, on the caller's thread. */
    static MethodInterceptor leave(MethodInterceptor async, boolean hasFallback) {
        return invocation -> {
            AsyncHop hop = new AsyncHop();
            ((ProxyMethodInvocation) invocation).setUserAttribute(ATTRIBUTE, hop);
            try {
                return async.invoke(invocation) == null ? null : hop.result;
            } catch (RejectedExecutionException full) {
                if (!hasFallback) {
                    throw full;
                }
                hop.rejection = full;
                return hop.fallBack(invocation);
            }
        };
    }

    /** The call goes down the rest of the chain, since an aspect there may check its caller. */
    private Object fallBack(MethodInvocation invocation) throws Throwable {
        Object returned = invocation.proceed();
        return invocation.getMethod().getReturnType() == void.class ? await(result) : returned;
    }

    /** Runs on the executor's thread. */
    @SuppressWarnings("try")
    static Object arrive(MethodInvocation invocation) throws Throwable {
        AsyncHop hop = of((ProxyMethodInvocation) invocation);
        if (hop.rejection != null) {
            return invocation.proceed();
        }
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
        AsyncHop hop = of(call.invocation());
        CompletableFuture<Object> result = hop.result;
        BlockingQueue<Runnable> attempts = new LinkedBlockingQueue<>();
        Executor executor = hop.rejection == null ? attempts::add : attempt -> {
            throw hop.rejection;
        };
        CompletableFuture<Object> ended = GuardedCall.flatten(
                call.protection().callAsync(attempt -> toStage(call.proceed()), executor),
                AsyncHop::toStage);
        if (hop.rejection != null) {
            ended.whenComplete((value, error) -> GuardedCall.complete(result, value, error));
            return ended;
        }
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

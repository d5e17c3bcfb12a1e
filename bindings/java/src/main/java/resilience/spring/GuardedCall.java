package resilience.spring;

import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.util.ReflectionUtils;
import resilience.Protection;
import resilience.Work;

/** One call of a guarded method. Its protection's fallbacks give a {@link Recovered}. */
record GuardedCall(Protection<Object> protection, ProxyMethodInvocation invocation,
        boolean isPooled) {

    /** What a fallback method returned: like the method's own result, it may be work for later. */
    record Recovered(Object value) {}

    /** Turns what a method returned into the stage of its work. */
    interface Staging {
        CompletionStage<?> of(Object returned) throws Exception;
    }

    /** An invocation can go down its chain of advice only once, so each attempt has a copy. */
    Object proceed() throws Exception {
        try {
            return invocation.invocableClone().proceed();
        } catch (Throwable thrown) {
            throw Types.toException(thrown);
        }
    }

    Object runBlocking() throws Exception {
        try {
            Object result = run(attempt -> proceed());
            return result instanceof Recovered recovered ? recovered.value : result;
        } catch (InterruptedException interrupted) {
            if (ReflectionUtils.declaresException(
                    invocation.getMethod(), InterruptedException.class)) {
                throw interrupted;
            }
            Thread.currentThread().interrupt();
            throw (CancellationException) new CancellationException().initCause(interrupted);
        }
    }

    Object run(Work<Object> work) throws Exception {
        return isPooled ? protection.command(work).execute() : protection.call(work);
    }

    CompletableFuture<Object> runStage() {
        return flatten(protection.callAsync(attempt -> (CompletionStage<?>) proceed()),
                CompletionStage.class::cast);
    }

    /** The call's value, or that of the work which its fallback returned. */
    static CompletableFuture<Object> flatten(CompletableFuture<Object> call, Staging staging) {
        CompletableFuture<Object> result = new CompletableFuture<>();
        call.whenComplete((value, error) -> {
            if (!(value instanceof Recovered recovered)) {
                complete(result, value, error);
                return;
            }
            try {
                staging.of(recovered.value).whenComplete(
                        (instead, failure) -> complete(result, instead, failure));
            } catch (Throwable thrown) {
                result.completeExceptionally(thrown);
            }
        });
        result.whenComplete((value, error) -> complete(call, value, error));
        return result;
    }

    static void complete(CompletableFuture<Object> future, Object value, Throwable error) {
        if (error == null) {
            future.complete(value);
        } else {
            future.completeExceptionally(unwrap(error));
        }
    }

    static Throwable unwrap(Throwable error) {
        return error instanceof CompletionException && error.getCause() != null
                ? error.getCause()
                : error;
    }
}

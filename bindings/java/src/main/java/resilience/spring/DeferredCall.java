package resilience.spring;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.springframework.util.ReflectionUtils;
import org.springframework.web.context.request.async.DeferredResult;

/**
 * Stands between Spring MVC and a method's DeferredResult, which can have only one listener. The
 * method's own timeout and callbacks still work; Spring shows them only as fields.
 */
final class DeferredCall {
    private static final Map<String, Class<?>> FIELDS = Map.of("timeoutValue", Long.class,
            "timeoutResult", Supplier.class, "timeoutCallback", Runnable.class,
            "errorCallback", Consumer.class, "completionCallback", Runnable.class);

    private volatile Pending latest;

    /** A DeferredResult of the application's, and the stage that it completes. */
    private record Pending(DeferredResult<?> source, CompletableFuture<Object> stage) {
        Object setting(String field) {
            return Types.field(DeferredResult.class, source, field);
        }
    }

    private DeferredCall() {}

    /** Whether this version's DeferredResult has the fields. Without them its timeout is lost. */
    static boolean canFollow(Class<?> deferredResult) {
        return FIELDS.entrySet().stream().allMatch(field -> ReflectionUtils
                .findField(deferredResult, field.getKey(), field.getValue()) != null);
    }

    static Object start(GuardedCall call) {
        DeferredCall relay = new DeferredCall();
        CompletableFuture<Object> ended = GuardedCall.flatten(
                call.protection().callAsync(attempt -> {
                    Pending pending = relay.follow(call.proceed());
                    // An application that listens for the end may never set the result after it.
                    if (pending.setting("completionCallback") != null) {
                        attempt.onCancel(() -> release(pending));
                    }
                    return pending.stage;
                }),
                instead -> relay.follow(instead).stage);
        return relay.answer(ended);
    }

    private Pending follow(Object returned) {
        Pending pending = new Pending((DeferredResult<?>) returned, new CompletableFuture<>());
        pending.source.setResultHandler(value -> GuardedCall.complete(pending.stage, value,
                value instanceof Throwable error ? error : null));
        latest = pending;
        return pending;
    }

    @SuppressWarnings("unchecked") // DeferredResult.onError takes a Consumer<Throwable>.
    private DeferredResult<Object> answer(CompletableFuture<Object> ended) {
        DeferredResult<Object> answer = new DeferredResult<>((Long) setting("timeoutValue"),
                () -> ((Supplier<?>) (latest == null
                        ? new Pending(new DeferredResult<>(), null)
                        : latest).setting("timeoutResult")).get());
        answer.onTimeout(() -> {
            if (setting("timeoutCallback") instanceof Runnable callback) {
                callback.run();
            }
        });
        answer.onError(error -> {
            if (setting("errorCallback") instanceof Consumer<?> callback) {
                ((Consumer<Throwable>) callback).accept(error);
            }
        });
        answer.onCompletion(() -> {
            // Once the request has expired, nobody is bound to set the result.
            boolean hasExpired = ended.cancel(true);
            Pending pending = latest;
            if (pending != null && (hasExpired || pending.stage.isDone())) {
                release(pending);
            }
        });
        ended.whenComplete((value, error) -> answer.setResult(error == null ? value : error));
        return answer;
    }

    private Object setting(String field) {
        Pending pending = latest;
        return pending == null ? null : pending.setting(field);
    }

    /** Tells the application, once, that its result is no longer awaited. */
    private static void release(Pending pending) {
        Object callback;
        synchronized (pending) {
            callback = pending.setting("completionCallback");
            pending.source.onCompletion(null);
        }
        pending.stage.cancel(false);
        if (callback instanceof Runnable listener) {
            listener.run();
        }
    }
}

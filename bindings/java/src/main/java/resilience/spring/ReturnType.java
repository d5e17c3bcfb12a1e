package resilience.spring;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletionStage;
import org.reactivestreams.Publisher;
import org.springframework.core.ResolvableType;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.Protection;
import resilience.Scope;
import resilience.reactor.Reactive;
import resilience.spring.GuardedCall.Recovered;

/** How a method's return type shows the end of its work. */
enum ReturnType {
    VALUE, STAGE, CALLABLE, DEFERRED_RESULT, MONO, FLUX,
    /** Only {@code @Async} has a thread to wait for it on. */
    FUTURE,
    /** The work goes on after the method returns, with no end that can be seen here. */
    UNOBSERVABLE;

    private static final String MVC = "org.springframework.web.servlet.mvc.method.annotation.";
    private static final String ASYNC = "org.springframework.web.context.request.async.";
    private static final List<String> LATER = List.of("java.util.concurrent.Future",
            "java.util.concurrent.CompletionStage", "java.util.concurrent.Flow$Publisher",
            "org.reactivestreams.Publisher", ASYNC + "DeferredResult", ASYNC + "WebAsyncTask",
            MVC + "ResponseBodyEmitter", MVC + "StreamingResponseBody",
            "io.reactivex.rxjava3.core.ObservableSource", "io.reactivex.rxjava3.core.SingleSource",
            "io.reactivex.rxjava3.core.MaybeSource", "io.reactivex.rxjava3.core.CompletableSource",
            "rx.Observable", "rx.Single", "rx.Completable", "kotlin.coroutines.Continuation",
            "kotlinx.coroutines.flow.Flow", "kotlinx.coroutines.Deferred");
    private static final ClassValue<Boolean> IS_LATER = new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
            return Types.isAny(type, LATER);
        }
    };

    static ReturnType of(Method method) {
        return switch (method.getReturnType().getName()) {
            case "java.util.concurrent.CompletionStage", "java.util.concurrent.CompletableFuture" ->
                    STAGE;
            case "java.util.concurrent.Future" -> FUTURE;
            case "java.util.concurrent.Callable" -> CALLABLE;
            case ASYNC + "DeferredResult" -> DEFERRED_RESULT;
            case "reactor.core.publisher.Mono" -> MONO;
            case "reactor.core.publisher.Flux", "org.reactivestreams.Publisher" -> FLUX;
            default -> endsLater(method) ? UNOBSERVABLE : VALUE;
        };
    }

    private static boolean endsLater(Method method) {
        ResolvableType returned = ResolvableType.forMethodReturnType(method);
        boolean isEntity = Types.isA(returned.toClass(), "org.springframework.http.HttpEntity");
        boolean isSuspending = Arrays.stream(method.getParameterTypes())
                .anyMatch(type -> type.getName().equals("kotlin.coroutines.Continuation"));
        return isSuspending
                || Types.isAny((isEntity ? returned.getGeneric() : returned).toClass(), LATER);
    }

    Object run(GuardedCall call) throws Exception {
        return switch (this) {
            case VALUE -> checkEnded(call.invocation().getMethod(), call.runBlocking());
            case STAGE -> call.runStage();
            case CALLABLE -> later(call);
            case DEFERRED_RESULT -> DeferredCall.start(call);
            case MONO -> Reactor.mono(call);
            case FLUX -> Reactor.flux(call);
            case FUTURE, UNOBSERVABLE -> throw new IllegalStateException("@Guarded on "
                    + call.invocation().getMethod() + ": its work cannot be followed");
        };
    }

    /** A return type of Object hides work for later. A stage keeps its seat even so. */
    private static Object checkEnded(Method method, Object result) {
        if (method.getReturnType() == Object.class && result != null
                && !(result instanceof CompletionStage) && IS_LATER.get(result.getClass())) {
            throw new IllegalStateException("@Guarded on " + method + ": it returned a "
                    + result.getClass().getName() + ", whose work would not be guarded. Declare a"
                    + " return type of Mono, Flux, CompletableFuture or DeferredResult");
        }
        return result;
    }

    /** The method runs when its Callable is called, so one that never is holds no seat. */
    @SuppressWarnings("try")
    private static Callable<Object> later(GuardedCall call) {
        Scope scope = Scope.current();
        return () -> {
            try (Scope.Opened opened = scope.open()) {
                Object result = call.run(attempt -> ((Callable<?>) call.proceed()).call());
                return result instanceof Recovered recovered
                        ? ((Callable<?>) recovered.value()).call()
                        : result;
            }
        };
    }

    /** Apart, so that it is loaded only where Reactor is. The method runs at each subscription. */
    @SuppressWarnings("unchecked") // Items pass through as they are.
    private static final class Reactor {
        static Object mono(GuardedCall call) {
            Mono<Object> work = Mono.fromCallable(call::proceed).flatMap(Reactor::toMono);
            return Reactive.mono(call.protection(), work).flatMap(value ->
                    value instanceof Recovered recovered
                            ? toMono(recovered.value())
                            : Mono.just(value));
        }

        static Object flux(GuardedCall call) {
            Flux<Object> work =
                    Mono.fromCallable(call::proceed).flatMapMany(items -> (Publisher<?>) items);
            Protection<?> protection = call.protection();
            return Reactive.flux((Protection<Publisher<Object>>) protection, work);
        }

        static Mono<Object> toMono(Object returned) {
            return returned == null ? Mono.empty() : (Mono<Object>) returned;
        }
    }
}

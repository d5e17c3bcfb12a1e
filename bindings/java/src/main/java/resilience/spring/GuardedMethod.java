package resilience.spring;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Flow;
import java.util.concurrent.Future;
import java.util.function.Supplier;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.core.MethodParameter;
import org.springframework.core.annotation.AnnotatedMethod;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.function.SingletonSupplier;
import resilience.Call;
import resilience.Engine;
import resilience.Protection;
import resilience.Scope;
import resilience.Work;

/** What one method's annotations ask for. */
final class GuardedMethod {
    /** Types whose work goes on after the method returns, with no end that can be seen here. */
    private static final Set<String> UNOBSERVABLE = Set.of(Future.class.getName(),
            Flow.Publisher.class.getName(), "org.reactivestreams.Publisher");
    private static final int UNREACHABLE = Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL;

    /** The stage that a fallback returned, told apart from any result of the work. */
    private record Pending(CompletionStage<?> stage) {}

    private final Method method;
    private final Guarded settings;
    private final boolean isAsync;
    private final int[] keyPositions;
    private final int[] originPositions;
    private final List<FallbackMethod> fallbacks;
    private final Supplier<Protection<Object>> common;

    GuardedMethod(Method method, Class<?> beanType, Supplier<Engine> engine) {
        // It also finds the annotations on an interface's method and parameters.
        AnnotatedMethod annotated = new AnnotatedMethod(method);
        this.method = method;
        settings = annotated.getMethodAnnotation(Guarded.class);
        Class<?> returned = method.getReturnType();
        isAsync = returned == CompletionStage.class || returned == CompletableFuture.class;
        keyPositions = positionsOf(annotated, Guarded.Key.class);
        originPositions = positionsOf(annotated, Guarded.Origin.class);
        fallbacks = FallbackMethod.find(settings.fallback(), method, beanType);
        String resource = settings.value().isEmpty()
                ? beanType.getSimpleName() + "." + method.getName()
                : settings.value();
        common = SingletonSupplier.of(() -> protect(engine.get(), resource));

        require((method.getModifiers() & UNREACHABLE) == 0,
                "a proxy cannot guard a private, static or final method");
        require(isAsync || !isUnobservable(returned),
                "work that ends later must be a CompletionStage or a CompletableFuture");
        require(!isAsync || !settings.pooled(), "a method that returns a stage cannot be pooled");
        require(originPositions.length <= 1, "only one parameter can be the origin");
        require(settings.fallback().isEmpty() || !fallbacks.isEmpty(), "no method `"
                + settings.fallback() + "` returns " + returned.getSimpleName()
                + " and takes the same parameters or none, and then an exception or nothing");
    }

    private static int[] positionsOf(AnnotatedMethod method, Class<? extends Annotation> mark) {
        return Arrays.stream(method.getMethodParameters())
                .filter(parameter -> parameter.hasParameterAnnotation(mark))
                .mapToInt(MethodParameter::getParameterIndex).toArray();
    }

    private static boolean isUnobservable(Class<?> type) {
        return type != null && (UNOBSERVABLE.contains(type.getName())
                || isUnobservable(type.getSuperclass())
                || Arrays.stream(type.getInterfaces()).anyMatch(GuardedMethod::isUnobservable));
    }

    private void require(boolean holds, String problem) {
        if (!holds) {
            throw new IllegalStateException("@Guarded on " + method + ": " + problem);
        }
    }

    private Protection<Object> protect(Engine engine, String resource) {
        Protection<Object> protection = engine.guard(resource).protect();
        for (Class<? extends Exception> type : settings.ignoreExceptions()) {
            protection = protection.ignore(type);
        }
        for (Class<? extends Exception> type : settings.retryOn()) {
            protection = protection.retryOn(type);
        }
        return protection;
    }

    @SuppressWarnings("try")
    Object invoke(ProxyMethodInvocation invocation) throws Exception {
        Object[] arguments = invocation.getArguments();
        Object caller = originPositions.length == 0 ? null : arguments[originPositions[0]];
        String origin = Objects.toString(caller, "");
        Protection<Object> protection = common.get().with(callOf(arguments, origin));
        for (FallbackMethod fallback : fallbacks) {
            protection = protection.fallback(fallback.causeType(), cause -> {
                Object value = fallback.invoke(invocation.getThis(), arguments, cause);
                return isAsync ? new Pending((CompletionStage<?>) value) : value;
            });
        }
        Scope scope = Scope.current();
        if (!settings.entrance().isEmpty()) {
            scope = new Scope(settings.entrance(), origin.isEmpty() ? scope.origin() : origin);
        }
        try (Scope.Opened opened = scope.open()) {
            return isAsync ? runAsync(protection, invocation) : run(protection, invocation);
        }
    }

    private Call callOf(Object[] arguments, String origin) {
        Call call = settings.inbound() ? Call.DEFAULT.withInbound(true) : Call.DEFAULT;
        if (keyPositions.length != 0) {
            call = call.withKeys(
                    Arrays.stream(keyPositions).mapToObj(at -> arguments[at]).toArray());
        }
        return origin.isEmpty() ? call : call.withOrigin(origin);
    }

    private Object run(Protection<Object> protection, ProxyMethodInvocation invocation)
            throws Exception {
        Work<Object> work = attempt -> proceed(invocation);
        try {
            return settings.pooled() ? protection.command(work).execute() : protection.call(work);
        } catch (InterruptedException interrupted) {
            if (ReflectionUtils.declaresException(method, InterruptedException.class)) {
                throw interrupted;
            }
            Thread.currentThread().interrupt();
            throw (CancellationException) new CancellationException().initCause(interrupted);
        }
    }

    private static CompletableFuture<Object> runAsync(
            Protection<Object> protection, ProxyMethodInvocation invocation) {
        CompletableFuture<Object> call =
                protection.callAsync(attempt -> (CompletionStage<?>) proceed(invocation));
        CompletableFuture<Object> result = call.thenCompose(GuardedMethod::toStage);
        // Cancelling a dependent future does not reach the one that it depends on.
        result.whenComplete((value, error) -> call.cancel(true));
        return result;
    }

    private static CompletionStage<Object> toStage(Object value) {
        return value instanceof Pending pending
                ? pending.stage.thenApply(recovered -> recovered)
                : CompletableFuture.completedFuture(value);
    }

    /** An invocation can go down its chain of advice only once, so each attempt has a copy. */
    private static Object proceed(ProxyMethodInvocation invocation) throws Exception {
        try {
            return invocation.invocableClone().proceed();
        } catch (Throwable thrown) {
            ReflectionUtils.rethrowException(thrown);
            throw new AssertionError(thrown);
        }
    }
}

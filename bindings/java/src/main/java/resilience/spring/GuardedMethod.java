package resilience.spring;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.core.MethodParameter;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotatedMethod;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.function.SingletonSupplier;
import resilience.Call;
import resilience.Engine;
import resilience.Protection;
import resilience.RejectedException;
import resilience.Scope;
import resilience.spring.GuardedCall.Recovered;

/** What one method's annotations ask for. */
final class GuardedMethod {
    private static final int UNREACHABLE = Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL;

    final Method method;
    final ReturnType returnType;

    private final Guarded settings;
    private final BeanFactory beans;
    private final String entrance;
    private final boolean isAsync;
    private final int[] keyPositions;
    private final int[] originPositions;
    private final List<FallbackMethod> fallbacks;
    private final Supplier<Protection<Object>> common;

    /**
     * Checks the annotations, and throws if they cannot work.
     *
     * @param type the bean's class, or the interface that a generated client implements
     * @param isAsync whether the method runs under {@code @Async}
     */
    GuardedMethod(Method method, Class<?> type, boolean isAsync, BeanFactory beans) {
        // It also finds the annotations on an interface's parameters.
        AnnotatedMethod annotated = new AnnotatedMethod(method);
        this.method = method;
        this.isAsync = isAsync;
        this.beans = beans;
        settings = settingsOf(method, type);
        returnType = ReturnType.of(method);
        keyPositions = positionsOf(annotated, Guarded.Key.class);
        originPositions = positionsOf(annotated, Guarded.Origin.class);
        String fallback = settings.fallback().isEmpty() && hasFallbackClass()
                ? method.getName()
                : settings.fallback();
        fallbacks = FallbackMethod.find(
                fallback, method, hasFallbackClass() ? settings.fallbackClass() : type);
        String resource = settings.value().isEmpty()
                ? type.getSimpleName() + "." + method.getName()
                : resolve(settings.value());
        entrance = resolve(settings.entrance());
        // Asking for the engine now would make it before the other post-processors exist.
        common = SingletonSupplier.of(() -> protect(beans.getBean(Engine.class), resource));
        check(fallback);
    }

    /** The method's own annotation, or else its type's, or null. */
    static Guarded settingsOf(Method method, Class<?> type) {
        Guarded found = AnnotatedElementUtils.findMergedAnnotation(method, Guarded.class);
        if (found == null && Modifier.isPublic(method.getModifiers()) && !method.isDefault()
                && !Modifier.isStatic(method.getModifiers())
                && !ReflectionUtils.isObjectMethod(method)) {
            found = AnnotatedElementUtils.findMergedAnnotation(type, Guarded.class);
            found = found == null || method.getName().equals(found.fallback()) ? null : found;
        }
        // A fallback class inherits the annotations of the interface that it stands in for.
        return found == null || found.fallbackClass().isAssignableFrom(type) ? null : found;
    }

    /** Left as it is, a placeholder would name a resource that no rule covers. */
    private String resolve(String name) {
        String resolved = beans instanceof ConfigurableBeanFactory factory
                ? factory.resolveEmbeddedValue(name)
                : name;
        require(resolved != null && !resolved.contains("${"), "no property gives " + name);
        return resolved;
    }

    private boolean hasFallbackClass() {
        return settings.fallbackClass() != void.class;
    }

    private static int[] positionsOf(AnnotatedMethod method, Class<? extends Annotation> mark) {
        return Arrays.stream(method.getMethodParameters())
                .filter(parameter -> parameter.hasParameterAnnotation(mark))
                .mapToInt(MethodParameter::getParameterIndex).toArray();
    }

    private void check(String fallback) {
        require((method.getModifiers() & UNREACHABLE) == 0,
                "a proxy cannot guard a private, static or final method");
        require(returnType != ReturnType.UNOBSERVABLE
                        && (returnType != ReturnType.FUTURE || isAsync),
                "work that ends later must be a CompletionStage, a CompletableFuture, a Mono, "
                        + "a Flux, a Callable or a DeferredResult");
        require(returnType != ReturnType.DEFERRED_RESULT
                        || DeferredCall.canFollow(method.getReturnType()),
                "this version of Spring's DeferredResult is not known. Return a CompletableFuture");
        require(!settings.pooled() || isAsync || returnType == ReturnType.VALUE
                        || returnType == ReturnType.CALLABLE,
                "a method that returns work for later cannot be pooled");
        require(originPositions.length <= 1, "only one parameter can be the origin");
        require(fallback.isEmpty() || !fallbacks.isEmpty(), "no method `" + fallback + "` returns "
                + method.getReturnType().getSimpleName()
                + " and takes the same parameters or none, and then an exception or nothing");
        for (int position : keyPositions) {
            Class<?> key = method.getParameterTypes()[position];
            boolean isOpen = key == Object.class
                    || Modifier.isAbstract(key.getModifiers()) && !key.isArray();
            require(isOpen || Call.isKeyType(key), "the key's type, " + key.getSimpleName()
                    + ", has no toString() of its own, so no two calls would have the same key");
        }
    }

    /** A fallback class that is no bean must stop the start too, once all beans are known. */
    void checkFallbackBean() {
        require(!hasFallbackClass() || beans.getBeanProvider(settings.fallbackClass())
                .getIfUnique() != null, "there must be one bean of " + settings.fallbackClass());
    }

    boolean hasFallback() {
        return !fallbacks.isEmpty();
    }

    boolean answersRefusals() {
        return fallbacks.stream().anyMatch(
                fallback -> fallback.causeType().isAssignableFrom(RejectedException.class));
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
        return protection.ignoreIf(Errors::isCallers).readHttp(Errors::replyOf);
    }

    @SuppressWarnings("try")
    Object invoke(ProxyMethodInvocation invocation) throws Exception {
        Object[] arguments = invocation.getArguments();
        Object caller = originPositions.length == 0 ? null : arguments[originPositions[0]];
        String origin = Objects.toString(caller, "");
        Protection<Object> protection = common.get().with(callOf(arguments, origin));
        AtomicBoolean hasFallenBack = CacheBypass.flagOf(invocation);
        for (FallbackMethod fallback : fallbacks) {
            protection = protection.fallback(fallback.causeType(), cause -> {
                if (hasFallenBack != null) {
                    hasFallenBack.set(true);
                }
                Object bean = hasFallbackClass()
                        ? beans.getBean(settings.fallbackClass())
                        : invocation.getThis();
                Object value = fallback.invoke(bean, arguments, cause);
                return returnType == ReturnType.FLUX ? value : new Recovered(value);
            });
        }
        Scope scope = Scope.current();
        if (!entrance.isEmpty()) {
            scope = new Scope(entrance, origin.isEmpty() ? scope.origin() : origin);
        }
        GuardedCall call = new GuardedCall(protection, invocation, settings.pooled());
        try (Scope.Opened opened = scope.open()) {
            return isAsync ? AsyncHop.run(call) : returnType.run(call);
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
}

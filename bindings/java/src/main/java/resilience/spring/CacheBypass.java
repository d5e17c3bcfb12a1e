package resilience.spring;

import java.util.Objects;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.atomic.AtomicBoolean;
import org.aopalliance.intercept.MethodInvocation;
import org.reactivestreams.Publisher;
import org.springframework.aop.ProxyMethodInvocation;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Keeps a fallback's result out of the method's cache, which would serve it long after the outage.
 * A cache stores no error, so the value passes through the cache as one.
 */
final class CacheBypass {
    private static final String HAS_FALLEN_BACK = CacheBypass.class.getName();

    @SuppressWarnings("serial") // It never leaves the call.
    private static final class Uncached extends RuntimeException {
        final Object value;

        Uncached(Object value) {
            super("a fallback's result is not cached", null, false, false);
            this.value = value;
        }
    }

    private CacheBypass() {}

    /** What the guard sets once it has run a fallback, or null if no cache is outside it. */
    static AtomicBoolean flagOf(ProxyMethodInvocation call) {
        return (AtomicBoolean) call.getUserAttribute(HAS_FALLEN_BACK);
    }

    /** The advice just inside the cache. */
    static Object hide(MethodInvocation call, ReturnType type) throws Throwable {
        ProxyMethodInvocation shared = (ProxyMethodInvocation) call;
        AtomicBoolean hasFallenBack =
                Objects.requireNonNullElseGet(flagOf(shared), AtomicBoolean::new);
        shared.setUserAttribute(HAS_FALLEN_BACK, hasFallenBack);
        Object result = call.proceed();
        return switch (type) {
            case STAGE -> ((CompletionStage<?>) result)
                    .thenApply(value -> check(hasFallenBack, value));
            case MONO, FLUX -> Reactor.hide(result, hasFallenBack);
            default -> check(hasFallenBack, result);
        };
    }

    private static Object check(AtomicBoolean hasFallenBack, Object value) {
        if (hasFallenBack.get()) {
            throw new Uncached(value);
        }
        return value;
    }

    /** The advice just outside it. */
    static Object restore(MethodInvocation call, ReturnType type) throws Throwable {
        try {
            Object result = call.proceed();
            return switch (type) {
                case STAGE -> ((CompletionStage<?>) result).handle(CacheBypass::valueOf);
                case MONO, FLUX -> Reactor.restore(result);
                default -> result;
            };
        } catch (Uncached passed) {
            return passed.value;
        }
    }

    private static Object valueOf(Object value, Throwable error) {
        if (error == null) {
            return value;
        }
        Throwable cause = GuardedCall.unwrap(error);
        if (cause instanceof Uncached passed) {
            return passed.value;
        }
        throw new CompletionException(cause);
    }

    /** Apart, so that it is loaded only where Reactor is. */
    private static final class Reactor {
        static Object hide(Object result, AtomicBoolean hasFallenBack) {
            return result instanceof Mono<?> one
                    ? one.doOnSuccess(value -> check(hasFallenBack, value))
                    : Flux.from((Publisher<?>) result)
                            .doOnComplete(() -> check(hasFallenBack, null));
        }

        static Object restore(Object result) {
            return result instanceof Mono<?> one
                    ? one.cast(Object.class)
                            .onErrorResume(Uncached.class, passed -> Mono.justOrEmpty(passed.value))
                    : Flux.from((Publisher<?>) result).onErrorComplete(Uncached.class);
        }
    }
}

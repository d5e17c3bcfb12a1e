package resilience.boot;

import java.lang.reflect.Method;
import org.springframework.web.method.annotation.ExceptionHandlerMethodResolver;
import resilience.RejectedException;
import resilience.TimedOutException;

/**
 * Finds an application's own handlers of a refusal or a timeout. One that takes every exception
 * does not count: it was not written for a refusal, and would answer it as a fault.
 */
final class OwnHandlers {
    private static final ClassValue<ExceptionHandlerMethodResolver> RESOLVERS = new ClassValue<>() {
        @Override
        protected ExceptionHandlerMethodResolver computeValue(Class<?> type) {
            return new ExceptionHandlerMethodResolver(type);
        }
    };

    private OwnHandlers() {}

    /** Whether it is a refusal or a timeout that this controller or advice has no handler for. */
    static boolean isForTheFilter(Throwable error, Class<?> owner) {
        if (RejectedException.in(error).isEmpty() && TimedOutException.in(error).isEmpty()) {
            return false;
        }
        ExceptionHandlerMethodResolver resolver = RESOLVERS.get(owner);
        Method method = resolver.resolveMethodByThrowable(error);
        return method == null
                || method.equals(resolver.resolveMethodByExceptionType(RuntimeException.class));
    }
}

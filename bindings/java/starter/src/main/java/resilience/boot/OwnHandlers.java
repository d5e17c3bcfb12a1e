package resilience.boot;

import java.lang.reflect.Method;
import java.util.stream.Stream;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.method.annotation.ExceptionHandlerMethodResolver;

/**
 * Finds an application's own handlers of an error. One that takes every exception does not count:
 * it was not written for a refusal, and would answer it as a fault.
 */
final class OwnHandlers {
    private static final ClassValue<ExceptionHandlerMethodResolver> RESOLVERS = new ClassValue<>() {
        @Override
        protected ExceptionHandlerMethodResolver computeValue(Class<?> type) {
            return new ExceptionHandlerMethodResolver(type);
        }
    };

    private OwnHandlers() {}

    static Stream<Class<?>> adviceIn(ListableBeanFactory beans) {
        return Stream.of(beans.getBeanNamesForAnnotation(ControllerAdvice.class))
                .map(name -> beans.getType(name, false));
    }

    static boolean handles(Class<?> owner, Class<? extends Throwable> error) {
        ExceptionHandlerMethodResolver resolver = RESOLVERS.get(owner);
        Method method = resolver.resolveMethodByExceptionType(error);
        return method != null
                && !method.equals(resolver.resolveMethodByExceptionType(RuntimeException.class));
    }
}

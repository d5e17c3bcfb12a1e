package resilience;

import java.lang.reflect.UndeclaredThrowableException;
import java.util.Optional;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import java.util.function.Predicate;

/**
 * Looks through the exceptions that only carry another out of {@code join()}, {@code get()},
 * Reactor's {@code block()} or a proxy. A hook is asked about the wrapper first.
 */
final class Wrappers {
    /** A chain of causes can be a loop. */
    static final int MAX_DEPTH = 32;

    private Wrappers() {}

    /** The error that is carried, or this one if it is no wrapper. */
    static Exception unwrap(Exception error) {
        Exception inner = error;
        for (int depth = 0; depth < MAX_DEPTH && isWrapper(inner)
                && inner.getCause() instanceof Exception cause; depth++) {
            inner = cause;
        }
        return inner;
    }

    /** The error itself, or the first of its causes, that has this type. */
    static <E> Optional<E> find(Class<E> type, Throwable error) {
        for (int depth = 0; error != null && depth < MAX_DEPTH; depth++) {
            if (type.isInstance(error)) {
                return Optional.of(type.cast(error));
            }
            error = error.getCause();
        }
        return Optional.empty();
    }

    static boolean test(Predicate<Exception> hook, Exception error) {
        Exception inner = unwrap(error);
        return hook.test(error) || inner != error && hook.test(inner);
    }

    static <R> R read(Function<? super Exception, R> hook, Exception error) {
        Exception inner = unwrap(error);
        R found = hook.apply(error);
        return found != null || inner == error ? found : hook.apply(inner);
    }

    private static boolean isWrapper(Exception error) {
        return error instanceof CompletionException || error instanceof ExecutionException
                || error instanceof UndeclaredThrowableException
                || error.getClass().getName().equals("reactor.core.Exceptions$ReactiveException");
    }
}

package resilience;

import io.micrometer.context.ContextRegistry;
import io.micrometer.context.ContextSnapshot;
import io.micrometer.context.ContextSnapshotFactory;
import io.micrometer.context.integration.Slf4jThreadLocalAccessor;
import java.util.function.Supplier;

/**
 * What follows work to another thread: the {@link Scope} and the context class loader. With
 * Micrometer's context-propagation on the class path, so do SLF4J's MDC and every thread-local that
 * is registered with it, such as Spring Security's context.
 */
public final class ThreadContext {
    private static final boolean HAS_MICROMETER =
            isPresent("io.micrometer.context.ContextSnapshotFactory");
    private static final Scope.Opened NOTHING = () -> {};

    final Scope scope = Scope.current();
    private final ClassLoader loader = Thread.currentThread().getContextClassLoader();
    private final Supplier<Scope.Opened> threadLocals =
            HAS_MICROMETER ? Micrometer.capture() : () -> NOTHING;

    /** Apart, so that it is loaded only where its library is. */
    private static final class Micrometer {
        static final ContextSnapshotFactory REGISTERED = factory(ContextRegistry.getInstance());
        /** Registering the MDC for the whole application would change what Reactor does to it. */
        static final ContextSnapshotFactory MDC = factory(
                isPresent("org.slf4j.MDC")
                        && isPresent("io.micrometer.context.integration.Slf4jThreadLocalAccessor")
                        ? new ContextRegistry()
                                .registerThreadLocalAccessor(new Slf4jThreadLocalAccessor())
                        : new ContextRegistry());

        /** A thread that completes a stage may be serving another user, whose values must go. */
        static ContextSnapshotFactory factory(ContextRegistry registry) {
            return ContextSnapshotFactory.builder().contextRegistry(registry).clearMissing(true)
                    .build();
        }

        static Supplier<Scope.Opened> capture() {
            ContextSnapshot mdc = MDC.captureAll();
            ContextSnapshot registered = REGISTERED.captureAll();
            return () -> {
                ContextSnapshot.Scope outer = mdc.setThreadLocals();
                ContextSnapshot.Scope inner = registered.setThreadLocals();
                return () -> {
                    inner.close();
                    outer.close();
                };
            };
        }
    }

    private ThreadContext() {}

    /** This thread's context. */
    public static ThreadContext capture() {
        return new ThreadContext();
    }

    /** Makes it this thread's context, until the result is closed. */
    public Scope.Opened open() {
        Thread thread = Thread.currentThread();
        ClassLoader own = thread.getContextClassLoader();
        Scope.Opened locals = threadLocals.get();
        Scope.Opened opened = scope.open();
        thread.setContextClassLoader(loader);
        return () -> {
            thread.setContextClassLoader(own);
            opened.close();
            locals.close();
        };
    }

    private static boolean isPresent(String name) {
        try {
            Class.forName(name, false, ThreadContext.class.getClassLoader());
            return true;
        } catch (ClassNotFoundException | LinkageError absent) {
            return false;
        }
    }
}

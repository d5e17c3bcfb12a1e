package resilience.boot;

import io.micrometer.context.ThreadLocalAccessor;
import java.util.function.Supplier;
import resilience.Scope;

/**
 * Lets Micrometer's context propagation carry the {@link Scope}. The value is a supplier because a
 * request's Reactor context is made before its route is known.
 */
public final class ScopeAccessor implements ThreadLocalAccessor<Supplier<Scope>> {
    /** For the service loader. */
    public ScopeAccessor() {}

    @Override
    public Object key() {
        return Scope.class;
    }

    @Override
    public Supplier<Scope> getValue() {
        Scope scope = Scope.current();
        return scope == Scope.NONE ? null : () -> scope;
    }

    @Override
    public void setValue(Supplier<Scope> scope) {
        scope.get().open();
    }

    @Override
    public void setValue() {
        Scope.NONE.open();
    }
}

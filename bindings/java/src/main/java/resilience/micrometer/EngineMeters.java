package resilience.micrometer;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Predicate;
import resilience.Engine;
import resilience.Guard;
import resilience.Subscription;

/**
 * Meters for each resource that this process has a guard of, now or later, with the names of the
 * Prometheus text. They are read when the registry publishes, and cost a call nothing.
 */
public final class EngineMeters implements MeterBinder, AutoCloseable {
    private record Binding(MeterRegistry registry, String resource) {}

    private final Engine engine;
    private final Predicate<String> isWanted;
    private final List<Subscription> subscriptions = new ArrayList<>();
    /** A registry holds what it measures only weakly. */
    private final Map<Binding, GuardMeters> bound = new HashMap<>();

    /** Meters for every resource. */
    public EngineMeters(Engine engine) {
        this(engine, resource -> true);
    }

    /** Meters for some resources. Leave out any whose names are without number. */
    public EngineMeters(Engine engine, Predicate<String> isWanted) {
        this.engine = Objects.requireNonNull(engine, "engine");
        this.isWanted = Objects.requireNonNull(isWanted, "isWanted");
    }

    @Override
    public synchronized void bindTo(MeterRegistry registry) {
        subscriptions.add(engine.onGuard(guard -> {
            if (isWanted.test(guard.resource())) {
                bind(guard, registry);
            }
        }));
    }

    private synchronized void bind(Guard guard, MeterRegistry registry) {
        bound.computeIfAbsent(new Binding(registry, guard.resource()),
                binding -> new GuardMeters(guard, registry));
    }

    /** Removes the meters, and adds no more. */
    @Override
    public synchronized void close() {
        subscriptions.forEach(Subscription::close);
        subscriptions.clear();
        bound.values().forEach(GuardMeters::remove);
        bound.clear();
    }
}

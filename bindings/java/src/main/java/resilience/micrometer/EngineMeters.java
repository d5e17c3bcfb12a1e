package resilience.micrometer;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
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

    private static final class FirstResources implements Predicate<String> {
        private static final int MAX_RESOURCES = 1000;

        private final Set<String> measured = new HashSet<>();

        @Override
        public synchronized boolean test(String resource) {
            if (measured.size() < MAX_RESOURCES && measured.add(resource)
                    && measured.size() == MAX_RESOURCES) {
                System.getLogger("resilience").log(Level.WARNING, MAX_RESOURCES + " resources have"
                        + " meters, and no more get any. Give EngineMeters a predicate to choose");
            }
            return measured.contains(resource);
        }
    }

    private final Engine engine;
    private final Predicate<String> isWanted;
    private final List<Subscription> subscriptions = new ArrayList<>();
    /** A registry holds what it measures only weakly. */
    private final Map<Binding, GuardMeters> bound = new HashMap<>();

    /** Meters for the first 1,000 resources. Names can be without number, and meters never go. */
    public EngineMeters(Engine engine) {
        this(engine, new FirstResources());
    }

    /** Meters for the resources that pass a test, however many those are. */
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

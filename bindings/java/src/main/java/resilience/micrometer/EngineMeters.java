package resilience.micrometer;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Queue;
import java.util.function.Predicate;
import resilience.Engine;
import resilience.Guard;
import resilience.Subscription;

/**
 * Meters for each resource that this process has a guard of, now or later, with the names of the
 * Prometheus text. They are read when the registry publishes, and cost a call nothing.
 *
 * <p>Names can be without number, so meters last only as long as their guard. This holds on to the
 * newest guards, as many as have meters that fit in a tenth of the heap.
 */
public final class EngineMeters implements MeterBinder, AutoCloseable {
    private static final long BYTES_PER_RESOURCE = 25_000;
    private static final Cleaner CLEANER = Cleaner.create();

    private record Binding(MeterRegistry registry, String resource) {}

    private final Engine engine;
    private final Predicate<String> isWanted;
    private final long maxHeld;
    private final Queue<Guard> held = new ArrayDeque<>();
    private final List<MeterRegistry> registries = new ArrayList<>();
    private final List<Subscription> subscriptions = new ArrayList<>();
    /** A registry holds what it measures only weakly. */
    private final Map<Binding, GuardMeters> bound = new HashMap<>();

    /** Meters for every resource. */
    public EngineMeters(Engine engine) {
        this(engine, resource -> true);
    }

    /** Meters for the resources that pass a test. */
    public EngineMeters(Engine engine, Predicate<String> isWanted) {
        this(engine, isWanted, Runtime.getRuntime().maxMemory() / 10 / BYTES_PER_RESOURCE);
    }

    EngineMeters(Engine engine, Predicate<String> isWanted, long maxHeld) {
        this.engine = Objects.requireNonNull(engine, "engine");
        this.isWanted = Objects.requireNonNull(isWanted, "isWanted");
        this.maxHeld = maxHeld;
    }

    @Override
    public synchronized void bindTo(MeterRegistry registry) {
        registries.add(registry);
        subscriptions.add(engine.onGuard(guard -> {
            if (isWanted.test(guard.resource())) {
                bind(guard, registry);
            }
        }));
    }

    private synchronized void bind(Guard guard, MeterRegistry registry) {
        bound.computeIfAbsent(new Binding(registry, guard.resource()),
                binding -> new GuardMeters(guard, registry)).follow(guard);
        CLEANER.register(guard, removal(new WeakReference<>(this), guard.resource()));
        held.add(guard);
        if (held.size() > maxHeld) {
            held.remove();
        }
    }

    /** Its owner holds guards, so a strong reference from the cleaner would keep them for ever. */
    private static Runnable removal(Reference<EngineMeters> owner, String resource) {
        return () -> Optional.ofNullable(owner.get()).ifPresent(it -> it.removeUnguarded(resource));
    }

    /** A later guard of the same resource may have taken its meters over. */
    private synchronized void removeUnguarded(String resource) {
        for (MeterRegistry registry : registries) {
            Binding binding = new Binding(registry, resource);
            if (bound.containsKey(binding) && !bound.get(binding).hasGuard()) {
                bound.remove(binding).remove();
            }
        }
    }

    /** Removes the meters, and adds no more. */
    @Override
    public synchronized void close() {
        subscriptions.forEach(Subscription::close);
        subscriptions.clear();
        bound.values().forEach(GuardMeters::remove);
        bound.clear();
        held.clear();
    }
}

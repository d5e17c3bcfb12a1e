package resilience.micrometer;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.SortedMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.ToLongFunction;
import resilience.BreakerState;
import resilience.EngineException;
import resilience.Force;
import resilience.Guard;
import resilience.Reason;
import resilience.Stats;

/** One resource's meters in one registry. */
final class GuardMeters {
    private static final String PREFIX = "resilience.";
    private static final String BUCKETS = "call.duration.histogram";

    private final MeterRegistry registry;
    private final Tags resource;
    private final List<Meter> meters = new ArrayList<>();
    private volatile Reference<Guard> guard;
    private volatile Stats last;
    private volatile SortedMap<Duration, Long> histogram;

    GuardMeters(Guard guard, MeterRegistry registry) {
        follow(guard);
        this.registry = registry;
        resource = Tags.of("resource", guard.resource());
        last = guard.stats();
        histogram = guard.histogram();

        counter("admissions", Stats::admitted);
        counter("calls", Stats::succeeded, "outcome", "success");
        counter("calls", Stats::failed, "outcome", "failure");
        counter("calls", Stats::timedOut, "outcome", "timeout");
        counter("calls", Stats::cancelled, "outcome", "cancelled");
        for (Reason reason : Reason.values()) {
            counter("rejections", stats -> stats.refusedBy().get(reason),
                    "reason", reason.label(), "enforced", "true");
        }
        counter("rejections", Stats::shadowed, "reason", "shadow", "enforced", "false");
        counter("retries", Stats::retries, "result", "granted");
        counter("retries", Stats::retriesDenied, "result", "denied");
        counter("fallbacks", Stats::fallbacks);
        counter("permits.reclaimed", Stats::recovered);
        counter("breaker.transitions", Stats::breakerOpened, "to", "open");
        counter("breaker.transitions", Stats::breakerHalfOpened, "to", "half_open");
        counter("breaker.transitions", Stats::breakerClosed, "to", "closed");

        gauge("inflight", Stats::inFlight);
        for (var state : List.of(BreakerState.CLOSED, BreakerState.HALF_OPEN, BreakerState.OPEN)) {
            gauge("breaker.state", stats -> stats.breaker() == state ? 1 : 0, "state",
                    label(state));
        }
        for (Force force : List.of(Force.OPEN, Force.CLOSED)) {
            gauge("breaker.forced", stats -> stats.forced() == force ? 1 : 0, "state",
                    label(force));
        }
        meters.add(FunctionTimer.builder(PREFIX + "call.duration", this,
                        own -> timedCalls(own.read()), own -> own.read().totalTime().toNanos(),
                        TimeUnit.NANOSECONDS)
                .tags(resource).register(registry));
        // Micrometer fills a timer's buckets only from single calls, so each is a counter here.
        for (Duration edge : histogram.keySet()) {
            String seconds = BigDecimal.valueOf(edge.toNanos(), 9).stripTrailingZeros()
                    .toPlainString();
            meters.add(FunctionCounter.builder(PREFIX + BUCKETS, this, own -> own.callsUnder(edge))
                    .tags(resource.and("le", seconds)).register(registry));
        }
        counter(BUCKETS, GuardMeters::timedCalls, "le", "+Inf");
    }

    void follow(Guard newest) {
        guard = new WeakReference<>(newest);
    }

    boolean hasGuard() {
        return !guard.refersTo(null);
    }

    void remove() {
        meters.forEach(registry::remove);
    }

    private static long timedCalls(Stats stats) {
        return stats.succeeded() + stats.failed() + stats.timedOut();
    }

    private static String label(Enum<?> value) {
        return value.name().toLowerCase(Locale.ROOT);
    }

    private void counter(String name, ToLongFunction<Stats> figure, String... tags) {
        meters.add(FunctionCounter
                .builder(PREFIX + name, this, own -> figure.applyAsLong(own.read()))
                .tags(resource.and(tags)).register(registry));
    }

    private void gauge(String name, ToLongFunction<Stats> figure, String... tags) {
        meters.add(Gauge.builder(PREFIX + name, this, own -> figure.applyAsLong(own.read()))
                .tags(resource.and(tags)).register(registry));
    }

    private long callsUnder(Duration edge) {
        histogram = ask(Guard::histogram).orElse(histogram);
        return histogram.get(edge);
    }

    private Stats read() {
        last = ask(Guard::stats).orElse(last);
        return last;
    }

    private <T> Optional<T> ask(Function<Guard, T> question) {
        try {
            return Optional.ofNullable(guard.get()).map(question);
        } catch (EngineException closed) {
            // A registry publishes once more at shutdown, and one error would lose all its meters.
            return Optional.empty();
        }
    }
}

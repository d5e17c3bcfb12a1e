package resilience;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;
import resilience.micrometer.EngineMeters;

/** Our side of each row. It is in the library's package only to time the bare crossing. */
public class Ours extends Warmed {
    private static final Scope REQUEST = new Scope("/order/{id}", "checkout");

    private final MeterRegistry meters = new SimpleMeterRegistry();
    private final TokenBucket bucket =
            new TokenBucket(Load.HUGE_RATE, Duration.ofSeconds(1), Load.HUGE_RATE);
    private final Permit[] permits = new Permit[Load.IN_FLIGHT];
    private int oldest;
    private Engine engine;
    private Engine sharedEngine;
    private Options sharedOptions;
    private Guard keyed;
    private Guard three;
    private Protection<Integer> guarded;
    private Protection<Integer> tight;
    private Protection<Integer> shared;
    private Protection<Integer> pool;

    private static Rule bucket(String resource, int perSecond) {
        return Rule.limit(resource, perSecond + "/s").with("burst", perSecond);
    }

    private static Rule breaker(String resource) {
        return Rule.breaker(resource).with("error_ratio", 0.5);
    }

    /** A limit, a bulkhead and a breaker. */
    static Rules threeRules(String resource, int perSecond) {
        return Rules.of(bucket(resource, perSecond), Rule.bulkhead(resource, Load.SEATS),
                breaker(resource)).source("at-" + perSecond);
    }

    @Setup
    public void open() {
        engine = Engine.open(Rules.of(bucket("keyed", Load.HUGE_RATE).with("per", "key"),
                Rule.bulkhead("pool", Load.POOL_THREADS).with("isolation", "thread"),
                breaker("pool"), Rule.timeout("pool", Load.TIMEOUT)));
        engine.load(threeRules("three", Load.HUGE_RATE));
        engine.load(threeRules("tight", Load.EVERYDAY_RATE));
        new EngineMeters(engine).bindTo(meters);
        keyed = engine.guard("keyed");
        three = engine.guard("three");
        guarded = three.protect();
        tight = engine.guard("tight").<Integer>protect().fallback(cause -> Load.FALLBACK);
        pool = engine.guard("pool").protect();
        sharedOptions = Engine.options().shared("bench-java-" + ProcessHandle.current().pid());
        sharedEngine = sharedOptions.rules(threeRules("three", Load.HUGE_RATE)).open();
        shared = sharedEngine.guard("three").protect();
    }

    @TearDown
    public void close() {
        engine.close();
        sharedEngine.close();
        sharedOptions.removeSegment();
    }

    @Benchmark
    public long floor() {
        return Native.nowNs(engine.handle);
    }

    @Benchmark
    public void bucket() {
        Load.require(bucket.tryAcquire());
    }

    @Benchmark
    public void keyed(Load load) {
        Load.require(keyed.allow(load.key()));
    }

    @Benchmark
    public Integer guarded(Load load) {
        return guarded.get(load.work());
    }

    @Benchmark
    @SuppressWarnings("try")
    public Integer guardedInRequest(Load load) {
        try (Scope.Opened opened = REQUEST.open()) {
            return guarded.get(load.work());
        }
    }

    @Benchmark
    public Integer guardedShared(Load load) {
        return shared.get(load.work());
    }

    @Benchmark
    public Integer guardedRefused(Load load) {
        return tight.get(load.work());
    }

    @Benchmark
    public Integer guardedFailing(Load load) {
        try {
            return guarded.get(load.failingWork());
        } catch (Load.Failure failure) {
            return Load.FALLBACK;
        }
    }

    @Benchmark
    public void inFlight() {
        if (permits[oldest] != null) {
            permits[oldest].succeed();
        }
        permits[oldest] = three.enter();
        oldest = (oldest + 1) % Load.IN_FLIGHT;
    }

    @Benchmark
    public Integer pooled(Load load) {
        return pool.get(load.work());
    }
}

package resilience;

import io.github.resilience4j.bulkhead.Bulkhead;
import io.github.resilience4j.bulkhead.BulkheadConfig;
import io.github.resilience4j.bulkhead.BulkheadRegistry;
import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.github.resilience4j.circuitbreaker.CircuitBreakerRegistry;
import io.github.resilience4j.micrometer.tagged.TaggedBulkheadMetrics;
import io.github.resilience4j.micrometer.tagged.TaggedCircuitBreakerMetrics;
import io.github.resilience4j.micrometer.tagged.TaggedRateLimiterMetrics;
import io.github.resilience4j.ratelimiter.RateLimiter;
import io.github.resilience4j.ratelimiter.RateLimiterConfig;
import io.github.resilience4j.ratelimiter.RateLimiterRegistry;
import io.github.resilience4j.ratelimiter.RequestNotPermitted;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.Supplier;
import org.openjdk.jmh.annotations.Benchmark;

/**
 * The same three policies, decorated once, with no stack traces and an unfair semaphore. They are
 * bound to Micrometer's plainest registry, which unlike our statistics keeps no histogram.
 */
public class Resilience4j extends Warmed {
    private final MeterRegistry meters = new SimpleMeterRegistry();
    private final RateLimiterRegistry limiters = RateLimiterRegistry.ofDefaults();
    private final BulkheadRegistry bulkheads = BulkheadRegistry.ofDefaults();
    private final CircuitBreakerRegistry breakers = CircuitBreakerRegistry.ofDefaults();
    private final RateLimiter limiter = limiter("r", Load.HUGE_RATE);
    private final Bulkhead bulkhead = bulkheads.bulkhead("r", BulkheadConfig.custom()
            .maxConcurrentCalls(Load.SEATS).fairCallHandlingStrategyEnabled(false).build());
    private final CircuitBreaker breaker = breakers.circuitBreaker("r");
    private final Function<Supplier<Integer>, Integer> guarded = stack(limiter);
    private final Function<Supplier<Integer>, Integer> tight =
            stack(limiter("tight", Load.EVERYDAY_RATE));
    /** Zero where no call is in flight yet. */
    private final long[] startsNs = new long[Load.IN_FLIGHT];
    private int oldest;

    public Resilience4j() {
        TaggedRateLimiterMetrics.ofRateLimiterRegistry(limiters).bindTo(meters);
        TaggedBulkheadMetrics.ofBulkheadRegistry(bulkheads).bindTo(meters);
        TaggedCircuitBreakerMetrics.ofCircuitBreakerRegistry(breakers).bindTo(meters);
    }

    private RateLimiter limiter(String name, int perSecond) {
        return limiters.rateLimiter(name, RateLimiterConfig.custom()
                .limitForPeriod(perSecond).limitRefreshPeriod(Duration.ofSeconds(1))
                .timeoutDuration(Duration.ZERO).writableStackTraceEnabled(false).build());
    }

    private Function<Supplier<Integer>, Integer> stack(RateLimiter outermost) {
        Function<Supplier<Integer>, Integer> work = Supplier::get;
        return RateLimiter.decorateFunction(outermost, Bulkhead.decorateFunction(
                bulkhead, CircuitBreaker.decorateFunction(breaker, work)));
    }

    @Benchmark
    public Integer guarded(Load load) {
        return guarded.apply(load.work());
    }

    @Benchmark
    public Integer guardedRefused(Load load) {
        try {
            return tight.apply(load.work());
        } catch (RequestNotPermitted refused) {
            return Load.FALLBACK;
        }
    }

    @Benchmark
    public Integer guardedFailing(Load load) {
        try {
            return guarded.apply(load.failingWork());
        } catch (Load.Failure failure) {
            return Load.FALLBACK;
        }
    }

    @Benchmark
    public void inFlight() {
        if (startsNs[oldest] != 0) {
            breaker.onSuccess(System.nanoTime() - startsNs[oldest], TimeUnit.NANOSECONDS);
            bulkhead.onComplete();
        }
        Load.require(limiter.acquirePermission() && bulkhead.tryAcquirePermission()
                && breaker.tryAcquirePermission());
        startsNs[oldest] = System.nanoTime();
        oldest = (oldest + 1) % Load.IN_FLIGHT;
    }
}

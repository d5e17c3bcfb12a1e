package resilience;

import io.github.resilience4j.bulkhead.Bulkhead;
import io.github.resilience4j.bulkhead.BulkheadConfig;
import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.github.resilience4j.ratelimiter.RateLimiter;
import io.github.resilience4j.ratelimiter.RateLimiterConfig;
import io.github.resilience4j.ratelimiter.RequestNotPermitted;
import java.time.Duration;
import java.util.function.Function;
import java.util.function.Supplier;
import org.openjdk.jmh.annotations.Benchmark;

/** The same three policies, decorated once, with no stack traces and an unfair semaphore. */
public class Resilience4j extends Warmed {
    private final Function<Supplier<Integer>, Integer> guarded = stack(Load.HUGE_RATE);
    private final Function<Supplier<Integer>, Integer> tight = stack(Load.EVERYDAY_RATE);

    private static Function<Supplier<Integer>, Integer> stack(int perSecond) {
        RateLimiter limiter = RateLimiter.of("r", RateLimiterConfig.custom()
                .limitForPeriod(perSecond).limitRefreshPeriod(Duration.ofSeconds(1))
                .timeoutDuration(Duration.ZERO).writableStackTraceEnabled(false).build());
        Bulkhead bulkhead = Bulkhead.of("r", BulkheadConfig.custom()
                .maxConcurrentCalls(Load.SEATS).fairCallHandlingStrategyEnabled(false).build());
        Function<Supplier<Integer>, Integer> work = Supplier::get;
        return RateLimiter.decorateFunction(limiter, Bulkhead.decorateFunction(
                bulkhead, CircuitBreaker.decorateFunction(CircuitBreaker.ofDefaults("r"), work)));
    }

    @Benchmark
    public Integer guarded() {
        return guarded.apply(Load::work);
    }

    @Benchmark
    public Integer guardedRefused() {
        try {
            return tight.apply(Load::work);
        } catch (RequestNotPermitted refused) {
            return Load.FALLBACK;
        }
    }

    @Benchmark
    public Integer guardedFailing(Load load) {
        try {
            return guarded.apply(load.failingWork);
        } catch (Load.Failure failure) {
            return Load.FALLBACK;
        }
    }
}

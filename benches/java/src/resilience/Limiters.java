package resilience;

import com.google.common.util.concurrent.RateLimiter;
import io.github.bucket4j.Bucket;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.openjdk.jmh.annotations.Benchmark;

/** Guava's limiter, the quickest for one rate, and Bucket4j's for each key. */
public class Limiters extends Warmed {
    private final RateLimiter guava = RateLimiter.create(Load.HUGE_RATE);
    /** Unlike our table it never forgets a key, which spares it that work. */
    private final Map<String, Bucket> buckets = new ConcurrentHashMap<>();

    private static Bucket bucket(int perSecond) {
        Duration second = Duration.ofSeconds(1);
        return Bucket.builder()
                .addLimit(limit -> limit.capacity(perSecond).refillGreedy(perSecond, second))
                .build();
    }

    @Benchmark
    public void guava() {
        Load.require(guava.tryAcquire());
    }

    @Benchmark
    public void bucket4jKeyed(Load load) {
        Load.require(buckets.computeIfAbsent(load.key(), key -> bucket(Load.HUGE_RATE))
                .tryConsume(1));
    }
}

package resilience;

import java.nio.LongBuffer;
import java.time.Duration;
import java.util.Collections;
import java.util.EnumMap;
import java.util.Map;
import java.util.Optional;

/**
 * What one resource has seen since it was added, over all the processes of its engine.
 *
 * @param breaker the most open of its breakers, with any force applied
 * @param shadowed admitted calls that a shadow rule would have refused
 * @param retriesDenied retries that the budget did not allow
 * @param recovered calls ended on behalf of a dead process
 * @param totalTime the sum of the response times of all ended calls but the cancelled ones
 * @param mean the mean response time; like the quantiles, empty until a call has ended
 * @param autoMax the present size of its bulkhead with {@code max = "auto"}, or zero
 */
public record Stats(BreakerState breaker, Force forced, long inFlight,
        long admitted, long succeeded, long failed, long cancelled, long timedOut,
        Map<Reason, Long> refusedBy, long shadowed,
        long retries, long retriesDenied, long fallbacks, long recovered,
        long breakerOpened, long breakerHalfOpened, long breakerClosed,
        Duration totalTime, Second lastSecond, Optional<Duration> mean,
        Optional<Duration> p50, Optional<Duration> p90, Optional<Duration> p99,
        Optional<Duration> p999, long autoMax) {

    /** The calls in the last whole second. Timeouts count as failed. */
    public record Second(long admitted, long refused, long succeeded, long failed) {}

    /** Refusals for all reasons. */
    public long refused() {
        return refusedBy.values().stream().mapToLong(Long::longValue).sum();
    }

    /** Takes the numbers in the order in which guard.c lists them. */
    static Stats read(long[] numbers) {
        LongBuffer in = LongBuffer.wrap(numbers);
        return new Stats(BreakerState.values()[(int) in.get()], Force.values()[(int) in.get()],
                in.get(), in.get(), in.get(), in.get(), in.get(), in.get(),
                readRefusals(in), in.get(),
                in.get(), in.get(), in.get(), in.get(),
                in.get(), in.get(), in.get(),
                Duration.ofNanos(in.get()), new Second(in.get(), in.get(), in.get(), in.get()),
                readTime(in), readTime(in), readTime(in), readTime(in), readTime(in), in.get());
    }

    private static Map<Reason, Long> readRefusals(LongBuffer in) {
        Map<Reason, Long> counts = new EnumMap<>(Reason.class);
        for (Reason reason : Reason.values()) {
            counts.put(reason, in.get());
        }
        return Collections.unmodifiableMap(counts);
    }

    private static Optional<Duration> readTime(LongBuffer in) {
        return Nanos.toDuration(in.get());
    }
}

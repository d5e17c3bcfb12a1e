package resilience;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.TimeUnit;

/** Times as longs that are never negative, and that stop at {@link #NEVER}. */
final class Nanos {
    static final long NEVER = Long.MAX_VALUE;

    private Nanos() {}

    static long of(Duration time) {
        if (time.isNegative()) {
            throw new IllegalArgumentException("a time must not be negative, but is " + time);
        }
        return TimeUnit.NANOSECONDS.convert(time);
    }

    /** For a time left or a server's date, either of which may be in the past. */
    static long atLeastZero(Duration time) {
        return time.isNegative() ? 0 : of(time);
    }

    static Optional<Duration> toDuration(long timeNs) {
        return timeNs == NEVER ? Optional.empty() : Optional.of(Duration.ofNanos(timeNs));
    }

    static long sum(long firstNs, long secondNs) {
        return firstNs > NEVER - secondNs ? NEVER : firstNs + secondNs;
    }
}

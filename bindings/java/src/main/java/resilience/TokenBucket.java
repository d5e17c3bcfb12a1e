package resilience;

import java.lang.ref.Reference;
import java.time.Duration;

/**
 * A rate limiter that needs no engine, and admits at most burst + rate x time. It costs less than
 * {@link Guard#allow()}, because it keeps no statistics and cannot be reloaded or shared between
 * processes. It starts full.
 */
public final class TokenBucket {
    private final long handle;

    /** Refills with {@code count} tokens in each period, and holds up to {@code burst}. */
    public TokenBucket(long count, Duration period, long burst) {
        this(count, period, burst, Duration.ZERO, Duration.ZERO);
    }

    /**
     * A bucket that can pace calls, or warm up.
     *
     * @param maxWait the longest that {@link #acquire} sleeps
     * @param warmUp how long it takes under load to go from a third of its rate to all, or zero
     * @throws EngineException if a setting is out of range
     */
    public TokenBucket(long count, Duration period, long burst, Duration maxWait, Duration warmUp) {
        long owned = Native.newBucket(checked("count", count), Nanos.of(period),
                checked("burst", burst), Nanos.of(maxWait), Nanos.of(warmUp));
        handle = owned;
        Native.CLEANER.register(this, () -> Native.freeBucket(owned));
    }

    /** Takes a token if there is one now. */
    public boolean tryAcquire() {
        return tryAcquire(1);
    }

    /** Takes some tokens if they are all there now. */
    public boolean tryAcquire(int tokens) {
        boolean isTaken = Native.takeTokens(handle, (int) checked("cost", tokens));
        Reference.reachabilityFence(this);
        return isTaken;
    }

    /** Takes some tokens and sleeps until they are due. False, at once, if that is too long. */
    public boolean acquire(int tokens) throws InterruptedException {
        long waitNs = Native.reserveTokens(handle, (int) checked("cost", tokens));
        Reference.reachabilityFence(this);
        if (waitNs > 0) {
            Time.REAL.sleep(waitNs);
        }
        return waitNs >= 0;
    }

    private static long checked(String name, long number) {
        if (number < 0) {
            throw new IllegalArgumentException("a " + name + " must not be negative, but is "
                    + number);
        }
        return number;
    }
}

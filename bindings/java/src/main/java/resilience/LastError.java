package resilience;

import java.util.concurrent.atomic.AtomicLong;

/**
 * Whether the last error that a guard has thrown or counted on this thread was a refusal. Java
 * gives {@code close()} no exception, so a permit takes that error for the one that is closing it.
 */
final class LastError {
    /** Shared, so that a new permit needs no thread-local to know which refusals came before it. */
    private static final AtomicLong REFUSALS = new AtomicLong();
    /** The number of that refusal, or zero. An array keeps no class of the application loaded. */
    private static final ThreadLocal<long[]> REFUSAL = ThreadLocal.withInitial(() -> new long[1]);

    private LastError() {}

    /** How many refusals have been thrown, on any thread. */
    static long refusals() {
        return REFUSALS.get();
    }

    static void note(boolean isRefusal) {
        REFUSAL.get()[0] = isRefusal ? REFUSALS.incrementAndGet() : 0;
    }

    static boolean isRefusalAfter(long refusals) {
        return REFUSAL.get()[0] > refusals;
    }
}

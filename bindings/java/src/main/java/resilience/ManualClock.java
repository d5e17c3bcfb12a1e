package resilience;

import java.lang.ref.Reference;
import java.time.Duration;

/**
 * A clock that starts at zero and moves only when told to, for tests and simulations. An engine
 * that has one does not sleep for a turn or a retry: it moves the clock on.
 */
public final class ManualClock {
    final long handle = Native.newClock();

    /** Makes a clock at zero. */
    public ManualClock() {
        long owned = handle;
        Native.CLEANER.register(this, () -> Native.freeClock(owned));
    }

    /** Sets the time, forwards or back. */
    public void set(Duration time) {
        Native.check(Native.setClock(handle, Nanos.of(time)));
        Reference.reachabilityFence(this);
    }

    /** Moves the time on. */
    public void advance(Duration step) {
        Native.check(Native.advanceClock(handle, Nanos.of(step)));
        Reference.reachabilityFence(this);
    }

    /** The time since zero. */
    public Duration now() {
        long timeNs = Native.check(Native.clockNs(handle));
        Reference.reachabilityFence(this);
        return Duration.ofNanos(timeNs);
    }
}

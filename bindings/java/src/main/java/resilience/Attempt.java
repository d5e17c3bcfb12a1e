package resilience;

import java.time.Duration;
import java.util.Optional;

/** What the work is told of the attempt that it is making. */
public final class Attempt {
    private final Time time;
    private final int number;
    final long deadlineNs;

    Attempt(Time time, int number, long deadlineNs) {
        this.time = time;
        this.number = number;
        this.deadlineNs = deadlineNs;
    }

    /** Which attempt this is, from 1. */
    public int number() {
        return number;
    }

    /**
     * The time left until the rule's timeout or the caller's deadline, whichever is first. Give it
     * to the socket or client that the work uses. Empty if there is neither.
     */
    public Optional<Duration> remaining() {
        return Nanos.toDuration(time.remainingNs(deadlineNs));
    }
}

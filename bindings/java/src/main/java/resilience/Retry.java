package resilience;

import java.time.Duration;

/** The answer of {@link Guard#retry}: a pause before the next attempt, or why there is none. */
public sealed interface Retry {
    /** Try again after this pause. */
    record After(Duration pause) implements Retry {}

    /** Do not try again. They are in the order of the C ABI's statuses. */
    enum GiveUp implements Retry {
        /** The attempts are used up, or no rule allows a retry. */
        ATTEMPTS,
        /** The pause would pass the deadline. */
        DEADLINE,
        /** Retries already make up their share of the load. */
        BUDGET
    }
}

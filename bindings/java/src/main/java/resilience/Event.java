package resilience;

import java.time.Duration;

/** Something that happened, in any process of an engine. */
public sealed interface Event {
    /** How many events came before it. The log keeps the last 256, so a slow reader sees a gap. */
    long number();

    /** When, on the clock of {@link Engine#now()}. */
    Duration time();

    /** A breaker changed state. */
    record Transition(long number, Duration time, String resource, String rule,
            BreakerState before, BreakerState after) implements Event {}

    /** New rules came into force, and {@link Engine#version()} became {@code version}. */
    record Reload(long number, Duration time, long version) implements Event {}
}

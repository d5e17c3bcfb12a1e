package resilience;

/** Whether a breaker admits calls. They are in the order of the C ABI's constants. */
public enum BreakerState {
    /** The resource has no breaker. */
    NONE,
    /** It admits every call. */
    CLOSED,
    /** It admits only its probes. */
    HALF_OPEN,
    /** It admits no call. */
    OPEN
}

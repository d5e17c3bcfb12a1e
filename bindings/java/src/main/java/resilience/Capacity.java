package resilience;

/** A table whose size is fixed when an engine is created. They are in the order of rsl_options. */
public enum Capacity {
    /** Resources that have state at one time: 1,024, or twice what the rules name. */
    RESOURCES,
    /** Rules, over all sources: 2,048, or twice as many as there are. */
    RULES,
    /** Keys that are in debt or in flight at one time: 65,536. */
    KEYS,
    /** Calls in flight: 16,384. */
    PERMITS,
    /** Processes attached to a shared segment: 256. */
    PROCESSES,
    /** Bulkheads and breakers that one call can pass through: 10. */
    HOLDS,
    /** Calls of one resource that update its statistics without atomic instructions: 2. */
    STRIPES
}

package resilience;

/** A table that grows up to a ceiling. They are in the order of rsl_options. */
public enum Capacity {
    /** Resources that have state at one time: 24,576, or twice what the rules name. */
    RESOURCES,
    /** Rules, over all sources: 200,000. */
    RULES,
    /** Keys that are in debt or in flight at one time: 1,000,000. */
    KEYS,
    /** Calls in flight: 131,072. */
    PERMITS,
    /** Processes attached to a shared segment: 4,087. */
    PROCESSES,
    /** Bulkheads and breakers that one call can pass through: 10. */
    HOLDS,
    /** The rows that a busy resource keeps its statistics in: one for each CPU, up to 64. */
    STRIPES
}

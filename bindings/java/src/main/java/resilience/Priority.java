package resilience;

/** Which calls a bulkhead or a system rule refuses first: the lowest. In the C ABI's order. */
public enum Priority {
    /** Refused only when nothing else is left to refuse. */
    CRITICAL,
    /** Goes before ordinary calls. */
    HIGH,
    /** The default. */
    NORMAL,
    /** Gets only the room that the others leave. */
    LOW
}

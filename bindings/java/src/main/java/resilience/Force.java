package resilience;

/** The state that an operator holds a breaker in. They are in the order of the C ABI's. */
public enum Force {
    /** Follow the outcomes of calls. */
    AUTO,
    /** Refuse every call. */
    OPEN,
    /** Admit every call. */
    CLOSED
}

package resilience;

import java.util.Locale;

/** Why a call was refused. They are in the order of the C ABI's statuses. */
public enum Reason {
    /** The origin is not allowed. */
    ACCESS,
    /** The service is overloaded. */
    SYSTEM,
    /** A breaker is open, or its probes are all out. */
    BREAKER,
    /** Too many calls are in flight. */
    BULKHEAD,
    /** Calls come too fast. */
    LIMIT,
    /** One of the library's own tables or pools is full. */
    CAPACITY,
    /** The server has been refusing calls, so this one is held back. */
    THROTTLE;

    private static final Reason[] ALL = values();

    static Reason ofStatus(int status) {
        return ALL[status - 1];
    }

    int status() {
        return ordinal() + 1;
    }

    /** Its name in metrics and in other languages, such as "limit". */
    public String label() {
        return name().toLowerCase(Locale.ROOT);
    }
}

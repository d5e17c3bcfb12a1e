package resilience;

/** The engine cannot do what was asked. A refused call is a {@link RejectedException} instead. */
public sealed class EngineException extends RuntimeException permits RuleException {
    private static final long serialVersionUID = 1;

    /** What went wrong. */
    public enum Kind {
        /** A setting or a name is not valid. */
        INVALID,
        /** The rules were not accepted, and nothing has changed. */
        RULES,
        /** A table is too small. The message names the {@link Capacity} to raise. */
        CAPACITY,
        /** The shared segment cannot be used. */
        SEGMENT,
        /** Another agent already leases for the segment. */
        CONFLICT,
        /** Another writer has held the engine's lock for too long. */
        BUSY,
        /** The engine is closed. */
        CLOSED,
        /** The engine is open for reading only. */
        READ_ONLY,
        /** The shared segment is damaged; stop its processes and remove it. */
        DAMAGED,
        /** The library has met a bug of its own. */
        INTERNAL
    }

    final int status;
    private final Kind kind;

    EngineException(int status, String message) {
        super(message);
        this.status = status;
        kind = switch (status) {
            case Native.ERROR_INVALID -> Kind.INVALID;
            case Native.ERROR_RULES -> Kind.RULES;
            case Native.ERROR_CAPACITY, Native.ERROR_PROCESSES -> Kind.CAPACITY;
            case Native.ERROR_SEGMENT -> Kind.SEGMENT;
            case Native.ERROR_CONFLICT -> Kind.CONFLICT;
            case Native.ERROR_BUSY -> Kind.BUSY;
            case Native.ERROR_CLOSED -> Kind.CLOSED;
            case Native.ERROR_READ_ONLY -> Kind.READ_ONLY;
            case Native.ERROR_DAMAGED -> Kind.DAMAGED;
            default -> Kind.INTERNAL;
        };
    }

    /** What went wrong. */
    public Kind kind() {
        return kind;
    }
}

package resilience;

import java.util.Optional;

/** The rule's timeout or the caller's deadline has passed. The work may still be running. */
public final class TimedOutException extends GuardException {
    private static final long serialVersionUID = 1;

    /** For an adapter that stops work at the timeout of this resource. */
    public TimedOutException(String resource) {
        super(resource);
    }

    /** The timeout that an error is, or that caused it. Frameworks wrap what a handler throws. */
    public static Optional<TimedOutException> in(Throwable error) {
        return Wrappers.find(TimedOutException.class, error);
    }

    @Override
    public String getMessage() {
        return "the call to " + resource() + " timed out";
    }
}

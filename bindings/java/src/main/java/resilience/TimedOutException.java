package resilience;

import java.util.Optional;

/** The rule's timeout or the caller's deadline has passed. The work may still be running. */
public final class TimedOutException extends GuardException {
    private static final long serialVersionUID = 1;

    /** If its work never began, it counts as a refusal, and this is its place among them. Else zero. */
    transient long number;

    /** For an adapter that stops work at the timeout of this resource. */
    public TimedOutException(String resource) {
        super(resource);
    }

    /** The timeout that an error is, or that caused it. Frameworks wrap what a handler throws. */
    public static Optional<TimedOutException> in(Throwable error) {
        return Wrappers.find(TimedOutException.class, error);
    }

    /** Before it is thrown, says that the deadline passed before the work could begin. */
    void markUnstarted() {
        number = Unwinding.countRefusal();
    }

    /** Whether an error is, or was caused by, such a timeout. */
    static boolean isUnstartedIn(Throwable error) {
        return in(error).filter(it -> it.number > 0).isPresent();
    }

    @Override
    public String getMessage() {
        return "the call to " + resource() + " timed out";
    }
}

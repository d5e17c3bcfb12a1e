package resilience;

/**
 * A guard's own reason why a call gave no value. It has no stack trace, because it is thrown most
 * often when the service has the least time to spare.
 */
public abstract sealed class GuardException extends RuntimeException
        permits RejectedException, TimedOutException, BadResultException {
    private static final long serialVersionUID = 1;

    private final String resource;
    private Throwable last;

    GuardException(String resource) {
        super(null, null, false, false);
        this.resource = resource;
    }

    /** Before it is thrown, takes the error of the attempt before. */
    void follow(Throwable error) {
        last = error;
    }

    /** If this ended a run of retries, the error of the last attempt that was made. Else null. */
    @Override
    public Throwable getCause() {
        return last;
    }

    /** The name of the guard's resource. */
    public String resource() {
        return resource;
    }
}

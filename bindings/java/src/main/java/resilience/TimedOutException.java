package resilience;

/** The rule's timeout or the caller's deadline has passed. The work may still be running. */
public final class TimedOutException extends GuardException {
    private static final long serialVersionUID = 1;

    /** For an adapter that stops work at the timeout of this resource. */
    public TimedOutException(String resource) {
        super(resource);
    }

    @Override
    public String getMessage() {
        return "the call to " + resource() + " timed out";
    }
}

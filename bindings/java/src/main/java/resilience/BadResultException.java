package resilience;

/**
 * Stands for a result that failed the test of {@link Protection#failWhen}, so that retries and
 * fallbacks can name it. The caller never sees it: with no fallback, it gets the result.
 */
public final class BadResultException extends GuardException {
    private static final long serialVersionUID = 1;

    private final transient Object result;

    BadResultException(String resource, Object result) {
        super(resource);
        this.result = result;
    }

    /** What the work returned. */
    public Object result() {
        return result;
    }

    @Override
    public String getMessage() {
        return "the call to " + resource() + " gave a result that counts as a failure";
    }
}

package resilience;

/** What to do when a call gives no value. */
@FunctionalInterface
public interface Fallback<E extends Exception, T> {
    /** Gives a value in place of the call's, or throws. It may throw the cause. */
    T recover(E cause) throws Exception;
}

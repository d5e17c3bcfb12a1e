package resilience;

/**
 * Whether this thread has thrown a refusal since it last took a permit. A permit that
 * try-with-resources closes cannot see the exception, and goes by this.
 */
final class ThrownRefusal {
    private static final ThreadLocal<Boolean> IS_THROWN = new ThreadLocal<>();
    /** Spares other programs the look-up. It is plain: a thread needs to see only its own write. */
    private static boolean isEverThrown;

    private ThrownRefusal() {}

    static RejectedException note(RejectedException refusal) {
        if (!isEverThrown) {
            isEverThrown = true;
        }
        IS_THROWN.set(true);
        return refusal;
    }

    static boolean isNoted() {
        return isEverThrown && IS_THROWN.get() != null;
    }

    static void forget() {
        if (isNoted()) {
            IS_THROWN.set(null);
        }
    }
}

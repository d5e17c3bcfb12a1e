package resilience;

/**
 * Where a chain of calls came into the service, who sent it, and how much it matters. While a scope
 * is open, the thread's calls take these from it, unless they name their own. It follows a
 * protected call into its pool and its retries.
 *
 * @param entrance the way in, or null or empty for none
 * @param origin the caller, or null or empty for none
 * @param priority null for normal
 */
public record Scope(String entrance, String origin, Priority priority) {
    /** The scope of a thread that has opened none. */
    public static final Scope NONE = new Scope("", "", Priority.NORMAL);

    /**
     * Each thread's slot, which is null for no scope. A server's threads outlive the application,
     * so they keep nothing of its classes.
     */
    private static final ThreadLocal<Object[]> CURRENT =
            ThreadLocal.withInitial(() -> new Object[1]);
    /** Spares other programs the look-up. It is plain: a thread needs to see only its own write. */
    private static boolean isEverOpened;

    /** Puts back the scope that was there before. Close it on the thread that opened it. */
    public interface Opened extends AutoCloseable {
        @Override
        void close();
    }

    /** Turns null into the default. */
    public Scope {
        entrance = entrance == null ? "" : entrance;
        origin = origin == null ? "" : origin;
        priority = priority == null ? Priority.NORMAL : priority;
    }

    /** A scope that keeps the priority of this thread's present one. */
    public Scope(String entrance, String origin) {
        this(entrance, origin, current().priority);
    }

    /** A copy with another priority. */
    public Scope withPriority(Priority level) {
        return new Scope(entrance, origin, level);
    }

    /** This thread's scope, to be opened again on a thread that carries on its work. */
    public static Scope current() {
        return isEverOpened && CURRENT.get()[0] instanceof Scope scope ? scope : NONE;
    }

    /** Makes it this thread's scope. */
    public Opened open() {
        if (this != NONE && !isEverOpened) {
            isEverOpened = true;
        }
        Object[] slot = CURRENT.get();
        Object outer = slot[0];
        slot[0] = this == NONE ? null : this;
        return () -> slot[0] = outer;
    }
}

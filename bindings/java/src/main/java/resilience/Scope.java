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

    private static final ThreadLocal<Scope> CURRENT = new ThreadLocal<>();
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
        Scope scope = isEverOpened ? CURRENT.get() : null;
        return scope == null ? NONE : scope;
    }

    /** Makes it this thread's scope. */
    public Opened open() {
        Scope outer = current();
        if (outer == this) {
            return () -> {};
        }
        isEverOpened = true;
        set(this);
        return () -> set(outer);
    }

    /** A server's threads outlive the application, so they keep nothing of its classes. */
    private static void set(Scope scope) {
        CURRENT.set(scope == NONE ? null : scope);
    }
}

package resilience;

import java.lang.StackWalker.StackFrame;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Tells a permit whether a refusal is the exception that is closing it. Java gives {@code close()}
 * no exception, but the block that calls it holds that in its last local variable, to throw it again.
 * OpenJDK can show a frame's variables. On a JVM that cannot, no exception is taken for a refusal.
 */
final class Unwinding {
    private static final AtomicLong REFUSALS = new AtomicLong();

    /** Apart, so that it is made only when a permit first needs it. */
    private static final class Frames {
        static final StackWalker WALKER = Native.localsWalker();
    }

    private Unwinding() {}

    /** The number of a new refusal. */
    static long countRefusal() {
        return REFUSALS.incrementAndGet();
    }

    /** The number of the latest refusal, on any thread. */
    static long latestRefusal() {
        return REFUSALS.get();
    }

    /** The refusal that the exception is, or was caused by, if it came after this one. Else null. */
    static GuardException refusalAfter(long refusal) {
        if (latestRefusal() <= refusal || Frames.WALKER == null) {
            return null;
        }
        Throwable thrown = exception();
        return RejectedException.in(thrown).filter(it -> it.number > refusal)
                .map(GuardException.class::cast)
                .or(() -> TimedOutException.in(thrown).filter(it -> it.number > refusal))
                .orElse(null);
    }

    private static Throwable exception() {
        // A permit may be closed by the close() of an object that holds it.
        Object[] locals = Frames.WALKER.walk(frames -> frames.dropWhile(Unwinding::isClosing)
                .findFirst().map(Native::locals).orElse(new Object[0]));
        for (int slot = locals.length - 1; slot >= 0; slot--) {
            if (locals[slot] instanceof Throwable thrown) {
                return thrown;
            }
        }
        return null;
    }

    private static boolean isClosing(StackFrame frame) {
        return frame.getMethodName().equals("close")
                || frame.getClassName().equals(Unwinding.class.getName());
    }
}

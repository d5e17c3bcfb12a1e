package resilience;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.System.Logger.Level;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;

/** Reads an engine's events, and gives each to the logger and the listeners once, in order. */
final class EventLog {
    private static final int EVENT_NUMBERS = 7;

    final Listeners<Event> listeners = new Listeners<>();
    private final Engine engine;
    /** Whoever raises it from zero delivers, and the others go on with their calls. */
    private final AtomicInteger requests = new AtomicInteger();

    EventLog(Engine engine) {
        this.engine = engine;
        listeners.add(EventLog::log);
    }

    void deliver() {
        if (requests.getAndIncrement() != 0) {
            return;
        }
        try {
            do {
                requests.set(1);
                for (Event event; (event = read(Native.NEXT_EVENT)) != null; ) {
                    listeners.tell(event);
                }
            } while (!requests.compareAndSet(1, 0));
        } catch (VirtualMachineError error) {
            requests.set(0);
            throw error;
        }
    }

    /** The oldest event from number {@code first} on, or null. */
    Event read(long first) {
        long[] numbers = new long[EVENT_NUMBERS];
        byte[] names = Native.event(engine.handle, first, numbers);
        Reference.reachabilityFence(engine);
        if (names == null) {
            return null;
        }
        Duration time = Duration.ofNanos(numbers[1]);
        if (numbers[2] == Native.EVENT_RELOAD) {
            return new Event.Reload(numbers[0], time, numbers[3]);
        }
        BreakerState[] states = BreakerState.values();
        int split = (int) numbers[6];
        return new Event.Transition(numbers[0], time, new String(names, 0, split, UTF_8),
                new String(names, split, names.length - split, UTF_8),
                states[(int) numbers[4]], states[(int) numbers[5]]);
    }

    /** A resource may be named after a request, and must not forge a line of the log. */
    static String printable(String resource) {
        return resource.replaceAll("[\\p{Cc}\\p{Cf}]", "?");
    }

    private static void log(Event event) {
        if (event instanceof Event.Transition change) {
            Listeners.log().log(change.after() == BreakerState.OPEN ? Level.WARNING : Level.INFO,
                    "the breaker of " + printable(change.resource()) + " is " + change.after());
        } else if (event instanceof Event.Reload reload) {
            Listeners.log().log(Level.DEBUG, "the rules are at version " + reload.version());
        }
    }
}

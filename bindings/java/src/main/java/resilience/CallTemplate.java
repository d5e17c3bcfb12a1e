package resilience;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.ref.Reference;

/**
 * All of a call but its key and its cost, kept in native memory. An array costs a call from C back
 * into the JVM, which is several times the crossing itself, and most calls then need none.
 */
final class CallTemplate {
    /** That of the default call, which the library knows. */
    static final CallTemplate DEFAULT =
            new CallTemplate("", "", Priority.NORMAL, Native.DIRECTION_OUTBOUND);

    private static final int SHORT_KEY_LENGTH = 2 * Long.BYTES;
    private static final int ASCII_END = 0x80;
    /** A service has few routes and callers. A race for a slot costs only another template. */
    private static final CallTemplate[] RECENT = new CallTemplate[256];

    private final String origin;
    private final String entrance;
    private final Priority priority;
    private final int direction;
    /** Zero until a second call wants it, since it would not pay for callers that come once. */
    private volatile long handle;

    private CallTemplate(String origin, String entrance, Priority priority, int direction) {
        this.origin = origin;
        this.entrance = entrance;
        this.priority = priority;
        this.direction = direction;
    }

    /** Null unless a recent call had the same one. */
    static CallTemplate of(String origin, String entrance, Priority priority, int direction) {
        int slot = ((entrance.hashCode() * 31 + origin.hashCode()) * 31 + priority.ordinal() * 4
                + direction) & RECENT.length - 1;
        CallTemplate known = RECENT[slot];
        if (known == null || known.direction != direction || known.priority != priority
                || !known.origin.equals(origin) || !known.entrance.equals(entrance)) {
            RECENT[slot] = new CallTemplate(origin, entrance, priority, direction);
            return null;
        }
        if (known.handle == 0) {
            known.keep();
        }
        return known;
    }

    private void keep() {
        long owned = Native.newTemplate(
                Call.DEFAULT.withDirection(direction).pack(new Scope(entrance, origin, priority)));
        Native.CLEANER.register(this, () -> Native.freeTemplate(owned));
        handle = owned;
    }

    /** Puts such a call to a guard. Its key may be null. */
    long ask(long guard, int way, String key, int cost) {
        long answer = key == null
                ? Native.askShortText(guard, way, handle, cost, 0, 0, Native.NO_KEY)
                : askWithKey(guard, way, key, cost);
        Reference.reachabilityFence(this);
        return answer;
    }

    /** A short ASCII key, such as an id or an IPv4 address, travels in two longs. */
    private long askWithKey(long guard, int way, String key, int cost) {
        int length = key.length();
        if (length <= SHORT_KEY_LENGTH) {
            long head = 0;
            long tail = 0;
            int allBits = 0;
            for (int at = length - 1; at >= 0; at--) {
                char next = key.charAt(at);
                allBits |= next;
                tail = tail << Byte.SIZE | head >>> Long.SIZE - Byte.SIZE;
                head = head << Byte.SIZE | next;
            }
            if (allBits < ASCII_END) {
                return Native.askShortText(guard, way, handle, cost, head, tail, length);
            }
        }
        byte[] bytes = key.getBytes(UTF_8);
        return Native.askBytes(guard, way, handle, cost, bytes, bytes.length);
    }
}

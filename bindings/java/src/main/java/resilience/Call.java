package resilience;

import java.time.Duration;

/** What rules may ask about a call. It is immutable: each {@code with} method gives a copy. */
public final class Call {
    /** An outbound call of cost 1 with no keys, which waits as long as the rules allow. */
    public static final Call DEFAULT =
            new Call("", "", new Object[0], 1, Native.DIRECTION_OUTBOUND, Nanos.NEVER, null);

    private final String origin;
    private final String entrance;
    /** Each is null, a Long, a String or a byte[] that nothing else holds. */
    private final Object[] keys;
    private final int cost;
    private final int direction;
    final long maxWaitNs;
    final Priority priority;

    private Call(String origin, String entrance, Object[] keys, int cost, int direction,
            long maxWaitNs, Priority priority) {
        this.origin = origin == null ? "" : origin;
        this.entrance = entrance == null ? "" : entrance;
        this.keys = keys;
        this.cost = cost;
        this.direction = direction;
        this.maxWaitNs = maxWaitNs;
        this.priority = priority;
    }

    /** The default call with one key. See {@link #withKeys}. */
    public static Call key(Object key) {
        return new Call(
                "", "", new Object[] {toKey(key)}, 1, Native.DIRECTION_OUTBOUND, Nanos.NEVER, null);
    }

    /** The default call with an origin. */
    public static Call from(String origin) {
        return DEFAULT.withOrigin(origin);
    }

    /**
     * Sets the values that keyed rules divide calls by, in order. 2 and "2" are one key, and null
     * is no key at that position. Any object but a byte array stands for its {@code toString()}.
     *
     * @throws IllegalArgumentException if a value has no {@code toString()} of its own, or is a
     *     record, a collection, a map or an Optional that holds such a value
     */
    public Call withKeys(Object... values) {
        Object[] copy = new Object[values.length];
        for (int at = 0; at < copy.length; at++) {
            copy[at] = toKey(values[at]);
        }
        return new Call(origin, entrance, copy, cost, direction, maxWaitNs, priority);
    }

    /** Sets who is calling. Null or empty leaves that to the {@link Scope}. */
    public Call withOrigin(String name) {
        return new Call(name, entrance, keys, cost, direction, maxWaitNs, priority);
    }

    /** Sets where the call chain came in. Null or empty leaves that to the {@link Scope}. */
    public Call withEntrance(String name) {
        return new Call(origin, name, keys, cost, direction, maxWaitNs, priority);
    }

    /** Sets how many calls it counts as in rate limits. */
    public Call withCost(int count) {
        return new Call(origin, entrance, keys, checkCost(count), direction, maxWaitNs, priority);
    }

    static int checkCost(int count) {
        if (count < 0) {
            throw new IllegalArgumentException("a cost must not be negative, but is " + count);
        }
        return count;
    }

    /** Sets whether it comes from outside, so that system rules apply. */
    public Call withInbound(boolean inbound) {
        return withDirection(inbound ? Native.DIRECTION_INBOUND : Native.DIRECTION_OUTBOUND);
    }

    /**
     * Makes it the call of a request's second or later resource. System rules have counted the
     * request and skip this call, and so do rules with {@code outbound_only}.
     */
    public Call withInboundAgain() {
        return withDirection(Native.DIRECTION_INBOUND_AGAIN);
    }

    /**
     * Makes it an outbound call that a framework guards unasked. Rules with {@code commands_only},
     * such as Hystrix's defaults, skip it.
     */
    public Call withAutomatic() {
        return withDirection(Native.DIRECTION_AUTOMATIC);
    }

    Call withDirection(int way) {
        return new Call(origin, entrance, keys, cost, way, maxWaitNs, priority);
    }

    /** Sets the longest that it will wait for a turn. */
    public Call withMaxWait(Duration time) {
        return new Call(origin, entrance, keys, cost, direction, Nanos.of(time), priority);
    }

    /**
     * Sets its priority, which the calls inside a protected call inherit. Null leaves that to the
     * {@link Scope}.
     */
    public Call withPriority(Priority level) {
        return new Call(origin, entrance, keys, cost, direction, maxWaitNs, level);
    }

    /**
     * Whether values of this class can be keys: all but those whose text is only their identity.
     */
    public static boolean isKeyType(Class<?> type) {
        return type == byte[].class || KeyText.hasText(type);
    }

    private static Object toKey(Object value) {
        if (value == null || value instanceof String || value instanceof Long) {
            return value;
        }
        if (value instanceof Integer number) {
            return number.longValue();
        }
        return value instanceof byte[] bytes ? bytes.clone() : KeyText.of(value);
    }

    /** Puts the call to a guard by the cheapest way that can carry it. */
    long ask(long guard, int way, Scope scope, long withinNs) {
        if (keys.length <= 1 && withinNs == Nanos.NEVER) {
            Object key = keys.length == 0 ? null : keys[0];
            boolean isBare = scope == Scope.NONE && direction == Native.DIRECTION_OUTBOUND
                    && origin.isEmpty() && entrance.isEmpty() && priority == null;
            if (key == null || key instanceof String) {
                CallTemplate template = isBare ? CallTemplate.DEFAULT : CallTemplate.of(
                        originIn(scope), entranceIn(scope), priorityIn(scope), direction);
                if (template != null) {
                    return template.ask(guard, way, (String) key, cost);
                }
            } else if (isBare && cost == 1 && key instanceof Long number) {
                return Native.askInteger(guard, way, number);
            }
        }
        byte[] packet = pack(scope);
        return Native.askCall(guard, way, packet, packet.length, withinNs);
    }

    private String originIn(Scope scope) {
        return origin.isEmpty() ? scope.origin() : origin;
    }

    private String entranceIn(Scope scope) {
        return entrance.isEmpty() ? scope.entrance() : entrance;
    }

    private Priority priorityIn(Scope scope) {
        return priority == null ? scope.priority() : priority;
    }

    /** What call.h reads. */
    byte[] pack(Scope scope) {
        Packet packet = new Packet().number(cost).number(direction)
                .number(priorityIn(scope).ordinal() + Native.PRIORITY_CRITICAL)
                .text(originIn(scope)).text(entranceIn(scope)).number(keys.length);
        for (Object key : keys) {
            if (key instanceof Long number) {
                packet.number(Native.KEY_SIGNED).number(number);
            } else if (key instanceof String text) {
                packet.number(Native.KEY_BYTES).text(text);
            } else if (key instanceof byte[] bytes) {
                packet.number(Native.KEY_BYTES).bytes(bytes);
            } else {
                packet.number(Native.KEY_ABSENT);
            }
        }
        return packet.toBytes();
    }
}

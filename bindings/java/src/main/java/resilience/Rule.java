package resilience;

import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;

/**
 * A rule built in code, with the keys that it has in a rule file. It is immutable, and is checked
 * by {@link Rules#of}.
 */
public final class Rule {
    private final String kind;
    private final Map<String, Object> settings;

    private Rule(String kind, Map<String, Object> settings) {
        this.kind = kind;
        this.settings = settings;
    }

    /** A rule with no keys yet, such as one that will have a {@code pattern}. */
    public static Rule of(String kind) {
        return new Rule(Objects.requireNonNull(kind, "kind"), Map.of());
    }

    /** A rate limit, such as "100/s". */
    public static Rule limit(String resource, String rate) {
        return of("limit").with("resource", resource).with("rate", rate);
    }

    /** A bound on the calls in flight. {@code with("max", "auto")} lets it find its own size. */
    public static Rule bulkhead(String resource, int max) {
        return of("bulkhead").with("resource", resource).with("max", max);
    }

    /** A breaker, which needs a threshold such as {@code with("error_ratio", 0.5)}. */
    public static Rule breaker(String resource) {
        return of("breaker").with("resource", resource);
    }

    /** The time for one attempt. */
    public static Rule timeout(String resource, Duration after) {
        return of("timeout").with("resource", resource).with("after", after);
    }

    /** Attempts in all, for the errors that the code names as safe to retry. */
    public static Rule retry(String resource, int attempts) {
        return of("retry").with("resource", resource).with("attempts", attempts);
    }

    /** Holds calls back while the server refuses them. */
    public static Rule throttle(String resource) {
        return of("throttle").with("resource", resource);
    }

    /** An access rule, which needs a list of origins to {@code allow} or to {@code deny}. */
    public static Rule access(String resource) {
        return of("access").with("resource", resource);
    }

    /** A rule for all inbound calls, which needs a bound such as {@code with("max_cpu", 0.8)}. */
    public static Rule system() {
        return of("system");
    }

    /** Sets a key to a String, Number, Boolean, Duration, Collection of names, or Map of these. */
    public Rule with(String key, Object value) {
        Map<String, Object> more = new LinkedHashMap<>(settings);
        more.put(Objects.requireNonNull(key, "key"), value);
        return new Rule(kind, more);
    }

    /** What rules.c reads. */
    void write(Packet packet) {
        write(packet.text(kind), settings);
    }

    private static void write(Packet packet, Map<?, ?> table) {
        // C trusts the count, so it must not come from a map that another thread can change.
        Map<?, ?> snapshot = new LinkedHashMap<>(table);
        packet.number(snapshot.size());
        snapshot.forEach((key, value) -> {
            packet.text(key.toString());
            if (value instanceof String text) {
                packet.number(Native.VALUE_TEXT).text(text);
            } else if (value instanceof Duration time) {
                packet.number(Native.VALUE_TEXT).text(Nanos.of(time) + "ns");
            } else if (value instanceof Number number) {
                // By way of text, since 0.1f widens to a double that is not 0.1.
                double exact = Double.parseDouble(number.toString());
                packet.number(Native.VALUE_NUMBER).number(Double.doubleToLongBits(exact));
            } else if (value instanceof Boolean flag) {
                packet.number(Native.VALUE_FLAG).number(Double.doubleToLongBits(flag ? 1 : 0));
            } else if (value instanceof Collection<?> names) {
                packet.number(Native.VALUE_LIST).texts(names);
            } else if (value instanceof Map<?, ?> entries) {
                write(packet.number(Native.VALUE_TABLE), entries);
            } else {
                throw new IllegalArgumentException("`" + key + "` must be a String, Number, "
                        + "Boolean, Duration, Collection or Map, but is " + value);
            }
        });
    }
}

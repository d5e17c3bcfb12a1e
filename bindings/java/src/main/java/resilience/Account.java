package resilience;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;

/** The rate limits that one call is charged to. Everything is read when it is asked for. */
record Account(Guard guard, Call call, Scope scope) {
    /** In place of a rule's id: whichever limit has the least left. */
    static final int TIGHTEST = 0;

    Optional<Quota> quota(int rule) {
        long[] numbers = new long[4];
        int status = Native.quota(guard.handle, call.pack(scope), rule, numbers);
        return isFound(status)
                ? Optional.of(new Quota(numbers[0], numbers[1], Duration.ofNanos(numbers[2]),
                        Duration.ofNanos(numbers[3])))
                : Optional.empty();
    }

    boolean reset() {
        return isFound(Native.reset(guard.handle, call.pack(scope)));
    }

    void charge(long permit, int cost) {
        isFound(Native.charge(guard.handle, permit, call.pack(scope), cost));
    }

    /** Empty if the engine is closed, since the response must still be sent. */
    Map<String, String> headers(int rule, long retryAfterNs, Collection<Quota.Headers> styles) {
        if (styles.isEmpty()) {
            return Map.of();
        }
        int bits = 0;
        for (Quota.Headers style : styles) {
            bits |= Native.HEADERS_IETF << style.ordinal();
        }
        byte[] lines =
                Native.quotaHeaders(guard.handle, call.pack(scope), rule, retryAfterNs, bits);
        Reference.reachabilityFence(guard);
        Map<String, String> headers = new LinkedHashMap<>();
        Native.text(lines).lines().map(line -> line.split(":", 2))
                .forEach(header -> headers.put(header[0], header[1]));
        return headers;
    }

    private boolean isFound(int status) {
        Reference.reachabilityFence(guard);
        return Native.check(status) != Native.NOT_FOUND;
    }
}

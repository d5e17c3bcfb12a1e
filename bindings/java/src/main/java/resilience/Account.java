package resilience;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Optional;

/** The rate limits that one call is charged to. Everything is read when it is asked for. */
record Account(Guard guard, Call call, Scope scope) {
    /** In place of a rule's id: whichever limit has the least left. */
    static final int TIGHTEST = 0;

    /** Of several calls' quotas, the tightest has the greatest tightness. */
    record Reading(Quota quota, long tightness) {}

    Optional<Quota> quota(int rule) {
        return read(rule).map(Reading::quota);
    }

    Optional<Reading> read(int rule) {
        long[] numbers = new long[5];
        if (!isFound(Native.quota(guard.handle, call.pack(scope), rule, numbers))) {
            return Optional.empty();
        }
        return Optional.of(new Reading(new Quota(numbers[0], numbers[1],
                Duration.ofNanos(numbers[2]), Duration.ofNanos(numbers[3])), numbers[4]));
    }

    boolean reset() {
        return isFound(Native.reset(guard.handle, call.pack(scope)));
    }

    void charge(long permit, int cost) {
        isFound(Native.charge(guard.handle, permit, call.pack(scope), cost));
    }

    /** The lines of {@link Native#quotaHeaders}. A closed engine gives no header, and no error. */
    List<String> headers(int rule, long retryAfterNs, Collection<Quota.Headers> styles) {
        if (styles.isEmpty()) {
            return List.of();
        }
        int bits = 0;
        for (Quota.Headers style : styles) {
            bits |= Native.HEADERS_IETF << style.ordinal();
        }
        byte[] lines =
                Native.quotaHeaders(guard.handle, call.pack(scope), rule, retryAfterNs, bits);
        Reference.reachabilityFence(guard);
        return Native.text(lines).lines().toList();
    }

    private boolean isFound(int status) {
        Reference.reachabilityFence(guard);
        return Native.check(status) != Native.NOT_FOUND;
    }
}

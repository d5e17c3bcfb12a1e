package resilience;

import java.util.OptionalLong;

/** What HTTP's statuses and methods mean for a protected call, the same in every language. */
public final class Http {
    private Http() {}

    /** The status to answer a refusal with: 403 for access, 429 for a limit, 503 for the rest. */
    public static int status(RejectedException refusal) {
        return Native.httpStatus(refusal.reason().status());
    }

    /** The value of its Retry-After header: whole seconds, rounded up. */
    public static OptionalLong retryAfterSeconds(RejectedException refusal) {
        long seconds = Native.httpRetryAfterSeconds(refusal.retryAfterNs());
        return seconds == 0 ? OptionalLong.empty() : OptionalLong.of(seconds);
    }

    /** Whether a response counts against its server in a breaker: 5xx but 501 and 505. */
    public static boolean isFailure(int status) {
        return Native.httpIsFailure(status);
    }

    /** Whether the same request may get a better response later: 408, 429, 502, 503 and 504. */
    public static boolean isRetryable(int status) {
        return Native.httpIsRetryable(status);
    }

    /** Whether a request with this method may be sent twice. */
    public static boolean isIdempotent(String method) {
        return Native.httpIsIdempotent(Packet.of(method));
    }
}

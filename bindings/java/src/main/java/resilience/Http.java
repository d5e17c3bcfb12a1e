package resilience;

import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.OptionalLong;

/** What HTTP's statuses and methods mean for a protected call, the same in every language. */
public final class Http {
    /**
     * What a client needs of a response to count it. See {@link Protection#readHttp}.
     *
     * @param retryAfter the Retry-After header, or null
     * @param date the Date header, or null
     */
    public record Reply(int status, String retryAfter, String date) {
        int outcome() {
            return Native.httpOutcome(status);
        }

        boolean isOverload() {
            return Native.httpIsOverload(status);
        }

        long retryAfterNs() {
            return retryAfter == null || outcome() == Native.SUCCESS
                    ? 0
                    : Native.httpRetryAfterNs(new Packet().text(retryAfter).text(date).toBytes());
        }
    }

    /** The answer to a request that was not served. Its body is a problem document (RFC 9457). */
    public record Problem(int status, Map<String, String> headers, String body) {
        private static Problem of(int why, long retryAfterNs, String message) {
            long[] numbers = new long[2];
            byte[] body = Native.httpProblem(why, retryAfterNs, Packet.of(message), numbers);
            Map<String, String> headers = new LinkedHashMap<>();
            headers.put("Content-Type", "application/problem+json");
            headers.put("X-Content-Type-Options", "nosniff");
            if (numbers[1] != 0) {
                headers.put("Retry-After", Long.toString(numbers[1]));
            }
            return new Problem((int) numbers[0], headers, Native.text(body));
        }

        /** The body in UTF-8. */
        public byte[] bytes() {
            return body.getBytes(StandardCharsets.UTF_8);
        }
    }

    private Http() {}

    /** The answer to a refusal. It shows the rule's message, but no name of a rule or resource. */
    public static Problem problem(RejectedException refusal) {
        return Problem.of(refusal.reason().status(), refusal.retryAfterNs(),
                refusal.ruleMessage().orElse(""));
    }

    /** The answer when the engine cannot take a request, as when its tables are full: 503. */
    public static Problem problem(EngineException error) {
        return Problem.of(error.status, Nanos.NEVER, "");
    }

    /** The answer when a call that a request needed has timed out: 504. */
    public static Problem timedOut() {
        return Problem.of(Native.TIMED_OUT, Nanos.NEVER, "");
    }

    /** Has {@code charge} and {@code quota} of a request's permit cover its earlier one too. */
    public static void chargeTogether(Permit permit, Permit earlier) {
        permit.chargeWith(earlier);
    }

    /** Ends a call by its response's status. Unlike the permit's own methods, it never throws. */
    public static void end(Permit permit, int status) {
        permit.endQuietly(Native.httpOutcome(status));
    }

    /**
     * The resource of an outgoing request: its authority in lower case, with no user, no final dot,
     * and a port only if that is not the scheme's own.
     */
    public static String host(String scheme, String authority) {
        return Native.text(Native.httpHost(new Packet().text(scheme).text(authority).toBytes()));
    }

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

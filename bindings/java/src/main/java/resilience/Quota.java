package resilience;

import java.time.Duration;

/**
 * What is left of a rate limit, for one key if it has keys.
 *
 * @param limit the most that it admits at once
 * @param resetAfter the time until all of it is back
 * @param period the span of its rate
 */
public record Quota(long limit, long remaining, Duration resetAfter, Duration period) {
    /** The response headers that tell a client of its quota. In the order of the C ABI's bits. */
    public enum Headers {
        /** RateLimit and RateLimit-Policy. */
        IETF,
        /** X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset. */
        LEGACY
    }
}

package resilience;

/**
 * How an attempt ended, and what the engine said is to follow.
 *
 * @param error null if there is a value
 * @param next the answer of {@link Native#endAttempt}, or zero to hand the caller what there is
 */
record Step<T>(T value, Throwable error, long next) {
    static <T> Step<T> of(T value) {
        return new Step<>(value, null, 0);
    }

    boolean isRetry() {
        return (next & Native.NEXT_RETRY) != 0;
    }

    boolean isFallback() {
        return (next & Native.NEXT_FALL_BACK) != 0;
    }

    long pauseNs() {
        return (next & ~Native.QUICK_EVENTS) >> Native.NEXT_PAUSE_SHIFT;
    }
}

package resilience;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.ref.Cleaner;

/**
 * The C ABI, by way of src/main/c, which checks these constants against resilience.h.
 *
 * <p>A handle is freed only once its owner is unreachable, so closing needs no count of the calls
 * in flight. In return, each use of a handle is followed by a reachability fence on its owner.
 */
final class Native {
    static final long QUICK_PERMIT = 0x7FFF_FFFFL;
    static final long QUICK_WAIT = 1L << 31;
    static final long QUICK_TIMEOUT = 1L << 32;
    static final long QUICK_POOL = 1L << 34;
    static final long QUICK_QUEUE = 1L << 35;
    static final long QUICK_EVENTS = 1L << 61;
    static final long QUICK_REFUSED = 1L << 62;
    static final int QUICK_REASON_SHIFT = 26;
    static final int QUICK_RULE_SHIFT = 29;

    static final int SUCCESS = 0;
    static final int FAILURE = 1;
    static final int NEUTRAL = 2;

    static final int END_RAISED = 1;
    static final int END_IGNORED = 2;
    static final int END_INNER_REFUSAL = 3;
    static final int END_TIMED_OUT = 4;
    static final int END_DEADLINE = 5;
    static final int END_CANCELLED = 6;
    static final int END_NOT_STARTED = 7;
    static final int END_DECLINED = 8;
    static final int END_CLIENT_LEFT = 9;
    static final int END_INNER_DEADLINE = 10;
    static final int SAFE_TO_RETRY = 0x10;
    static final int HAS_FALLBACK = 0x20;
    static final int STILL_RUNNING = 0x40;
    static final int PUSHED_BACK = 0x80;
    static final long QUICK_OUTCOME = 3;
    static final long NEXT_RETRY = 4;
    static final long NEXT_FALL_BACK = 8;
    static final int NEXT_PAUSE_SHIFT = 8;
    static final int MAX_POOL_THREADS = 1024;
    static final int PRIORITY_CRITICAL = 1;

    static final int DIRECTION_OUTBOUND = 0;
    static final int DIRECTION_INBOUND = 1;
    static final int DIRECTION_INBOUND_AGAIN = 2;
    static final int DIRECTION_AUTOMATIC = 3;

    static final int OPEN_ATTACH_ONLY = 1;
    static final int OPEN_READ_ONLY = 2;
    static final int OPEN_GROUP = 4;
    static final int OPEN_SEED = 8;

    static final int KEY_ABSENT = 0;
    static final int KEY_BYTES = 1;
    static final int KEY_SIGNED = 2;

    static final int VALUE_TEXT = 0;
    static final int VALUE_NUMBER = 1;
    static final int VALUE_FLAG = 2;
    static final int VALUE_LIST = 3;
    static final int VALUE_TABLE = 4;

    static final int EVENT_RELOAD = 2;
    static final int HEADERS_IETF = 1;
    static final int NOT_FOUND = 32;
    static final int GAVE_UP_ATTEMPTS = 16;

    static final int ERROR_INVALID = -5;
    static final int ERROR_STALE = -7;
    static final int ERROR_RULES = -9;
    static final int ERROR_CAPACITY = -10;
    static final int ERROR_SEGMENT = -11;
    static final int ERROR_CONFLICT = -12;
    static final int ERROR_BUSY = -13;
    static final int ERROR_CLOSED = -14;
    static final int ERROR_READ_ONLY = -15;
    static final int ERROR_DAMAGED = -16;
    static final int ERROR_PROCESSES = -17;

    /** In place of an event's number: take the oldest that has not been taken. */
    static final long NEXT_EVENT = -1;

    /** In place of a key's length. */
    static final int NO_KEY = -1;
    /** In place of why a request was refused: it timed out. */
    static final int TIMED_OUT = 0;

    // The ways to ask: for no permit, for a permit now, or for a permit or a place in a queue.
    static final int ALLOW = 0;
    static final int ENTER = 1;
    static final int BEGIN = 2;

    static {
        NativeLibrary.load();
    }

    static final Cleaner CLEANER = Cleaner.create();

    private Native() {}

    /** Passes on an answer that is not an error. */
    static long check(long answer) {
        if (answer < 0) {
            throw new EngineException((int) answer, statusMessage((int) answer));
        }
        return answer;
    }

    static String text(byte[] utf8) {
        return utf8 == null ? "" : new String(utf8, UTF_8);
    }

    /** Called from C with the fields of an rsl_error. */
    private static void raise(int status, byte[] message, byte[] file, int line, byte[] cause) {
        throw status == ERROR_RULES
                ? new RuleException(text(message), text(file), line, text(cause))
                : new EngineException(status, text(message));
    }

    static native String version();
    static native String statusMessage(int status);
    static native String whyNoRetryTime(int status);

    /** Null if this JVM cannot show a frame's local variables. */
    static native StackWalker localsWalker();
    static native Object[] locals(StackWalker.StackFrame frame);

    static native long newClock();
    static native void freeClock(long clock);
    static native int setClock(long clock, long timeNs);
    static native int advanceClock(long clock, long stepNs);
    static native long clockNs(long clock);

    static native long open(byte[] options);
    static native void removeSegment(byte[] options);
    static native void close(long engine);
    static native void freeEngine(long engine);
    static native void load(long engine, byte[] rules);
    static native byte[] buildRules(byte[] rules);
    static native byte[] rules(long engine, byte[] source);
    static native byte[] sources(long engine);
    static native byte[] json(long engine);
    static native byte[] prometheus(long engine);
    static native long rulesVersion(long engine);
    static native long nowNs(long engine);

    /** Writes an event's numbers, and returns its two names joined, or null if there is none. */
    static native byte[] event(long engine, long first, long[] numbers);

    static native long watch(long engine, byte[] rules);
    static native void pollWatcher(long watcher);
    static native void freeWatcher(long watcher);

    static native long newGuard(long engine, byte[] resource);
    static native void freeGuard(long guard);
    static native long enter(long guard);
    static native long begin(long guard);
    static native long allow(long guard);
    static native long askInteger(long guard, int way, long key);
    static native long newTemplate(byte[] call);
    static native void freeTemplate(long template);
    static native long askShortText(long guard, int way, long template, int cost, long head,
            long tail, int length);
    static native long askBytes(long guard, int way, long template, int cost, byte[] key,
            int length);
    static native long askCall(long guard, int way, byte[] call, int length, long maxWaitNs);
    static native long exit(long guard, int permit, int outcome);
    static native long waitNs(long guard, int permit);
    static native long timeoutNs(long guard, int permit);
    static native long lengthen(long guard, int permit);
    static native int exitWhole(long guard, long permit, int outcome);
    static native int timeOut(long guard, long permit);
    static native long retryAfterNs(long refusal);
    static native long endAttemptQuick(long guard, int permit, int facts, int attempts,
            long retryAfterNs, long remainingNs);
    static native long endAttempt(long guard, long permit, int facts, int attempts,
            long retryAfterNs, long remainingNs);
    static native void recallRefusal(long guard, int rule);
    static native int startWork(long guard, long permit);
    static native void setPaused(long guard, long permit, boolean isPaused);
    static native int pushBack(long guard, long permit, long retryAfterNs);
    static native boolean shouldWarn(long guard);
    static native void force(long guard, int force);
    static native long[] stats(long guard);
    static native long quantileNs(long guard, double quantile);

    /** The pause, or minus the status that says why there is to be no retry. */
    static native long retry(long guard, int attempts, long retryAfterNs, long remainingNs);

    /** Each bucket's edge, and then its count. */
    static native long[] histogram(long guard);

    /** A handle, or an error's status. */
    static native long newNotifier();
    static native long takeReady(long notifier, long blockNs);
    static native long joinQueue(long guard, byte[] call, int length, long maxWaitNs,
            long notifier);
    /** It only looks, and never blocks. */
    static native long awaitSeat(long guard, long waiter);
    static native void leaveQueue(long guard, long waiter);

    /** Writes the limit, what remains, the time until all is back, the period and the tightness. */
    static native int quota(long guard, byte[] call, int rule, long[] numbers);
    static native int charge(long guard, long permit, byte[] call, int cost);
    static native int reset(long guard, byte[] call);

    /** A line with their tightness, and then a line of "name:value" for each. */
    static native byte[] quotaHeaders(long guard, byte[] call, int rule, long retryAfterNs,
            int styles);

    /** Null if the resource has no such rule. */
    static native byte[] label(long guard, int rule, boolean wantsMessage);

    static native long newBucket(long count, long periodNs, long burst, long maxWaitNs,
            long warmUpNs);
    static native void freeBucket(long bucket);
    static native boolean takeTokens(long bucket, int cost);

    /** The wait, or a negative number if it is refused. */
    static native long reserveTokens(long bucket, int cost);

    static native int httpStatus(int reason);
    static native long httpRetryAfterSeconds(long retryAfterNs);
    static native boolean httpIsFailure(int status);
    static native boolean httpIsRetryable(int status);
    static native boolean httpIsIdempotent(byte[] method);
    static native int httpOutcome(int status);
    static native boolean httpIsOverload(int status);
    static native long httpRetryAfterNs(byte[] valueAndDate);
    static native byte[] httpHost(byte[] schemeAndAuthority);
    static native long newRoutes(long engine);
    static native void freeRoutes(long routes);
    static native byte[] findRoutes(long routes, byte[] methodAndRoute);
    static native long newProxies(byte[] list);
    static native void freeProxies(long proxies);
    static native byte[] httpClientKey(long proxies, byte[] peerAndHeader);

    /** Writes the status and the seconds of Retry-After, and returns the body. */
    static native byte[] httpProblem(int why, long retryAfterNs, byte[] message, long[] numbers);
}

package resilience;

import java.lang.System.Logger.Level;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import resilience.RejectedException.Label;

/** The way in to one resource, from {@link Engine#guard}. It follows every reload. */
public final class Guard {
    private static final int LABEL_SLOTS = 8;

    final Engine engine;
    final long handle;
    private final String resource;
    private final AtomicReference<Pool> pool = new AtomicReference<>();
    /** Labels are immutable, so a race costs only another look-up. */
    private final Label[] labels = new Label[LABEL_SLOTS];
    /** Spares later calls a crossing. A race costs only one more. */
    private boolean hasWarned;

    Guard(Engine engine, String resource, long handle) {
        this.engine = engine;
        this.resource = resource;
        this.handle = handle;
        Native.CLEANER.register(this, () -> Native.freeGuard(handle));
    }

    /** The resource's name. */
    public String resource() {
        return resource;
    }

    /** Enters and succeeds in one step, as a rate limiter does. True if the call may go now. */
    public boolean allow() {
        return Scope.current() == Scope.NONE
                ? isAllowed(Native.allow(handle))
                : allow(Call.DEFAULT);
    }

    /** Like {@link #allow()}, with one key. */
    public boolean allow(long key) {
        return Scope.current() == Scope.NONE
                ? isAllowed(Native.askInteger(handle, Native.ALLOW, key))
                : allow(Call.key(key));
    }

    /** Like {@link #allow()}, with one key. Null is no key. */
    public boolean allow(String key) {
        return Scope.current() == Scope.NONE
                ? isAllowed(CallTemplate.DEFAULT.ask(handle, Native.ALLOW, key, 1))
                : allow(Call.key(key));
    }

    /** Like {@link #allow()}, for any call. */
    public boolean allow(Call call) {
        return isAllowed(call.ask(handle, Native.ALLOW, Scope.current(), call.maxWaitNs));
    }

    /** {@link #acquire(Call)} for the default call. */
    public Permit acquire() throws InterruptedException {
        return acquire(Call.DEFAULT);
    }

    /**
     * Asks to make a call, and waits for a seat and for its turn where the rules let it.
     *
     * @throws RejectedException if a rule refuses it
     * @throws InterruptedException if the wait is interrupted, which cancels the call
     */
    public Permit acquire(Call call) throws InterruptedException {
        Permit permit = admit(call, beginWaiting(call, Nanos.NEVER));
        permit.awaitTurn();
        return permit;
    }

    /**
     * Like {@link #acquire(Call)}, with no thread held while it waits. Cancelling the future gives
     * up its place; if that comes too late, the permit is still yours to end.
     */
    public CompletableFuture<Permit> acquireAsync(Call call) {
        CompletableFuture<Permit> result = new CompletableFuture<>();
        try {
            long answer = begin(call, Nanos.NEVER);
            if (isQueue(answer)) {
                Scope scope = Scope.current();
                SeatWaiter.join(this, call, Nanos.NEVER, result,
                        seat -> hand(call, scope, seat, result));
            } else {
                hand(call, Scope.current(), answer, result);
            }
        } catch (EngineException error) {
            result.completeExceptionally(error);
        }
        return result;
    }

    @SuppressWarnings("try")
    private void hand(Call call, Scope scope, long answer, CompletableFuture<Permit> result) {
        try (Scope.Opened opened = scope.open()) {
            Permit permit = admit(call, Native.check(answer));
            result.whenComplete((given, error) -> {
                if (given != permit) {
                    permit.endQuietly(Native.NEUTRAL);
                }
            });
            if (permit.waitNs() == 0) {
                result.complete(permit);
            } else {
                engine.time.pause(permit.waitNs(), result, () -> result.complete(permit));
            }
        } catch (RejectedException | EngineException error) {
            result.completeExceptionally(error);
        }
    }

    /** {@link #enter(Call)} for the default call. */
    public Permit enter() {
        return enter(Call.DEFAULT);
    }

    /**
     * Asks to make a call, and never waits: see {@link Permit#waitTime()}.
     *
     * @throws RejectedException if a rule refuses it
     */
    public Permit enter(Call call) {
        return admit(call, ask(call, Native.ENTER, call.maxWaitNs));
    }

    private Permit admit(Call call, long answer) {
        if (answer >= Native.QUICK_REFUSED) {
            throw explain(call, answer);
        }
        return new Permit(this, call, answer);
    }

    /** {@link #tryEnter(Call)} for the default call. */
    public Permit tryEnter() {
        return tryEnter(Call.DEFAULT);
    }

    /** Like {@link #enter(Call)}, but a refusal gives null, which try-with-resources accepts. */
    public Permit tryEnter(Call call) {
        long answer = ask(call, Native.ENTER, call.maxWaitNs);
        return answer >= Native.QUICK_REFUSED ? null : admit(call, answer);
    }

    /** What is left of the tightest limit on such a call, or empty. It takes nothing. */
    public Optional<Quota> quota(Call call) {
        return new Account(this, call, Scope.current()).quota(Account.TIGHTEST);
    }

    /** Forgets what the call's key or origin owes. False if no limit divides calls by either. */
    public boolean reset(Call call) {
        return new Account(this, call, Scope.current()).reset();
    }

    /** Begins a call with this resource's timeout, retry and pool rules, and a fallback. */
    public <T> Protection<T> protect() {
        return new Protection<>(new Policy<>(this));
    }

    /**
     * Decides whether to repeat a call, for a retry loop of your own. Ask only after an error that
     * is safe to retry.
     *
     * @param attempts how many times it has failed
     * @param retryAfter the pause that the server asked for, or null
     * @param remaining the time until the caller's deadline, or null
     */
    public Retry retry(int attempts, Duration retryAfter, Duration remaining) {
        if (attempts < 1) {
            throw new IllegalArgumentException("attempts must be at least 1, but is " + attempts);
        }
        engine.checkOpen();
        long pauseNs = Native.retry(handle, attempts,
                retryAfter == null ? 0 : Nanos.atLeastZero(retryAfter),
                remaining == null ? Nanos.NEVER : Nanos.atLeastZero(remaining));
        Reference.reachabilityFence(this);
        return pauseNs >= 0
                ? new Retry.After(Duration.ofNanos(pauseNs))
                : Retry.GiveUp.values()[(int) -pauseNs - Native.GAVE_UP_ATTEMPTS];
    }

    /** Holds the resource's breakers open or closed for every process, through reloads. */
    public void force(Force force) {
        Native.force(handle, force.ordinal());
        engine.events.deliver();
        Reference.reachabilityFence(this);
    }

    /** What the resource has seen. Reading takes no lock and stalls no call. */
    public Stats stats() {
        long[] numbers = Native.stats(handle);
        Reference.reachabilityFence(this);
        return Stats.read(numbers);
    }

    /** Any quantile, from 0 to 1, of the response times. Empty until a call has ended. */
    public Optional<Duration> quantile(double quantile) {
        long timeNs = Native.quantileNs(handle, quantile);
        Reference.reachabilityFence(this);
        return Nanos.toDuration(timeNs);
    }

    /**
     * How many calls took less than each of a fixed series of times, which doubles from 131 µs to
     * 69 s. Cancelled calls are left out.
     */
    public SortedMap<Duration, Long> histogram() {
        long[] numbers = Native.histogram(handle);
        Reference.reachabilityFence(this);
        SortedMap<Duration, Long> counts = new TreeMap<>();
        for (int at = 0; at < numbers.length; at += 2) {
            counts.put(Duration.ofNanos(numbers[at]), numbers[at + 1]);
        }
        return counts;
    }

    @Override
    public String toString() {
        return "Guard[" + resource + "]";
    }

    /** A short permit with its flags, or a refusal. */
    private long ask(Call call, int way, long maxWaitNs) {
        Scope scope = Scope.current();
        long answer = call != Call.DEFAULT || scope != Scope.NONE || maxWaitNs != Nanos.NEVER
                ? call.ask(handle, way, scope, maxWaitNs)
                : way == Native.ENTER ? Native.enter(handle) : Native.begin(handle);
        notice(answer);
        return answer;
    }

    /**
     * Like {@link #ask}, but the answer may be to join a bulkhead's queue. A turn must come before
     * the caller's time is up.
     */
    long begin(Call call, long remainingNs) {
        long longestNs = remainingNs == Nanos.NEVER ? remainingNs : remainingNs - 1;
        return ask(call, Native.BEGIN, Math.min(call.maxWaitNs, longestNs));
    }

    long beginWaiting(Call call, long remainingNs) throws InterruptedException {
        long answer = begin(call, remainingNs);
        return isQueue(answer) ? SeatWaiter.await(this, call, remainingNs) : answer;
    }

    static boolean isQueue(long answer) {
        return answer >= 0 && answer < Native.QUICK_REFUSED && (answer & Native.QUICK_QUEUE) != 0;
    }

    private boolean isAllowed(long answer) {
        notice(answer);
        return answer < Native.QUICK_REFUSED;
    }

    /** Throws an answer that is an error, and delivers the events that it announces. */
    void notice(long answer) {
        if ((answer & (Long.MIN_VALUE | Native.QUICK_EVENTS)) != 0) {
            Native.check(answer);
            engine.events.deliver();
        }
        Reference.reachabilityFence(this);
    }

    RejectedException explain(Call call, long refusal) {
        Reason reason = Reason.ofStatus((int) (refusal >> Native.QUICK_REASON_SHIFT) & 7);
        int rule = (int) (refusal >> Native.QUICK_RULE_SHIFT);
        Label label = rule == 0 ? Label.NONE : label(rule);
        return new RejectedException(resource, reason, label, refusal,
                new Account(this, call, Scope.current()));
    }

    private Label label(int rule) {
        Label label = labels[rule & (LABEL_SLOTS - 1)];
        if (label == null || label.id() != rule) {
            byte[] name = Native.label(handle, rule, false);
            byte[] message = Native.label(handle, rule, true);
            Reference.reachabilityFence(this);
            if (name == null || message == null) {
                return Label.NONE;
            }
            label = new Label(rule, Native.text(name), Native.text(message));
            labels[rule & (LABEL_SLOTS - 1)] = label;
        }
        return label;
    }

    /** Reports an attempt, with its whole permit or none. It runs no listener. */
    long endAttempt(long permit, Policy.Facts facts, int attempts, long remainingNs) {
        long next = Native.endAttempt(
                handle, permit, facts.bits(), attempts, facts.retryAfterNs(), remainingNs);
        Reference.reachabilityFence(this);
        return next;
    }

    Pool pool() {
        if (pool.get() == null) {
            pool.compareAndSet(null, new Pool(resource));
        }
        return pool.get();
    }

    void warnOfIdleTimeout(String remedy) {
        if (!hasWarned && Native.shouldWarn(handle)) {
            Listeners.log().log(Level.WARNING, "the timeout of " + EventLog.printable(resource)
                    + " is counted, but cannot interrupt work on its caller's thread. " + remedy);
        }
        hasWarned = true;
        Reference.reachabilityFence(this);
    }
}

package resilience;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;
import resilience.RejectedException.Label;

/** The way in to one resource, from {@link Engine#guard}. It follows every reload. */
public final class Guard {
    private static final int LABEL_SLOTS = 8;
    private static final int ADVICE_NUMBERS = 3;

    /** The pool, or null, that one version of the rules asks for. */
    private record Advice(long version, Pool pool) {}

    final Engine engine;
    final long handle;
    private final String resource;
    private final AtomicReference<Advice> advice = new AtomicReference<>(new Advice(-1, null));
    private final AtomicReference<Pool> defaultPool = new AtomicReference<>();
    /** Labels are immutable, so a race costs only another look-up. */
    private final Label[] labels = new Label[LABEL_SLOTS];

    Guard(Engine engine, String resource, long handle) {
        this.engine = engine;
        this.resource = resource;
        this.handle = handle;
        Native.CLEANER.register(this, () -> Native.freeGuard(handle));
        readAdvice();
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
                ? isAllowed(Native.askInteger(handle, false, key))
                : allow(Call.key(key));
    }

    /** Like {@link #allow()}, with one key. Null is no key. */
    public boolean allow(String key) {
        return key != null && Scope.current() == Scope.NONE
                ? isAllowed(TextKey.ask(handle, false, key))
                : allow(Call.key(key));
    }

    /** Like {@link #allow()}, for any call. */
    public boolean allow(Call call) {
        return isAllowed(call.ask(handle, false, Scope.current(), call.maxWaitNs));
    }

    /** {@link #acquire(Call)} for the default call. */
    public Permit acquire() throws InterruptedException {
        return acquire(Call.DEFAULT);
    }

    /**
     * Asks to make a call, and sleeps until its turn if a rule paces it.
     *
     * @throws RejectedException if a rule refuses it
     * @throws InterruptedException if the sleep is interrupted, which cancels the call
     */
    public Permit acquire(Call call) throws InterruptedException {
        Permit permit = enter(call);
        permit.awaitTurn();
        return permit;
    }

    /** {@link #enter(Call)} for the default call. */
    public Permit enter() {
        return enter(Call.DEFAULT);
    }

    /**
     * Asks to make a call, and never sleeps: see {@link Permit#waitTime()}.
     *
     * @throws RejectedException if a rule refuses it
     */
    public Permit enter(Call call) {
        long answer = ask(call, Scope.current(), call.maxWaitNs);
        if (answer >= Native.QUICK_REFUSED) {
            throw explain(answer);
        }
        return new Permit(this, answer);
    }

    /** {@link #tryEnter(Call)} for the default call. */
    public Permit tryEnter() {
        return tryEnter(Call.DEFAULT);
    }

    /** Like {@link #enter(Call)}, but a refusal gives null, which try-with-resources accepts. */
    public Permit tryEnter(Call call) {
        long answer = ask(call, Scope.current(), call.maxWaitNs);
        return answer >= Native.QUICK_REFUSED ? null : new Permit(this, answer);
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
        long pauseNs = pauseNs(attempts, retryAfter,
                remaining == null ? Nanos.NEVER : Nanos.atLeastZero(remaining));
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

    @Override
    public String toString() {
        return "Guard[" + resource + "]";
    }

    /** A short permit with its flags, or a refusal. */
    long ask(Call call, Scope scope, long maxWaitNs) {
        long answer = call == Call.DEFAULT && scope == Scope.NONE && maxWaitNs == Nanos.NEVER
                ? Native.enter(handle)
                : call.ask(handle, true, scope, maxWaitNs);
        notice(answer);
        if ((answer & (Native.QUICK_REFUSED | Native.QUICK_RULES_CHANGED))
                == Native.QUICK_RULES_CHANGED) {
            readAdvice();
        }
        return answer;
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

    RejectedException explain(long refusal) {
        Reason reason = Reason.ofStatus((int) (refusal >> Native.QUICK_REASON_SHIFT) & 7);
        int rule = (int) (refusal >> Native.QUICK_RULE_SHIFT);
        Label label = rule == 0 ? Label.NONE : label(rule);
        return new RejectedException(resource, reason, label, refusal);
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

    /** Negative if there is to be no retry. */
    long pauseNs(int attempts, Duration retryAfter, long remainingNs) {
        long retryAfterNs = retryAfter == null ? 0 : Nanos.atLeastZero(retryAfter);
        long pauseNs = Native.retry(handle, attempts, retryAfterNs, remainingNs);
        Reference.reachabilityFence(this);
        return pauseNs;
    }

    void countFallback() {
        Native.countFallback(handle);
        Reference.reachabilityFence(this);
    }

    /** The pool that the rules ask for, or null. */
    Pool rulePool() {
        return advice.get().pool;
    }

    Pool defaultPool() {
        return defaultPool.updateAndGet(
                pool -> pool == null ? new Pool(resource, Pool.DEFAULT_THREADS) : pool);
    }

    private void readAdvice() {
        long[] numbers = new long[ADVICE_NUMBERS];
        int status = Native.advice(handle, numbers);
        Reference.reachabilityFence(this);
        if (status != 0) {
            // A permit may be in hand. The flag stays set, so the next call tries again.
            return;
        }
        long version = numbers[0];
        int threads = (int) numbers[1];
        Pool pool = threads == 0 ? null : engine.pools.intern(numbers[2], new Pool(resource, 0));
        if (pool != null) {
            pool.resize(threads, version);
        }
        Advice read = new Advice(version, pool);
        advice.updateAndGet(known -> known.version > version ? known : read);
    }
}

package resilience;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Comparator;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * One admitted call, which holds its seats until it ends. Any thread may end it, once.
 *
 * <pre>{@code
 * try (Permit permit = guard.acquire()) {
 *     placeOrder();
 *     permit.succeed();
 * }
 * }</pre>
 */
public final class Permit implements AutoCloseable {
    /** In place of the permit of an attempt that got none. */
    static final long NONE = 0;

    private static final long ENDED = 0;
    /** Marks a whole permit, which unlike a short one lets a timer and the work race. */
    private static final long WHOLE = 1L << 62;
    /** Unlike a bare neutral exit, it lets a probe pass that its own breaker has refused. */
    private static final Policy.Facts REFUSED_INSIDE =
            new Policy.Facts(null, Native.END_INNER_REFUSAL, 0);
    private static final VarHandle STATE;

    static {
        try {
            STATE = MethodHandles.lookup().findVarHandle(Permit.class, "state", long.class);
        } catch (ReflectiveOperationException impossible) {
            throw new AssertionError(impossible);
        }
    }

    /** The times of a call that a rule paces or bounds. */
    private record Schedule(long waitNs, long timeoutNs, long timeoutAtNs) {
        static final Schedule NONE = new Schedule(0, Nanos.NEVER, Nanos.NEVER);
    }

    private final Guard guard;
    private final Scope scope = Scope.current();
    private final long earlierRefusal = Unwinding.latestRefusal();
    private final Call call;
    private Schedule schedule;
    /** Null, or the same request's permit of another resource, which is charged with this one. */
    private Permit earlier;
    /** The short permit, the whole one, or ENDED. It never goes back to an earlier value. */
    private long state;

    Permit(Guard guard, Call call, long answer) {
        this.guard = guard;
        this.call = call;
        state = answer & Native.QUICK_PERMIT;
        schedule = (answer & (Native.QUICK_WAIT | Native.QUICK_TIMEOUT)) == 0
                ? Schedule.NONE
                : readSchedule(guard, answer);
    }

    private static Schedule readSchedule(Guard guard, long answer) {
        int permit = (int) (answer & Native.QUICK_PERMIT);
        long waitNs = (answer & Native.QUICK_WAIT) == 0
                ? 0
                : Native.check(Native.waitNs(guard.handle, permit));
        long timeoutNs = (answer & Native.QUICK_TIMEOUT) == 0
                ? Nanos.NEVER
                : Native.check(Native.timeoutNs(guard.handle, permit));
        Reference.reachabilityFence(guard);
        long timeoutAtNs = guard.engine.time.deadlineIn(Nanos.sum(waitNs, timeoutNs));
        return new Schedule(waitNs, timeoutNs, timeoutAtNs);
    }

    /** The name of the resource that the call was admitted to. */
    public String resource() {
        return guard.resource();
    }

    /** How long the call was told to wait before its work. {@link Guard#acquire} has done so. */
    public Duration waitTime() {
        return Duration.ofNanos(schedule.waitNs);
    }

    /** How long the work may take. A call that overruns it counts as timed out, however it ends. */
    public Optional<Duration> timeout() {
        return Nanos.toDuration(schedule.timeoutNs);
    }

    /**
     * For an adapter that cannot stop its work: if the call has a timeout, logs that it interrupts
     * nothing, and the remedy. It does so once for each resource.
     */
    public void warnOfIdleTimeout(String remedy) {
        if (schedule.timeoutNs != Nanos.NEVER) {
            guard.warnOfIdleTimeout(remedy);
        }
    }

    /** What is now left of the call's tightest limit. Empty if no limit applies. */
    public Optional<Quota> quota() {
        return Stream.iterate(this, Objects::nonNull, permit -> permit.earlier)
                .flatMap(permit -> permit.account().read(Account.TIGHTEST).stream())
                .max(Comparator.comparingLong(Account.Reading::tightness))
                .map(Account.Reading::quota);
    }

    /**
     * Gives the call's true cost, in place of the one that it was admitted with. More goes into
     * debt, and less comes back. It throws if the call has ended.
     */
    public synchronized void charge(int cost) {
        account().charge(whileOpen(), Call.checkCost(cost));
        if (earlier != null) {
            earlier.charge(cost);
        }
    }

    synchronized void chargeWith(Permit other) {
        earlier = other;
    }

    Account account() {
        return new Account(guard, call, scope);
    }

    /** Ends the call as a success. Like the next three, it throws if the call has ended. */
    public void succeed() {
        end(Native.SUCCESS);
    }

    /** Ends the call as a failure. */
    public void fail() {
        end(Native.FAILURE);
    }

    /**
     * Ends the call by its work's error: as a success if that is null, as neither if it is another
     * guard's refusal or was caused by one, and otherwise as a failure.
     */
    public void end(Throwable error) {
        if (error == null) {
            succeed();
        } else if (RejectedException.in(error).isPresent()) {
            RejectedException.in(error).get().recall();
            long permit = (long) STATE.getAndSet(this, ENDED);
            if (permit == ENDED) {
                throw hasEnded();
            }
            guard.notice(report(permit, REFUSED_INSIDE, 1, Nanos.NEVER));
        } else if (TimedOutException.isUnstartedIn(error)) {
            cancel();
        } else {
            fail();
        }
    }

    /** Ends the call as neither: it was cancelled, or its error says nothing of the dependency. */
    public void cancel() {
        end(Native.NEUTRAL);
    }

    /**
     * Ends the call because its caller no longer waits for it. That counts as a timeout if it had
     * already run far longer than this resource's calls do, and otherwise as neither. It never
     * throws, and does nothing if the call has ended.
     */
    public void giveUp() {
        giveUp(Native.END_CANCELLED);
    }

    void giveUp(int why) {
        guard.notice(endAttempt(new Policy.Facts(null, why, 0), 1, Nanos.NEVER));
    }

    /**
     * Tells the resource's throttles that the server refused the call for its load, as with 429 or
     * 503. End the permit afterwards.
     *
     * @param retryAfter the pause that the server asked for, or null
     */
    public void pushBack(Duration retryAfter) {
        Native.check(Native.pushBack(guard.handle, whileOpen(),
                retryAfter == null ? 0 : Nanos.atLeastZero(retryAfter)));
        Reference.reachabilityFence(guard);
    }

    /**
     * Ends the call as a failure unless it has ended, so that an exception which skips {@link
     * #succeed()} counts against the breaker. It is neutral if that exception is an inner guard's
     * refusal, or was caused by one. It never throws.
     */
    @Override
    public void close() {
        // A stale read can only show the call as open, and the exchange then settles it.
        if (state != ENDED) {
            GuardException refusal = Unwinding.refusalAfter(earlierRefusal);
            if (refusal instanceof RejectedException) {
                endRefusedInside();
            } else {
                endQuietly(refusal == null ? Native.FAILURE : Native.NEUTRAL);
            }
        }
    }

    /** Ends the call because another guard's refusal came out of its work. It never throws. */
    void endRefusedInside() {
        guard.notice(Math.max(0, endAttempt(REFUSED_INSIDE, 1, Nanos.NEVER)));
    }

    /**
     * Counts the call as timed out while its work goes on. It keeps its seats until it ends.
     *
     * @return false if the call had already ended
     */
    public boolean timeOut() {
        long whole = lengthen();
        long status = whole < 0 ? whole : Native.timeOut(guard.handle, whole);
        if (status == Native.ERROR_STALE) {
            return false;
        }
        guard.notice(Native.check(status) | Native.QUICK_EVENTS);
        return true;
    }

    /** The whole permit, or an error's status. */
    private long lengthen() {
        long seen;
        while (((seen = (long) STATE.getVolatile(this)) & WHOLE) == 0) {
            if (seen == ENDED) {
                return Native.ERROR_STALE;
            }
            // By now the short permit may name a later call, but then the exchange fails.
            long whole = Native.lengthen(guard.handle, (int) seen);
            Reference.reachabilityFence(guard);
            if (whole < 0) {
                return whole;
            }
            STATE.compareAndSet(this, seen, whole | WHOLE);
        }
        return seen & ~WHOLE;
    }

    private long whileOpen() {
        long whole = lengthen();
        if (whole == Native.ERROR_STALE) {
            throw hasEnded();
        }
        return Native.check(whole);
    }

    private IllegalStateException hasEnded() {
        return new IllegalStateException("the call to " + guard.resource() + " has ended");
    }

    /** Restarts the call's time and its timeout, now that its work begins. */
    void startWork() {
        Native.startWork(guard.handle, Math.max(NONE, lengthen()));
        schedule = new Schedule(schedule.waitNs, schedule.timeoutNs,
                guard.engine.time.deadlineIn(schedule.timeoutNs));
    }

    void setPaused(boolean isPaused) {
        Native.setPaused(guard.handle, Math.max(NONE, lengthen()), isPaused);
        Reference.reachabilityFence(guard);
    }

    /** Reports the attempt, which ends the call unless it is still running. It runs no listener. */
    long endAttempt(Policy.Facts facts, int attempts, long remainingNs) {
        if ((facts.bits() & Native.STILL_RUNNING) != 0) {
            return guard.endAttempt(Math.max(NONE, lengthen()), facts, attempts, remainingNs);
        }
        return report((long) STATE.getAndSet(this, ENDED), facts, attempts, remainingNs);
    }

    private long report(long permit, Policy.Facts facts, int attempts, long remainingNs) {
        if (permit == ENDED || (permit & WHOLE) != 0) {
            return guard.endAttempt(permit & ~WHOLE, facts, attempts, remainingNs);
        }
        long next = Native.endAttemptQuick(guard.handle, (int) permit, facts.bits(), attempts,
                facts.retryAfterNs(), remainingNs);
        Reference.reachabilityFence(guard);
        return next;
    }

    Time time() {
        return guard.engine.time;
    }

    long timeoutNs() {
        return schedule.timeoutNs;
    }

    long waitNs() {
        return schedule.waitNs;
    }

    long timeoutAtNs() {
        return schedule.timeoutAtNs;
    }

    void awaitTurn() throws InterruptedException {
        if (schedule.waitNs != 0) {
            try {
                guard.engine.time.sleep(schedule.waitNs);
            } catch (InterruptedException interrupted) {
                endQuietly(Native.NEUTRAL);
                throw interrupted;
            }
        }
    }

    private void end(int outcome) {
        long permit = (long) STATE.getAndSet(this, ENDED);
        if (permit == ENDED) {
            throw hasEnded();
        }
        guard.notice(exit(permit, outcome));
    }

    /** For work that has run: closing the engine meanwhile must not lose its result. */
    void endQuietly(int outcome) {
        long permit = (long) STATE.getAndSet(this, ENDED);
        if (permit != ENDED) {
            guard.notice(Math.max(0, exit(permit, outcome)));
        }
    }

    /** Like {@link #endQuietly} without the exchange, for a permit that no other thread can end. */
    void succeedUnshared() {
        long permit = state;
        state = ENDED;
        guard.notice(Math.max(0, exit(permit, Native.SUCCESS)));
    }

    private long exit(long permit, int outcome) {
        // Only the quick exit says whether there are events, so after the other we look.
        return (permit & WHOLE) == 0
                ? Native.exit(guard.handle, (int) permit, outcome)
                : Native.exitWhole(guard.handle, permit & ~WHOLE, outcome) | Native.QUICK_EVENTS;
    }
}

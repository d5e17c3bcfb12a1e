package resilience;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** Sleeps, deadlines and timers, on the real clock or a manual one. All waiting is done in Java. */
final class Time {
    static final Time REAL = new Time(null);

    private static final long ORIGIN_NS = System.nanoTime();
    /** A manual clock wakes nobody when it moves. */
    private static final long MANUAL_POLL_NS = 1_000_000;

    /** Apart, so that a program that sets no timer loads none of it. */
    private static final class Timer {
        static final ScheduledThreadPoolExecutor CLOCKWORK =
                new ScheduledThreadPoolExecutor(1, Pool.threadsNamed("timer"));
        /** Not the common pool, which the hung work that a timer is for may well have filled. */
        static final Executor ACTIONS = Pool.onDemand("callback", Native.MAX_POOL_THREADS);

        static {
            CLOCKWORK.setRemoveOnCancelPolicy(true);
            CLOCKWORK.setKeepAliveTime(Pool.IDLE_SECONDS, TimeUnit.SECONDS);
            CLOCKWORK.allowCoreThreadTimeOut(true);
        }
    }

    private final ManualClock manual;

    Time(ManualClock manual) {
        this.manual = manual;
    }

    long nowNs() {
        return manual == null ? System.nanoTime() - ORIGIN_NS : manual.now().toNanos();
    }

    long deadlineIn(long timeNs) {
        return timeNs == Nanos.NEVER ? timeNs : Nanos.sum(nowNs(), timeNs);
    }

    long remainingNs(long deadlineNs) {
        return deadlineNs == Nanos.NEVER ? deadlineNs : Math.max(0, deadlineNs - nowNs());
    }

    /** How long to wait before looking at a deadline again. Zero if it has come. */
    long napNs(long deadlineNs) {
        return Math.min(remainingNs(deadlineNs), manual == null ? Nanos.NEVER : MANUAL_POLL_NS);
    }

    void sleep(long timeNs) throws InterruptedException {
        // Thread.sleep would round a pacer's waits to whole milliseconds.
        long deadlineNs = deadlineIn(timeNs);
        while (!Thread.interrupted()) {
            if (manual != null) {
                manual.advance(Duration.ofNanos(timeNs));
                return;
            }
            long leftNs = remainingNs(deadlineNs);
            if (leftNs == 0) {
                return;
            }
            LockSupport.parkNanos(leftNs);
        }
        throw new InterruptedException();
    }

    /** Like {@link #sleep} without a thread: the action runs afterwards, unless it is moot. */
    void pause(long timeNs, CompletableFuture<?> moot, Runnable action) {
        long deadlineNs = deadlineIn(timeNs);
        if (manual != null) {
            manual.advance(Duration.ofNanos(timeNs));
        }
        alarm(deadlineNs, moot, action);
    }

    /** Runs an action at a deadline, unless {@code moot} completes first. */
    void alarm(long deadlineNs, CompletableFuture<?> moot, Runnable action) {
        if (deadlineNs == Nanos.NEVER || moot.isDone()) {
            return;
        }
        Runnable check = () -> {
            if (remainingNs(deadlineNs) == 0) {
                handOver(action);
            } else {
                alarm(deadlineNs, moot, action);
            }
        };
        Future<?> timer = Timer.CLOCKWORK.schedule(check, napNs(deadlineNs), TimeUnit.NANOSECONDS);
        moot.whenComplete((value, error) -> timer.cancel(false));
    }

    /** Runs an action after some real time. */
    static void later(Duration delay, Runnable action) {
        Timer.CLOCKWORK.schedule(() -> handOver(action), delay.toNanos(), TimeUnit.NANOSECONDS);
    }

    /** A slow fallback on the thread that keeps the time would delay every other call. */
    static void handOver(Runnable action) {
        try {
            Timer.ACTIONS.execute(action);
        } catch (RejectedExecutionException | OutOfMemoryError noThread) {
            action.run();
        }
    }
}

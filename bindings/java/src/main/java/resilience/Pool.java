package resilience;

import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** One resource's threads. They are started on demand, since admission bounds how many run. */
final class Pool {
    static final int IDLE_SECONDS = 5;

    /** About what it costs to put a thread to sleep and wake it again. */
    private static final long SPIN_NS = 100_000;

    private final Executor ruled;
    /** Where no bulkhead bounds the work, so that a hung dependency cannot take every thread. */
    private final Executor capped;

    /** A race costs only one wait of the wrong kind. */
    private boolean isQuick;

    Pool(String name) {
        ruled = onDemand(name, Integer.MAX_VALUE);
        capped = onDemand(name, Native.MAX_POOL_THREADS);
    }

    /** The executor for an attempt that was admitted with this answer. */
    Executor executor(long answer) {
        return (answer & Native.QUICK_POOL) != 0 ? ruled : capped;
    }

    /**
     * Waits a moment for work to end without going to sleep, if the last work was that quick.
     * Waking the caller would take longer than the work, and slower work is never spun for.
     */
    void spinFor(Future<?> work, long startNs) {
        while (isQuick && !work.isDone() && System.nanoTime() - startNs < SPIN_NS) {
            Thread.yield();
        }
    }

    void noteEnd(long startNs) {
        isQuick = System.nanoTime() - startNs < SPIN_NS;
    }

    /** It throws {@link RejectedExecutionException} while all its threads are busy. */
    static Executor onDemand(String name, int maxThreads) {
        return new ThreadPoolExecutor(0, maxThreads, IDLE_SECONDS, TimeUnit.SECONDS,
                new SynchronousQueue<>(), threadsNamed(name));
    }

    /** Daemons that keep nothing of the thread that happened to start them. */
    static ThreadFactory threadsNamed(String name) {
        return task -> {
            Thread thread = new Thread(null, task, "resilience-" + name, 0, false);
            thread.setDaemon(true);
            thread.setContextClassLoader(Pool.class.getClassLoader());
            return thread;
        };
    }
}

package resilience;

import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.Executor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/**
 * A bounded pool that can be resized. Unlike a fixed ThreadPoolExecutor, it starts a thread only
 * if none is idle, so a large bulkhead costs nothing until it fills. Admission bounds the queue,
 * since a task holds a seat for as long as it is queued or running.
 */
final class Pool {
    /** The threads of a resource whose rules ask for no pool. */
    static final int DEFAULT_THREADS = 64;
    static final int IDLE_SECONDS = 5;

    /** Stands in for a bulkhead where no rule gives the pool one. */
    final Semaphore seats = new Semaphore(DEFAULT_THREADS);

    private final Executor threads;
    private final Set<Runnable> queue = new LinkedHashSet<>();
    private int size;
    private long sizeVersion;
    private int running;

    Pool(String name, int size) {
        this.size = size;
        threads = new ThreadPoolExecutor(0, Integer.MAX_VALUE, IDLE_SECONDS, TimeUnit.SECONDS,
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

    void execute(Runnable task) {
        synchronized (this) {
            if (running >= size) {
                queue.add(task);
                return;
            }
            running++;
        }
        start(task);
    }

    /** Takes the size from one version of the rules, unless a later one has given it. */
    void resize(int newSize, long version) {
        synchronized (this) {
            if (version >= sizeVersion) {
                size = newSize;
                sizeVersion = version;
            }
        }
        for (Runnable task; (task = next(0)) != null; ) {
            start(task);
        }
    }

    synchronized void withdraw(Runnable task) {
        queue.remove(task);
    }

    private void start(Runnable first) {
        try {
            threads.execute(() -> {
                for (Runnable task = first; task != null; task = next(1)) {
                    // Neither an Error nor an interrupt may cost the pool a thread or a task.
                    Listeners.tell(Runnable::run, task);
                    Thread.interrupted();
                }
            });
        } catch (OutOfMemoryError noThread) {
            synchronized (this) {
                running--;
            }
            throw noThread;
        }
    }

    /** Takes the oldest task, if there is room for it now that {@code finished} have ended. */
    private synchronized Runnable next(int finished) {
        running -= finished;
        if (running >= size || queue.isEmpty()) {
            return null;
        }
        Runnable task = queue.iterator().next();
        queue.remove(task);
        running++;
        return task;
    }
}

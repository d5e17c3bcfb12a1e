package resilience;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * Leaves out of a request's calls the time that its handler waits for the client, for adapters of
 * servers. Otherwise one slow client could open a route's breaker for all. Any thread may use it.
 */
public final class ClientWaits {
    /** A timeout that has been put off is looked at no more often than this in its own length. */
    private static final int LOOKS = 32;

    private final List<Stopwatch> stopwatches = new ArrayList<>(2);
    private final CompletableFuture<Void> stopped = new CompletableFuture<>();
    /** A read and a write may wait at once. */
    private int waits;

    /** A wait that callbacks begin and end, and so may do twice. */
    public final class Wait {
        private volatile boolean isOn;

        private Wait() {}

        /** Says whether the handler now waits. */
        public void set(boolean isWaiting) {
            if (isOn == isWaiting) {
                return;
            }
            synchronized (ClientWaits.this) {
                if (isOn != isWaiting) {
                    isOn = isWaiting;
                    count(isWaiting ? 1 : -1);
                }
            }
        }
    }

    /** For one request, which has no permit yet. */
    public ClientWaits() {}

    /** Adds a permit of the request. */
    public void add(Permit permit) {
        watch(permit);
    }

    private synchronized Stopwatch watch(Permit permit) {
        Stopwatch stopwatch = new Stopwatch(permit.time(), permit);
        stopwatches.add(stopwatch);
        if (waits > 0 && !stopped.isDone()) {
            stopwatch.pause();
        }
        return stopwatch;
    }

    /**
     * Like {@link #add}, for an adapter that cuts a request at its timeout. That stands still in a
     * wait, but for one more timeout at most, or a client that stalls would keep its seat for good.
     *
     * @param cut is told whether the handler had all of its own time. This has stopped by then.
     */
    public void addWithTimeout(Permit permit, Consumer<Boolean> cut) {
        Stopwatch stopwatch = watch(permit);
        permit.time().alarm(permit.timeoutAtNs(), stopped, () -> look(permit, stopwatch, cut));
    }

    private void look(Permit permit, Stopwatch stopwatch, Consumer<Boolean> cut) {
        // Read first, so that time which passes in a wait is never taken for the handler's.
        long nowNs = permit.time().nowNs();
        long ownNs = Nanos.sum(permit.timeoutAtNs(), stopwatch.pausedNs());
        long latestNs = Nanos.sum(permit.timeoutAtNs(), permit.timeoutNs());
        if (nowNs < Math.min(ownNs, latestNs)) {
            long nextNs = Math.max(ownNs, nowNs + permit.timeoutNs() / LOOKS);
            permit.time().alarm(
                    Math.min(nextNs, latestNs), stopped, () -> look(permit, stopwatch, cut));
        } else if (stop()) {
            cut.accept(nowNs >= ownNs);
        }
    }

    /** Begins a wait, which one {@link #end} must follow. */
    public void begin() {
        count(1);
    }

    /** Ends a wait. */
    public void end() {
        count(-1);
    }

    /** A wait that has not begun. */
    public Wait newWait() {
        return new Wait();
    }

    private synchronized void count(int change) {
        waits += change;
        if (!stopped.isDone()) {
            stopwatches.forEach(waits > 0 ? Stopwatch::pause : Stopwatch::resume);
        }
    }

    /**
     * Must come before the permits end, since the engine lets no pause race with that.
     *
     * @return false if it had stopped
     */
    public synchronized boolean stop() {
        return stopped.complete(null);
    }
}

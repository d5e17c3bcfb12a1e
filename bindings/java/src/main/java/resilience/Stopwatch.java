package resilience;

/**
 * Leaves out of an attempt the time that is not its dependency's, such as that between two reads of
 * a response. While it is paused, neither the attempt's time nor its timeout runs.
 */
public final class Stopwatch {
    private final Time time;
    private final Permit permit;
    private long pausedAtNs = Nanos.NEVER;
    private long pausedNs;

    Stopwatch(Time time, Permit permit) {
        this.time = time;
        this.permit = permit;
    }

    /** Stops the attempt's time, unless it is stopped. */
    public synchronized void pause() {
        if (pausedAtNs == Nanos.NEVER) {
            pausedAtNs = time.nowNs();
            permit.setPaused(true);
        }
    }

    /** Lets the attempt's time run, unless it is running. */
    public synchronized void resume() {
        if (pausedAtNs != Nanos.NEVER) {
            pausedNs = pausedNs();
            pausedAtNs = Nanos.NEVER;
            permit.setPaused(false);
        }
    }

    synchronized long pausedNs() {
        return pausedAtNs == Nanos.NEVER
                ? pausedNs
                : pausedNs + Math.max(0, time.nowNs() - pausedAtNs);
    }
}

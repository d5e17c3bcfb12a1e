package resilience.reactor;

import reactor.core.publisher.Flux;
import resilience.Stopwatch;

/** A stream's time is its source's only while the reader has asked for more than it has got. */
public final class Demand {
    private final Stopwatch stopwatch;
    private long items;
    private boolean hasItem;
    private boolean isEnded;

    /** For one subscription, of the attempt that has this stopwatch. */
    public Demand(Stopwatch stopwatch) {
        this.stopwatch = stopwatch;
    }

    /** The stream, which pauses the stopwatch whenever it waits for its reader. */
    public <T> Flux<T> time(Flux<T> stream) {
        return stream.doOnRequest(this::add).doOnNext(item -> add(-1)).doOnTerminate(this::end);
    }

    /** Starts the stopwatch for good. True if the reader has had all that it asked for. */
    public synchronized boolean end() {
        isEnded = true;
        stopwatch.resume();
        return hasItem && items == 0;
    }

    private synchronized void add(long count) {
        hasItem |= count < 0;
        items = count > Long.MAX_VALUE - items ? Long.MAX_VALUE : items + count;
        if (items > 0 || isEnded) {
            stopwatch.resume();
        } else {
            stopwatch.pause();
        }
    }
}

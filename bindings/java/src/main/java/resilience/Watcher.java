package resilience;

import java.time.Duration;
import java.util.function.Consumer;

/** The native thread that follows a file, and the timer that passes on what it has to tell. */
final class Watcher implements Subscription {
    private static final Duration POLL_INTERVAL = Duration.ofMillis(100);

    private final Engine engine;
    private final Consumer<? super EngineException> onError;
    /** Zero once it is freed. */
    private long handle;

    Watcher(Engine engine, long handle, Consumer<? super EngineException> onError) {
        this.engine = engine;
        this.handle = handle;
        this.onError = onError;
    }

    void poll() {
        try {
            synchronized (this) {
                if (handle == 0) {
                    return;
                }
                Native.pollWatcher(handle);
            }
        } catch (EngineException refused) {
            Listeners.tell(onError, refused);
        }
        engine.events.deliver();
        Time.later(POLL_INTERVAL, this::poll);
    }

    @Override
    public void close() {
        long owned;
        synchronized (this) {
            owned = handle;
            handle = 0;
        }
        Native.freeWatcher(owned);
        engine.watchers.remove(this);
    }
}

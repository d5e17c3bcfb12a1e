package resilience;

/** A listener or a watcher, which goes on until this or its engine is closed. */
public interface Subscription extends AutoCloseable {
    /** Stops it. Closing it again does nothing. */
    @Override
    void close();
}

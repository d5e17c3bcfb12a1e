package resilience;

import java.lang.System.Logger.Level;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;

/** Users' callbacks, which must not break the call that happens to run them. */
final class Listeners<T> {
    private final List<Consumer<? super T>> listeners = new CopyOnWriteArrayList<>();

    static System.Logger log() {
        return System.getLogger("resilience");
    }

    static <T> void tell(Consumer<? super T> listener, T news) {
        try {
            listener.accept(news);
        } catch (Throwable error) {
            log().log(Level.WARNING, "a callback failed", error);
        }
    }

    Subscription add(Consumer<? super T> listener) {
        // An object of its own, so that closing twice cannot remove a second subscription.
        Consumer<T> entry = Objects.requireNonNull(listener, "listener")::accept;
        listeners.add(entry);
        return () -> listeners.remove(entry);
    }

    void tell(T news) {
        listeners.forEach(listener -> tell(listener, news));
    }
}

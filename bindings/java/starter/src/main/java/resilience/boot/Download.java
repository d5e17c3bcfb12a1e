package resilience.boot;

import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import resilience.ClientWaits;

/**
 * The writing of one response. From its commit to its end, it waits for the client whenever it waits
 * for no source of its body. A server asks for many parts at once, so that seldom changes.
 */
final class Download {
    private final ClientWaits.Wait wait;
    private int awaitedSources;
    private boolean hasBegun;
    private boolean isEnded;

    Download(ClientWaits.Wait wait) {
        this.wait = wait;
    }

    synchronized void begin() {
        hasBegun = true;
        update();
    }

    synchronized void end() {
        isEnded = true;
        update();
    }

    /** The body or a part of it, which is awaited while it owes the server an item. */
    <T> Flux<T> from(Publisher<T> publisher) {
        return Flux.defer(() -> {
            Source source = new Source();
            // Fusion would let the server take items without asking for them.
            return Flux.from(publisher).hide().doOnRequest(source::add)
                    .doOnNext(any -> source.add(-1))
                    .doOnTerminate(source::end).doOnCancel(source::end);
        });
    }

    private void update() {
        wait.set(hasBegun && !isEnded && awaitedSources == 0);
    }

    private final class Source {
        private long owed;
        private boolean isOver;

        void add(long count) {
            synchronized (Download.this) {
                long before = owed;
                owed = isOver ? 0 : count > Long.MAX_VALUE - owed ? Long.MAX_VALUE : owed + count;
                awaitedSources += (owed > 0 ? 1 : 0) - (before > 0 ? 1 : 0);
                update();
            }
        }

        void end() {
            synchronized (Download.this) {
                isOver = true;
                add(0);
            }
        }
    }
}

package resilience.reactor;

import java.util.function.Consumer;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Operators;
import reactor.util.context.Context;
import resilience.ClientWaits;
import resilience.Stopwatch;

/**
 * A stream's time is its source's only while the reader waits for it: the reader has asked for more
 * than it has got, and is not busy with an item.
 */
public final class Demand {
    /** Is told whether the time is now the source's. */
    private final Consumer<Boolean> isSourcesTime;
    private final boolean isSourcesAtEnd;
    private long items;
    private boolean isBusy;
    private boolean hasItem;
    private boolean isEnded;

    /** For one subscription, of the attempt that has this stopwatch. It is paused until then. */
    public Demand(Stopwatch stopwatch) {
        this(isRunning -> {
            if (isRunning) {
                stopwatch.resume();
            } else {
                stopwatch.pause();
            }
        }, true);
        stopwatch.pause();
    }

    private Demand(Consumer<Boolean> isSourcesTime, boolean isSourcesAtEnd) {
        this.isSourcesTime = isSourcesTime;
        this.isSourcesAtEnd = isSourcesAtEnd;
    }

    /** A request's body. Its source is the client, so it is the wait for it that is left out. */
    public static <T> Flux<T> ofUpload(Flux<T> body, ClientWaits waits) {
        return Flux.defer(() -> {
            Demand demand = new Demand(waits.newWait()::set, false);
            return demand.time(body).doOnCancel(demand::end);
        });
    }

    /** The stream, which pauses the stopwatch whenever it waits for its reader. */
    public <T> Flux<T> time(Flux<T> stream) {
        // A source may work as it is subscribed to, before it hears of any demand.
        return stream.doFirst(() -> isSourcesTime.accept(true)).doOnSubscribe(any -> add(0))
                .doOnRequest(this::add).doOnTerminate(this::end).hide()
                .transform(Operators.<T, T>lift((any, reader) -> new Delivery<>(reader)));
    }

    /** Starts the stopwatch for good. True if the reader has had an item, and waits for none. */
    public synchronized boolean end() {
        isEnded = true;
        update();
        return hasItem && !isWaiting();
    }

    private synchronized void add(long count) {
        items = count > Long.MAX_VALUE - items ? Long.MAX_VALUE : items + count;
        update();
    }

    private synchronized void beginItem() {
        hasItem = true;
        isBusy = true;
        items--;
        update();
    }

    private synchronized void endItem() {
        isBusy = false;
        update();
    }

    private boolean isWaiting() {
        return items > 0 && !isBusy;
    }

    private void update() {
        isSourcesTime.accept(isEnded ? isSourcesAtEnd : isWaiting());
    }

    /** Reactor has no operator that runs after its reader has dealt with an item. */
    private final class Delivery<T> implements CoreSubscriber<T> {
        private final CoreSubscriber<? super T> reader;

        Delivery(CoreSubscriber<? super T> reader) {
            this.reader = reader;
        }

        @Override
        public Context currentContext() {
            return reader.currentContext();
        }

        @Override
        public void onSubscribe(Subscription subscription) {
            reader.onSubscribe(subscription);
        }

        @Override
        public void onNext(T item) {
            beginItem();
            try {
                reader.onNext(item);
            } finally {
                endItem();
            }
        }

        @Override
        public void onError(Throwable error) {
            reader.onError(error);
        }

        @Override
        public void onComplete() {
            reader.onComplete();
        }
    }
}

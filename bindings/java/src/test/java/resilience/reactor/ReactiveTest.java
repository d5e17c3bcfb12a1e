package resilience.reactor;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscription;
import reactor.core.Disposable;
import reactor.core.publisher.BaseSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.Guard;
import resilience.Protection;
import resilience.Reason;
import resilience.Rig;
import resilience.Rule;
import resilience.Scope;
import resilience.TimedOutException;

class ReactiveTest extends Rig {
    private final AtomicInteger count = new AtomicInteger();

    @Test
    void eachSubscriptionIsACallThatHoldsItsSeat() {
        Guard guard = guard(Rule.bulkhead("r", 1));
        Mono<Object> mono = Reactive.mono(guard.protect(), Mono.never());
        Flux<Object> flux = Reactive.flux(guard.protect(), Flux.never());
        assertEquals(0, guard.stats().admitted());
        for (Publisher<Object> work : List.of(mono, flux)) {
            Disposable held = Flux.from(work).subscribe();
            assertEquals(Reason.BULKHEAD, reasonOf(mono::block));
            assertEquals(Reason.BULKHEAD, reasonOf(flux::blockLast));
            held.dispose();
        }
        assertEquals(List.of(0L, 0L, 0L, 2L), outcomes(guard));
    }

    @Test
    void aTimeoutCancelsTheWork() {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        Mono<String> hung = Mono.<String>never().doOnSubscribe(any -> clock.advance(millis(100)))
                .doOnCancel(count::incrementAndGet);
        assertThrows(TimedOutException.class, Reactive.mono(guard.protect(), hung)::block);
        Protection<Publisher<String>> protection =
                guard.<Publisher<String>>protect().fallback(cause -> Flux.just("b", "c"));
        assertEquals(List.of("a", "b", "c"),
                Reactive.flux(protection, Flux.just("a").concatWith(hung)).collectList().block());
        assertEquals(List.of(0L, 0L, 2L, 0L), outcomes(guard));
        eventually(() -> count.get() == 2);
    }

    @Test
    void aStreamIsRetriedOnlyUntilItsFirstItem() {
        Guard guard = guard(Rule.retry("r", 5));
        Flux<Integer> work = Flux.defer(() -> Flux.range(0, count.getAndIncrement()))
                .concatWith(Mono.error(new IllegalStateException()));
        assertEquals(List.of(0, -1), Reactive.flux(
                guard.<Publisher<Integer>>protect().retryOn(IllegalStateException.class), work)
                .onErrorReturn(IllegalStateException.class, -1).collectList().block());
        assertEquals(List.of(0L, 2L, 0L, 0L), outcomes(guard));
    }

    @Test
    void demandAndContextReachTheWork() {
        Guard guard = guard(Rule.access("r").with("allow", List.of("ops")));
        List<Long> requests = new ArrayList<>();
        Flux<String> work = Flux.deferContextual(view -> Flux.range(0, 3).hide()
                .doOnRequest(requests::add).map(item -> view.<String>get("user") + item));
        assertEquals(List.of("ann0", "ann1", "ann2"), Reactive.flux(guard.protect(), work)
                .concatMap(Mono::just).contextWrite(context -> context.put("user", "ann"))
                .contextWrite(Reactive.scoped(() -> new Scope("web", "ops")).readOnly())
                .collectList().block());
        assertEquals(List.of(1L), requests.stream().distinct().toList());
        assertEquals(List.of(1L, 0L, 0L, 0L), outcomes(guard));
    }

    @Test
    void aReadersBlockingWorkAndLateDemandAreNotTheStreamsTime() {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        Flux<Integer> items = Reactive.flux(guard.protect(), Flux.range(0, 3));
        assertEquals(2, items.doOnNext(item -> clock.advance(millis(200))).blockLast());
        BaseSubscriber<Integer> late = items.subscribeWith(new BaseSubscriber<Integer>() {
            @Override
            protected void hookOnSubscribe(Subscription subscription) {
                // It asks for nothing yet.
            }
        });
        clock.advance(millis(200));
        late.requestUnbounded();
        assertEquals(List.of(2L, 0L, 0L, 0L), outcomes(guard));
    }

    @Test
    void theWorkOfMakingAStreamIsItsTime() {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        Reactive.flux(guard.protect(), Flux.defer(() -> {
            clock.advance(millis(200));
            return Flux.just(1);
        })).onErrorComplete(TimedOutException.class).blockLast();
        assertEquals(List.of(0L, 0L, 1L, 0L), outcomes(guard));
    }

    @Test
    void aSlowReaderThatHasHadEnoughSaysNothingAgainstItsStream() {
        Guard guard = guard(Rule.timeout("r", millis(100)));
        Flux<Integer> items = Reactive.flux(guard.protect(), Flux.range(0, 100).hide());
        assertEquals(List.of(0, 1, 2), items.take(3).concatMap(item -> Mono.fromCallable(() -> {
            clock.advance(millis(70));
            return item;
        })).collectList().block());
        assertEquals(List.of(1L, 0L, 0L, 0L), outcomes(guard));

        Disposable waiting = Reactive.flux(guard.protect(), Flux.just(0).concatWith(Mono.never()))
                .subscribe();
        clock.advance(millis(70));
        waiting.dispose();
        assertEquals(List.of(1L, 0L, 1L, 0L), outcomes(guard));
    }
}

package resilience.reactor;

import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.FluxSink;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.context.Context;
import reactor.util.context.ContextView;
import resilience.Attempt;
import resilience.Protection;
import resilience.Scope;
import resilience.Work;

/**
 * Protected calls for Reactor. Each subscription is a call, and each attempt subscribes to the work
 * again. At a timeout or a cancellation the attempt's subscription is cancelled.
 */
public final class Reactive {
    private Reactive() {}

    /** Protects one value. An empty Mono's result is null, and a fallback's null is empty. */
    public static <T> Mono<T> mono(Protection<T> protection, Mono<T> work) {
        return mono(protection, attempt -> work);
    }

    /** Like {@link #mono(Protection, Mono)}, and tells the work of its attempt. */
    public static <T> Mono<T> mono(Protection<T> protection, Work<Mono<T>> work) {
        Scope assembled = Scope.current();
        return Mono.deferContextual(view -> {
            CompletableFuture<T> call = start(view, assembled, context -> protection.callAsync(
                    attempt -> attempt.cancelling(
                            work.run(attempt).contextWrite(context).toFuture())));
            return Mono.fromFuture(call);
        });
    }

    /**
     * Protects a stream until it ends. It is not retried once it has given an item, and the items
     * of a fallback follow those that it has given.
     */
    public static <T> Flux<T> flux(Protection<Publisher<T>> protection, Publisher<T> work) {
        Scope assembled = Scope.current();
        // The subscriber takes each attempt's items directly, so its demand reaches the work.
        return Flux.<Publisher<T>>create(parts -> {
            CompletableFuture<Publisher<T>> call = start(parts.contextView(), assembled,
                    context -> protection.callAsync(attempt ->
                            offer(Flux.from(work).contextWrite(context), attempt, parts)));
            parts.onCancel(() -> call.cancel(true));
            call.whenComplete((rest, error) -> {
                if (error != null || rest != null) {
                    parts.next(error == null ? rest : Flux.error(error));
                }
                parts.complete();
            });
        }).concatMap(part -> part);
    }

    /** A Reactor context that gives a scope to the protected calls that subscribe within it. */
    public static Context scoped(Supplier<Scope> scope) {
        return Context.of(Scope.class, scope);
    }

    @SuppressWarnings("try")
    private static <T> T start(ContextView view, Scope assembled,
            Function<Context, T> call) {
        Scope scope = assembled != Scope.NONE
                ? assembled
                : view.<Supplier<Scope>>getOrDefault(Scope.class, Scope::current).get();
        try (Scope.Opened opened = scope.open()) {
            return call.apply(Context.of(view).putAll(scoped(() -> scope).readOnly()));
        }
    }

    /** Hands one attempt's items to the subscriber. The stage completes when they end. */
    private static <T> CompletableFuture<Publisher<T>> offer(Flux<T> work, Attempt attempt,
            FluxSink<Publisher<T>> parts) {
        CompletableFuture<Publisher<T>> ended = new CompletableFuture<>();
        Sinks.One<Boolean> stop = Sinks.one();
        attempt.onCancel(() -> {
            stop.tryEmitValue(true);
            ended.cancel(false);
        });
        Demand demand = new Demand(attempt.stopwatch());
        parts.next(demand.time(Flux.defer(() -> ended.isDone() ? Flux.<T>empty() : work)
                        .doOnNext(item -> attempt.forbidRetry())
                        .takeUntilOther(stop.asMono()))
                .doOnCancel(() -> {
                    // A reader that leaves while it waits for an item has given up instead.
                    if (demand.end()) {
                        ended.complete(Flux.empty());
                    }
                })
                .doOnComplete(() -> ended.complete(Flux.empty()))
                .doOnError(ended::completeExceptionally)
                .onErrorComplete());
        return ended;
    }
}

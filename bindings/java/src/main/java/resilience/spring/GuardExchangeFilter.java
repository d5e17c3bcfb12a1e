package resilience.spring;

import java.lang.ref.Reference;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import org.springframework.http.HttpMethod;
import org.springframework.http.HttpStatus;
import org.springframework.web.reactive.function.client.ClientRequest;
import org.springframework.web.reactive.function.client.ClientResponse;
import org.springframework.web.reactive.function.client.ExchangeFilterFunction;
import org.springframework.web.reactive.function.client.ExchangeFunction;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import resilience.Attempt;
import resilience.Call;
import resilience.Engine;
import resilience.Protection;
import resilience.TimedOutException;
import resilience.reactor.Demand;
import resilience.reactor.Reactive;

/**
 * Makes each request of a WebClient a protected call, which lasts until its body ends. A timeout
 * cancels the request, and a retry rule repeats only idempotent ones.
 */
public final class GuardExchangeFilter implements ExchangeFilterFunction {
    /** The attribute that holds the engine of the last guard that a request has passed. */
    private static final String GUARDED_BY = GuardExchangeFilter.class.getName() + ".engine";

    private final Engine engine;
    private final Function<ClientRequest, String> resource;
    private final Call call;
    private final boolean isDefault;

    /** A response, and the end of its body if it has one. */
    private record Answer(ClientResponse response, CompletableFuture<Void> end) {}

    /** The resource is the URL's host, with its port unless that is the scheme's own. */
    public GuardExchangeFilter(Engine engine) {
        this(engine, request -> Outbound.hostOf(request.url()));
    }

    /** Names each request's resource, or gives null to send it unguarded. */
    public GuardExchangeFilter(Engine engine, Function<ClientRequest, String> resource) {
        this(engine, resource, Call.DEFAULT, false);
    }

    private GuardExchangeFilter(Engine engine, Function<ClientRequest, String> resource,
            Call call, boolean isDefault) {
        this.engine = Objects.requireNonNull(engine, "engine");
        this.resource = Objects.requireNonNull(resource, "resource");
        this.call = Objects.requireNonNull(call, "call");
        this.isDefault = isDefault;
    }

    /** A copy that makes each request as this call, with its priority, key and so on. */
    public GuardExchangeFilter as(Call each) {
        return new GuardExchangeFilter(engine, resource, each, isDefault);
    }

    /** A copy for a shared builder. It stands aside in a client that has a guard of this engine. */
    public GuardExchangeFilter unlessReplaced() {
        return new GuardExchangeFilter(engine, resource, call, true);
    }

    @Override
    public Mono<ClientResponse> filter(ClientRequest request, ExchangeFunction next) {
        return isDefault && isReplaced(request, next)
                ? next.exchange(request)
                : guard(ClientRequest.from(request).attribute(GUARDED_BY, engine).build(), next);
    }

    /** Of several defaults, the first guards. */
    private boolean isReplaced(ClientRequest request, ExchangeFunction next) {
        return request.attributes().get(GUARDED_BY) == engine || LaterFilters.anyMatch(next,
                each -> each instanceof GuardExchangeFilter other && other.engine == engine
                        && !other.isDefault);
    }

    private Mono<ClientResponse> guard(ClientRequest request, ExchangeFunction next) {
        String name = resource.apply(request);
        if (name == null) {
            return next.exchange(request);
        }
        Protection<Answer> protection = Outbound.protect(engine.guard(name), call,
                request.method(), source -> source instanceof Answer answer
                        ? Outbound.reply(answer.response.statusCode().value(),
                                answer.response.headers().asHttpHeaders())
                        : null);
        return Mono.defer(() -> {
            AtomicReference<ClientResponse> latest = new AtomicReference<>();
            RequestWatch watch = new RequestWatch();
            return Reactive.mono(protection.ignoreIf(error -> watch.isCallersFault()), attempt -> {
                discard(latest);
                return next.exchange(watch.of(request))
                        .map(response -> hasBody(request, response)
                                ? follow(response, attempt, name)
                                : new Answer(response, null))
                        .doOnNext(answer -> latest.set(answer.response));
            }).map(GuardExchangeFilter::handOver)
                    .doOnNext(delivered -> latest.set(null)).doFinally(signal -> discard(latest));
        });
    }

    /** A copy that only the caller holds, whose call ends if its body is dropped unsubscribed. */
    private static ClientResponse handOver(Answer answer) {
        if (answer.end == null) {
            return answer.response;
        }
        Object held = new Object();
        Dropped.watch(held, answer.end);
        // From the subscription on, the connection holds it through this callback.
        return answer.response.mutate().body(body -> body.doFinally(
                signal -> Reference.reachabilityFence(held))).build();
    }

    /** Nobody need subscribe to an empty body, so such a call must end with its headers. */
    private static boolean hasBody(ClientRequest request, ClientResponse response) {
        int status = response.statusCode().value();
        return request.method() != HttpMethod.HEAD && status != HttpStatus.NO_CONTENT.value()
                && status != HttpStatus.NOT_MODIFIED.value()
                && !"0".equals(response.headers().asHttpHeaders().getFirst("Content-Length"));
    }

    private static void discard(AtomicReference<ClientResponse> latest) {
        ClientResponse response = latest.getAndSet(null);
        if (response != null) {
            // It is not drained, since its body may never end.
            response.releaseBody().onErrorComplete().subscribe().dispose();
        }
    }

    /** The response, with a body that ends the attempt and that the attempt's timeout ends. */
    private static Answer follow(ClientResponse response, Attempt attempt, String name) {
        Demand demand = new Demand(attempt.stopwatch());
        CompletableFuture<Void> end = new CompletableFuture<>();
        Sinks.One<Boolean> stop = Sinks.one();
        attempt.continueUntil(end);
        attempt.onCancel(() -> {
            stop.tryEmitValue(true);
            end.cancel(false);
        });
        ClientResponse followed = response.mutate().body(body -> demand.time(body
                        .takeUntilOther(stop.asMono())
                        .concatWith(Mono.defer(() -> attempt.isCancelled()
                                ? Mono.error(new TimedOutException(name))
                                : Mono.empty())))
                .doOnComplete(() -> end.complete(null))
                .doOnError(end::completeExceptionally)
                .doOnCancel(() -> {
                    // A reader that has had enough is content. One that was waiting has given up.
                    if (demand.end()) {
                        end.complete(null);
                    } else {
                        end.cancel(false);
                    }
                })).build();
        return new Answer(followed, end);
    }
}

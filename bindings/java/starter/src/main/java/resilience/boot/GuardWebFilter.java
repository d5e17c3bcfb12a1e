package resilience.boot;

import static java.util.Objects.requireNonNull;

import java.net.InetSocketAddress;
import java.util.List;
import java.util.Optional;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.springframework.http.server.reactive.ServerHttpRequest;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.WebFilter;
import org.springframework.web.server.WebFilterChain;
import reactor.core.publisher.Mono;
import resilience.Call;
import resilience.ClientKeys;
import resilience.Engine;
import resilience.EngineException;
import resilience.Http;
import resilience.Permit;
import resilience.Priority;
import resilience.Quota;
import resilience.RejectedException;
import resilience.Scope;
import resilience.TimedOutException;
import resilience.reactor.Reactive;

/**
 * Guards WebFlux's requests by their routes. A bean of the type {@code
 * UnaryOperator<GuardWebFilter>} changes it. It is immutable: each setting gives a copy.
 */
public final class GuardWebFilter implements WebFilter {
    private static final Call INBOUND = Call.DEFAULT.withInbound(true);
    private static final Call INBOUND_AGAIN = Call.DEFAULT.withInboundAgain();

    private final Engine engine;
    private final List<Quota.Headers> quotaHeaders;
    private final Function<ServerWebExchange, ?> key;
    private final Function<ServerWebExchange, String> origin;
    private final Function<ServerWebExchange, Priority> priority;
    private final BiFunction<ServerWebExchange, RejectedException, Mono<Void>> responder;

    GuardWebFilter(Engine engine, WebProperties settings) {
        this(engine, settings.quotaHeaders(), clientBy(settings.clients()),
                exchange -> settings.originHeader() == null
                        ? null
                        : exchange.getRequest().getHeaders().getFirst(settings.originHeader()),
                exchange -> null,
                (exchange, refusal) -> WebExchange.send(exchange, Http.problem(refusal)));
    }

    private GuardWebFilter(Engine engine, List<Quota.Headers> quotaHeaders,
            Function<ServerWebExchange, ?> key, Function<ServerWebExchange, String> origin,
            Function<ServerWebExchange, Priority> priority,
            BiFunction<ServerWebExchange, RejectedException, Mono<Void>> responder) {
        this.engine = engine;
        this.quotaHeaders = quotaHeaders;
        this.key = requireNonNull(key, "key");
        this.origin = requireNonNull(origin, "origin");
        this.priority = requireNonNull(priority, "priority");
        this.responder = requireNonNull(responder, "responder");
    }

    /** Gives each request's key, an array of its keys, or null for none. */
    public GuardWebFilter key(Function<ServerWebExchange, ?> keyOf) {
        return new GuardWebFilter(engine, quotaHeaders, keyOf, origin, priority, responder);
    }

    /** Names each request's caller, or gives null. A header is only as honest as its sender. */
    public GuardWebFilter origin(Function<ServerWebExchange, String> name) {
        return new GuardWebFilter(engine, quotaHeaders, key, name, priority, responder);
    }

    /** Gives each request's priority, which the calls made for it inherit, or null for normal. */
    public GuardWebFilter priority(Function<ServerWebExchange, Priority> levelOf) {
        return new GuardWebFilter(engine, quotaHeaders, key, origin, levelOf, responder);
    }

    /** Replaces the problem document. The status and the Retry-After header are already set. */
    public GuardWebFilter onRefusal(
            BiFunction<ServerWebExchange, RejectedException, Mono<Void>> answer) {
        return new GuardWebFilter(engine, quotaHeaders, key, origin, priority, answer);
    }

    /** The request's permit, to {@link Permit#charge} its true cost. The filter ends it. */
    public static Optional<Permit> permit(ServerWebExchange exchange) {
        return Optional.ofNullable(WebExchange.of(exchange)).map(state -> state.admitted);
    }

    private static Function<ServerWebExchange, String> clientBy(ClientKeys clients) {
        return exchange -> clientOf(exchange.getRequest(), clients);
    }

    private static String clientOf(ServerHttpRequest request, ClientKeys clients) {
        InetSocketAddress peer = request.getRemoteAddress();
        String address = peer == null ? ""
                : peer.isUnresolved() ? peer.getHostString() : peer.getAddress().getHostAddress();
        return clients.of(address, request.getHeaders().getOrEmpty(clients.header()));
    }

    @Override
    public Mono<Void> filter(ServerWebExchange exchange, WebFilterChain chain) {
        WebExchange state = new WebExchange(exchange);
        return Mono.defer(() -> chain.filter(new WatchedExchange(exchange, state.waits)))
                .timeout(state.expiry(), Mono.error(state::timeOut))
                .onErrorResume(error -> answer(exchange, error))
                .doOnSuccess(nothing -> state.end(null))
                .doOnError(state::end)
                .doOnCancel(state::giveUp)
                .contextWrite(Reactive.scoped(() -> state.scope).readOnly());
    }

    /** False if the request was refused, and has been answered. */
    Mono<Boolean> admit(ServerWebExchange exchange, List<String> resources) {
        Mono<Boolean> admitted = admit(exchange, resources.get(0));
        for (String resource : resources.subList(1, resources.size())) {
            admitted =
                    admitted.flatMap(isIn -> isIn ? admit(exchange, resource) : Mono.just(false));
        }
        return admitted;
    }

    @SuppressWarnings("try")
    private Mono<Boolean> admit(ServerWebExchange exchange, String resource) {
        WebExchange state = WebExchange.of(exchange);
        if (state == null) {
            return Mono.just(true);
        }
        Object keys = key.apply(exchange);
        Call call = (state.scope == Scope.NONE ? INBOUND : INBOUND_AGAIN)
                .withKeys(keys instanceof Object[] several ? several : new Object[] {keys});
        state.scope = new Scope(resource, origin.apply(exchange), priority.apply(exchange));
        Permit earlier = state.admitted;
        return Mono.fromFuture(() -> {
            try (Scope.Opened opened = state.scope.open()) {
                return state.hold(engine.guard(resource).acquireAsync(call));
            }
        }).doOnNext(permit -> {
            state.admit(permit);
            exchange.getResponse().getHeaders()
                    .setAll(state.quotaHeaders.after(permit, quotaHeaders));
        }).doOnError(error -> refund(state, earlier))
                .doOnCancel(() -> refund(state, earlier))
                .thenReturn(true)
                .onErrorResume(EngineException.class, unable ->
                        WebExchange.send(exchange, Http.problem(unable)).thenReturn(false))
                .onErrorResume(RejectedException.class,
                        refusal -> answer(exchange, refusal).thenReturn(false));
    }

    /** Makes a request's earlier names free, unless the name after them has admitted it. */
    private static void refund(WebExchange state, Permit earlier) {
        try {
            if (earlier != null && earlier == state.admitted) {
                earlier.charge(0);
            }
        } catch (EngineException | IllegalStateException isOver) {
            // The engine is closed or the call has ended, and the refusal must still go out.
        }
    }

    /** Answers a refusal or a timeout, and passes on any other error. */
    private Mono<Void> answer(ServerWebExchange exchange, Throwable error) {
        if (exchange.getResponse().isCommitted()) {
            return Mono.error(error);
        }
        RejectedException refusal = RejectedException.in(error).orElse(null);
        if (refusal == null) {
            return TimedOutException.in(error).isPresent()
                    ? WebExchange.send(exchange, Http.timedOut())
                    : Mono.error(error);
        }
        WebExchange.of(exchange).noteAnswered(refusal);
        exchange.getResponse().setRawStatusCode(Http.status(refusal));
        Http.retryAfterSeconds(refusal).ifPresent(seconds ->
                exchange.getResponse().getHeaders().set("Retry-After", Long.toString(seconds)));
        exchange.getResponse().getHeaders()
                .setAll(WebExchange.of(exchange).quotaHeaders.after(refusal, quotaHeaders));
        return responder.apply(exchange, refusal);
    }
}

package resilience.boot;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.server.reactive.AbstractServerHttpResponse;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.http.server.reactive.ServerHttpResponseDecorator;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import resilience.ClientWaits;
import resilience.Fault;
import resilience.Http;
import resilience.Permit;
import resilience.QuotaHeaders;
import resilience.RejectedException;
import resilience.Scope;
import resilience.TimedOutException;

/** A WebFlux request on its way through the filter, which ends its permits when it ends. */
final class WebExchange {
    private static final String ATTRIBUTE = WebExchange.class.getName();
    private static final int OK = 200;

    final QuotaHeaders quotaHeaders = new QuotaHeaders();
    final ClientWaits waits = new ClientWaits();
    volatile Scope scope = Scope.NONE;
    volatile Permit admitted;

    private final ServerHttpResponse response;
    private final List<CompletableFuture<Permit>> permits = new CopyOnWriteArrayList<>();
    private final Sinks.One<Boolean> expiry = Sinks.one();
    private volatile Fault fault;
    /** Null, or the resource whose refusal came out of the handler. */
    private volatile String refuser;
    private volatile HttpStatusCode mistake;
    private volatile boolean isGivenUp;
    private volatile boolean isClientTooSlow;

    WebExchange(ServerWebExchange exchange) {
        response = exchange.getResponse();
        exchange.getAttributes().put(ATTRIBUTE, this);
    }

    static WebExchange of(ServerWebExchange exchange) {
        return exchange.getAttribute(ATTRIBUTE);
    }

    /** Notes an error that is about to be answered. */
    void noteAnswered(Throwable error) {
        mistake = ErrorStatus.ofMistake(error);
        Fault found = Fault.of(error, false);
        if (found != Fault.SERVICE) {
            refuser = refuserIn(error);
            fault = found;
        }
    }

    private static String refuserIn(Throwable error) {
        return RejectedException.in(error).map(RejectedException::resource).orElse(null);
    }

    static Mono<Void> send(ServerWebExchange exchange, Http.Problem problem) {
        ServerHttpResponse response = exchange.getResponse();
        byte[] body = problem.bytes();
        response.setRawStatusCode(problem.status());
        problem.headers().forEach(response.getHeaders()::set);
        response.getHeaders().setContentLength(body.length);
        return response.writeWith(Mono.just(response.bufferFactory().wrap(body)));
    }

    CompletableFuture<Permit> hold(CompletableFuture<Permit> permit) {
        permits.add(permit);
        if (isGivenUp) {
            giveUp();
        }
        return permit;
    }

    void admit(Permit permit) {
        if (admitted != null) {
            Http.chargeTogether(permit, admitted);
        }
        admitted = permit;
        waits.addWithTimeout(permit, hadItsTime -> {
            isClientTooSlow = !hadItsTime;
            expiry.tryEmitValue(true);
        });
    }

    /** Signals when the first of the route's timeouts has passed, if it has any. */
    Mono<Boolean> expiry() {
        return expiry.asMono();
    }

    TimedOutException timeOut() {
        if (!isClientTooSlow) {
            permits.forEach(held -> held.thenAccept(Permit::timeOut));
        }
        return new TimedOutException(scope.entrance());
    }

    /** {@code error} is one that nothing has answered yet, or null. */
    void end(Throwable error) {
        waits.stop();
        Fault known = isClientTooSlow ? Fault.SLOW_CLIENT
                : error != null ? Fault.of(error, response.isCommitted())
                : isCutOff() ? Fault.CLIENT_LEFT : fault;
        HttpStatusCode status = error != null ? ErrorStatus.of(error)
                : mistake != null ? mistake : response.getStatusCode();
        if (known == Fault.INNER_REFUSAL) {
            // The engine matches a refusal with one permit only: the first that reports it.
            String resource = error != null ? refuserIn(error) : refuser;
            permits.forEach(held -> held.thenAccept(permit -> {
                if (permit.resource().equals(resource)) {
                    known.end(permit);
                }
            }));
        }
        permits.forEach(held -> held.thenAccept(permit -> {
            if (known == null || known == Fault.SERVICE && status != null) {
                Http.end(permit, status == null ? OK : status.value());
            } else {
                known.end(permit);
            }
        }));
    }

    /** Netty ends a stream whose client has left as if it were complete. */
    private boolean isCutOff() {
        return response.isCommitted() && !hasLength()
                && undecorated(response) instanceof AbstractServerHttpResponse server
                && server.<Object>getNativeResponse() instanceof Disposable connection
                && connection.isDisposed();
    }

    private static ServerHttpResponse undecorated(ServerHttpResponse response) {
        return response instanceof ServerHttpResponseDecorator decorator
                ? undecorated(decorator.getDelegate())
                : response;
    }

    /** A client that knows the length may hang up the moment that it has the whole response. */
    private boolean hasLength() {
        return response.getHeaders().getContentLength() >= 0;
    }

    void giveUp() {
        waits.stop();
        if (response.isCommitted() && hasLength()) {
            end(null);
        }
        isGivenUp = true;
        for (CompletableFuture<Permit> held : permits) {
            held.cancel(false);
            held.thenAccept(Fault.CLIENT_LEFT::end);
        }
    }
}

package resilience.boot;

import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpMethod;
import org.springframework.http.codec.multipart.Part;
import org.springframework.http.server.reactive.ServerHttpRequest;
import org.springframework.http.server.reactive.ServerHttpRequestDecorator;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.util.MultiValueMap;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.ServerWebExchangeDecorator;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.ClientWaits;
import resilience.reactor.Demand;

/** An exchange whose handler is not charged with the time that it waits for its client. */
final class WatchedExchange extends ServerWebExchangeDecorator {
    private final ClientWaits waits;
    private final boolean hasBody;
    private final ServerHttpRequest request;
    private final ServerHttpResponse response;

    WatchedExchange(ServerWebExchange exchange, ClientWaits waits) {
        super(exchange);
        this.waits = waits;
        hasBody = hasBody(exchange.getRequest());
        response = WatchedResponse.of(exchange.getResponse(), waits);
        request = !hasBody ? exchange.getRequest()
                : new ServerHttpRequestDecorator(exchange.getRequest()) {
                    @Override
                    public Flux<DataBuffer> getBody() {
                        return Demand.ofUpload(super.getBody(), waits);
                    }
                };
    }

    private static boolean hasBody(ServerHttpRequest request) {
        String length = request.getHeaders().getFirst(HttpHeaders.CONTENT_LENGTH);
        // From HTTP/2 on, a body needs no header to announce it.
        return length != null ? !length.equals("0")
                : request.getHeaders().getFirst(HttpHeaders.TRANSFER_ENCODING) != null
                        || !HttpMethod.GET.equals(request.getMethod())
                                && !HttpMethod.HEAD.equals(request.getMethod());
    }

    @Override
    public ServerHttpRequest getRequest() {
        return request;
    }

    @Override
    public ServerHttpResponse getResponse() {
        return response;
    }

    @Override
    public Mono<MultiValueMap<String, String>> getFormData() {
        return awaited(super.getFormData());
    }

    @Override
    public Mono<MultiValueMap<String, Part>> getMultipartData() {
        return awaited(super.getMultipartData());
    }

    /** WebFlux reads a form from the request that it began with, past every decorator. */
    private <T> Mono<T> awaited(Mono<T> form) {
        return !hasBody ? form : Mono.defer(() -> {
            ClientWaits.Wait wait = waits.newWait();
            wait.set(true);
            return form.doOnEach(any -> wait.set(false)).doOnCancel(() -> wait.set(false));
        });
    }
}

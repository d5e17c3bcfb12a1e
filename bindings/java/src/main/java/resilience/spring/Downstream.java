package resilience.spring;

import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiPredicate;
import org.apache.commons.logging.LogFactory;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpMethod;
import org.springframework.http.HttpRequest;
import org.springframework.http.client.ClientHttpRequest;
import org.springframework.http.client.ClientHttpRequestExecution;
import org.springframework.http.client.ClientHttpRequestFactory;
import org.springframework.http.client.ClientHttpRequestInterceptor;
import org.springframework.http.client.ClientHttpResponse;
import org.springframework.http.client.InterceptingClientHttpRequestFactory;
import org.springframework.http.client.support.HttpRequestWrapper;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import resilience.Attempt;

/**
 * What follows a guard in a RestClient or a RestTemplate: the later interceptors and the transport.
 * Each attempt gets a new chain of them, since the one that Spring gives the guard will not do.
 * It hides the connection, which Apache's client and HttpURLConnection leave only when it is
 * closed. And before Spring 7 it can be run only once, so a retry would skip the interceptors.
 *
 * <p>Spring shows these parts only as private fields. Where they are not found, its own chain runs.
 */
record Downstream(HttpRequest request, ClientHttpRequestInterceptor guard,
        ClientHttpRequestExecution execution) {
    /** Lets the attempt's own timer act before a socket's does. */
    private static final int SOCKET_GRACE_MS = 100;
    private static final AtomicBoolean HAS_WARNED = new AtomicBoolean();

    /** One attempt's request. What later interceptors add to its headers reaches no other. */
    private static final class Copy extends HttpRequestWrapper {
        final ClientHttpRequestFactory transport;
        final CompletableFuture<?> stop;
        private final HttpHeaders headers = new HttpHeaders();

        Copy(HttpRequest request, ClientHttpRequestFactory transport, CompletableFuture<?> stop) {
            super(request);
            this.transport = transport;
            this.stop = stop;
            request.getHeaders().forEach(headers::addAll);
        }

        @Override
        public HttpHeaders getHeaders() {
            return headers;
        }
    }

    /** Sends the request, and closes its connection if {@code stop} completes. */
    @SuppressWarnings("unchecked") // The fields have these types.
    ClientHttpResponse send(byte[] body, Attempt attempt, CompletableFuture<?> stop)
            throws IOException {
        List<?> all = interceptorsOf(request);
        ClientHttpRequestFactory transport = transportOf(request);
        if (transport == null || !all.contains(guard)
                || all.indexOf(guard) != all.lastIndexOf(guard)) {
            warnOnce(attempt);
            return execution.execute(request, body);
        }
        ClientHttpRequestFactory stoppable = (uri, method) -> {
            ClientHttpRequest made = transport.createRequest(uri, method);
            bound(made, attempt.remaining(), stop);
            return made;
        };
        var chain = new ArrayList<>((List<ClientHttpRequestInterceptor>)
                all.subList(all.indexOf(guard), all.size()));
        chain.set(0,
                (blank, empty, next) -> next.execute(new Copy(request, stoppable, stop), body));
        ClientHttpRequestFactory client =
                Types.field(unwrap(request), "bufferingPredicate")
                        instanceof BiPredicate<?, ?> buffers
                        ? new InterceptingClientHttpRequestFactory(
                                stoppable, chain, (BiPredicate<URI, HttpMethod>) buffers)
                        : new InterceptingClientHttpRequestFactory(stoppable, chain);
        return client.createRequest(request.getURI(), request.getMethod()).execute();
    }

    /** All the interceptors of the request's client, or none if they cannot be seen. */
    static List<?> interceptorsOf(HttpRequest request) {
        return Types.field(unwrap(request), "interceptors") instanceof List<?> all
                ? all
                : List.of();
    }

    private static HttpRequest unwrap(HttpRequest request) {
        return request instanceof HttpRequestWrapper wrapper
                ? unwrap(wrapper.getRequest())
                : request;
    }

    /** Whether a guard before this one has stopped the request, as at its own timeout. */
    boolean isStoppedEarlier() {
        for (HttpRequest at = request; at instanceof HttpRequestWrapper wrapper;
                at = wrapper.getRequest()) {
            if (wrapper instanceof Copy copy && copy.stop.isDone()) {
                return true;
            }
        }
        return false;
    }

    /** After another guard it is that one's, so that the timeouts of both reach the connection. */
    private static ClientHttpRequestFactory transportOf(HttpRequest request) {
        if (request instanceof HttpRequestWrapper wrapper) {
            return wrapper instanceof Copy copy
                    ? copy.transport
                    : transportOf(wrapper.getRequest());
        }
        return Types.field(request, "requestFactory") instanceof ClientHttpRequestFactory factory
                ? factory
                : null;
    }

    private static void bound(ClientHttpRequest made, Optional<Duration> remaining,
            CompletionStage<?> stop) {
        if (Types.field(made, "connection") instanceof HttpURLConnection connection) {
            // Closing it does nothing until it has connected, and waits for a read of the body.
            remaining.ifPresent(time -> {
                int limitMs = (int) Math.min(time.toMillis() + SOCKET_GRACE_MS, Integer.MAX_VALUE);
                connection.setConnectTimeout(shorter(connection.getConnectTimeout(), limitMs));
                connection.setReadTimeout(shorter(connection.getReadTimeout(), limitMs));
            });
            stop.thenRun(connection::disconnect);
        } else if (Types.field(made, "request") instanceof ClientHttpRequest buffered) {
            bound(buffered, remaining, stop);
        } else {
            Object apache = Types.field(made, "httpRequest");
            if (apache != null
                    && Types.isA(apache.getClass(), "org.apache.hc.core5.concurrent.Cancellable")) {
                stop.thenRun(() -> ReflectionUtils.invokeMethod(
                        ClassUtils.getMethod(apache.getClass(), "cancel"), apache));
            }
        }
    }

    /** Zero is no timeout. */
    private static int shorter(int ownMs, int limitMs) {
        return ownMs <= 0 ? limitMs : Math.min(ownMs, limitMs);
    }

    private static void warnOnce(Attempt attempt) {
        if (attempt.remaining().isPresent() && !HAS_WARNED.getAndSet(true)) {
            LogFactory.getLog("resilience").warn("a GuardInterceptor cannot see its client's"
                    + " connection, so a timeout only interrupts the caller. Add it to the client"
                    + " itself, once, or give Apache's client or HttpURLConnection a read timeout");
        }
    }
}

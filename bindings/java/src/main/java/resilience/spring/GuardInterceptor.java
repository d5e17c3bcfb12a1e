package resilience.spring;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import org.springframework.http.HttpRequest;
import org.springframework.http.client.ClientHttpRequestExecution;
import org.springframework.http.client.ClientHttpRequestInterceptor;
import org.springframework.http.client.ClientHttpResponse;
import resilience.Call;
import resilience.Engine;
import resilience.Http;
import resilience.Protection;

/**
 * Makes each request of a RestClient or a RestTemplate a protected call, which lasts until its
 * response is read, closed or garbage collected. A timeout stops the request, and a retry rule
 * repeats only idempotent ones.
 */
public final class GuardInterceptor implements ClientHttpRequestInterceptor {
    private final Engine engine;
    private final Function<HttpRequest, String> resource;
    private final Call call;
    private final boolean isDefault;

    /** The resource is the URL's host, with its port unless that is the scheme's own. */
    public GuardInterceptor(Engine engine) {
        this(engine, request -> Outbound.hostOf(request.getURI()));
    }

    /** Names each request's resource, or gives null to send it unguarded. */
    public GuardInterceptor(Engine engine, Function<HttpRequest, String> resource) {
        this(engine, resource, Call.DEFAULT, false);
    }

    private GuardInterceptor(Engine engine, Function<HttpRequest, String> resource, Call call,
            boolean isDefault) {
        this.engine = Objects.requireNonNull(engine, "engine");
        this.resource = Objects.requireNonNull(resource, "resource");
        this.call = Objects.requireNonNull(call, "call");
        this.isDefault = isDefault;
    }

    /** A copy that makes each request as this call, with its priority, key and so on. */
    public GuardInterceptor as(Call each) {
        return new GuardInterceptor(engine, resource, each, isDefault);
    }

    /** A copy for a shared builder. It stands aside in a client that has a guard of this engine. */
    public GuardInterceptor unlessReplaced() {
        return new GuardInterceptor(engine, resource, call, true);
    }

    @Override
    public ClientHttpResponse intercept(HttpRequest request, byte[] body,
            ClientHttpRequestExecution execution) throws IOException {
        String name = isDefault && isReplaced(request) ? null : resource.apply(request);
        if (name == null) {
            return execution.execute(request, body);
        }
        // A client refuses a header that it cannot send with IllegalArgumentException.
        Protection<GuardedResponse> protection = Outbound.<GuardedResponse>protect(
                engine.guard(name), call, request.getMethod(),
                GuardInterceptor::replyOf).ignore(IllegalArgumentException.class).interrupting();
        Downstream downstream = new Downstream(request, this, execution);
        AtomicReference<GuardedResponse> latest = new AtomicReference<>();
        try {
            GuardedResponse answer = protection.call(attempt -> {
                attempt.stopwatch();
                CompletableFuture<Void> stop = new CompletableFuture<>();
                attempt.onCancel(() -> stop.complete(null));
                GuardedResponse response;
                try {
                    response = new GuardedResponse(downstream.send(body, attempt, stop), attempt,
                            name, downstream::isStoppedEarlier);
                } catch (IOException | RuntimeException error) {
                    // Clients report an interrupt in their own ways, and it is not the server's.
                    throw Thread.interrupted()
                            ? (Exception) new InterruptedException().initCause(error)
                            : error;
                }
                latest.set(response);
                attempt.continueUntil(response.end);
                attempt.onCancel(() -> {
                    stop.complete(null);
                    response.abort();
                });
                return response;
            });
            // From here on, only the time inside a read is the server's.
            answer.attempt.stopwatch().pause();
            HandedResponse handed = new HandedResponse(answer);
            Dropped.watch(handed, answer.end);
            return handed;
        } catch (Exception error) {
            discard(latest);
            if (error instanceof InterruptedException) {
                Thread.currentThread().interrupt();
                throw (IOException) new InterruptedIOException().initCause(error);
            }
            if (error instanceof RuntimeException unchecked) {
                throw unchecked;
            }
            throw error instanceof IOException failure ? failure : new IOException(error);
        }
    }

    /** Of several defaults, the first guards. */
    private boolean isReplaced(HttpRequest request) {
        boolean isEarlier = true;
        for (Object each : Downstream.interceptorsOf(request)) {
            isEarlier &= each != this;
            if (each instanceof GuardInterceptor other && other.engine == engine
                    && (isEarlier || !other.isDefault)) {
                return true;
            }
        }
        return false;
    }

    private static Http.Reply replyOf(Object source) {
        return source instanceof GuardedResponse response
                ? Outbound.reply(response.status.value(), response.getHeaders())
                : null;
    }

    private static void discard(AtomicReference<GuardedResponse> latest) {
        GuardedResponse response = latest.getAndSet(null);
        if (response != null) {
            response.abort();
        }
    }
}

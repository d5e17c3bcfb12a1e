package resilience.spring;

import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpRequest;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.client.ClientHttpRequestExecution;
import org.springframework.http.client.ClientHttpRequestInterceptor;
import org.springframework.http.client.ClientHttpResponse;
import resilience.Attempt;
import resilience.Call;
import resilience.Engine;
import resilience.Http;
import resilience.Protection;
import resilience.TimedOutException;

/**
 * Makes each request of a RestClient or a RestTemplate a protected call, which lasts until its
 * response is read, closed or garbage collected. A timeout stops the request, and a retry rule
 * repeats only idempotent ones.
 */
public final class GuardInterceptor implements ClientHttpRequestInterceptor {
    private final Engine engine;
    private final Function<HttpRequest, String> resource;
    private final Call call;

    /** The resource is the URL's host, with its port unless that is the scheme's own. */
    public GuardInterceptor(Engine engine) {
        this(engine, request -> Outbound.hostOf(request.getURI()));
    }

    /** Names each request's resource, or gives null to send it unguarded. */
    public GuardInterceptor(Engine engine, Function<HttpRequest, String> resource) {
        this(engine, resource, Call.DEFAULT);
    }

    private GuardInterceptor(Engine engine, Function<HttpRequest, String> resource, Call call) {
        this.engine = Objects.requireNonNull(engine, "engine");
        this.resource = Objects.requireNonNull(resource, "resource");
        this.call = Objects.requireNonNull(call, "call");
    }

    /** A copy that makes each request as this call, with its priority, key and so on. */
    public GuardInterceptor as(Call each) {
        return new GuardInterceptor(engine, resource, each);
    }

    @Override
    public ClientHttpResponse intercept(HttpRequest request, byte[] body,
            ClientHttpRequestExecution execution) throws IOException {
        String name = resource.apply(request);
        if (name == null) {
            return execution.execute(request, body);
        }
        // A client refuses a header that it cannot send with IllegalArgumentException.
        Protection<Response> protection = Outbound.<Response>protect(
                engine.guard(name), call, request.getMethod(),
                GuardInterceptor::replyOf).ignore(IllegalArgumentException.class).interrupting();
        Downstream downstream = new Downstream(request, this, execution);
        AtomicReference<Response> latest = new AtomicReference<>();
        try {
            Response answer = protection.call(attempt -> {
                discard(latest);
                attempt.stopwatch();
                CompletableFuture<Void> stop = new CompletableFuture<>();
                attempt.onCancel(() -> stop.complete(null));
                Response response;
                try {
                    response = new Response(downstream.send(body, attempt, stop), attempt, name);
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

    private static Http.Reply replyOf(Object source) {
        return source instanceof Response response
                ? Outbound.reply(response.status.value(), response.getHeaders())
                : null;
    }

    private static void discard(AtomicReference<Response> latest) {
        Response response = latest.getAndSet(null);
        if (response != null) {
            response.close();
        }
    }

    /** A response that tells its attempt when it ends. */
    private static final class Response implements ClientHttpResponse {
        final CompletableFuture<Void> end = new CompletableFuture<>();
        final HttpStatusCode status;

        private final ClientHttpResponse source;
        private final Attempt attempt;
        private final String resource;

        Response(ClientHttpResponse source, Attempt attempt, String resource) throws IOException {
            this.source = source;
            this.attempt = attempt;
            this.resource = resource;
            try {
                // Some clients send the request only now.
                status = source.getStatusCode();
            } catch (IOException | RuntimeException error) {
                source.close();
                throw error;
            }
        }

        @Override
        public HttpStatusCode getStatusCode() {
            return status;
        }

        @Override
        public String getStatusText() throws IOException {
            return source.getStatusText();
        }

        @Override
        public HttpHeaders getHeaders() {
            return source.getHeaders();
        }

        @Override
        public InputStream getBody() throws IOException {
            // A response that is buffered reads all of its body here.
            return new FilterInputStream(watch(source::getBody)) {
                @Override
                public int read() throws IOException {
                    return watch(in::read);
                }

                @Override
                public int read(byte[] bytes, int offset, int length) throws IOException {
                    return watch(() -> in.read(bytes, offset, length));
                }
            };
        }

        private <T> T watch(Read<T> read) throws IOException {
            attempt.stopwatch().resume();
            try {
                T got = attempt.isCancelled() ? null : read.run();
                if (!attempt.isCancelled()) {
                    if (got instanceof Integer count && count < 0) {
                        end.complete(null);
                    }
                    return got;
                }
            } catch (IOException error) {
                if (!attempt.isCancelled()) {
                    // HttpURLConnection throws for a 4xx that has no body.
                    if (!status.isError()) {
                        end.completeExceptionally(error);
                    }
                    throw error;
                }
            } finally {
                attempt.stopwatch().pause();
            }
            throw new TimedOutException(resource);
        }

        /** Closing the response would first drain its body, which may never end. */
        void abort() {
            try {
                source.getBody().close();
            } catch (IOException alreadyBroken) {
                // There is nothing left to stop.
            }
            close();
        }

        @Override
        public void close() {
            try {
                source.close();
            } finally {
                end.complete(null);
            }
        }
    }

    private interface Read<T> {
        T run() throws IOException;
    }
}

package resilience.spring;

import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BooleanSupplier;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.client.ClientHttpResponse;
import resilience.Attempt;
import resilience.TimedOutException;

/** A response that times the reads of its body, and tells its attempt when it ends. */
final class GuardedResponse implements ClientHttpResponse {
    final CompletableFuture<Void> end = new CompletableFuture<>();
    final HttpStatusCode status;
    final Attempt attempt;

    private final ClientHttpResponse source;
    private final String resource;
    private final BooleanSupplier isStoppedEarlier;
    private final AtomicBoolean isAborted = new AtomicBoolean();

    private interface Read<T> {
        T run() throws IOException;
    }

    private interface Close<E extends Exception> {
        void run() throws E;
    }

    /** {@code isStoppedEarlier} says whether a guard before this one has stopped the request. */
    GuardedResponse(ClientHttpResponse source, Attempt attempt, String resource,
            BooleanSupplier isStoppedEarlier) throws IOException {
        this.source = source;
        this.attempt = attempt;
        this.resource = resource;
        this.isStoppedEarlier = isStoppedEarlier;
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

            @Override
            public void close() throws IOException {
                finish(in::close);
            }
        };
    }

    @Override
    public void close() {
        finish(source::close);
    }

    /** Closing the response would first drain its body, which may never end. */
    void abort() {
        if (isAborted.getAndSet(true)) {
            return;
        }
        try (source) {
            source.getBody().close();
        } catch (IOException | RuntimeException alreadyBroken) {
            // There is nothing left to stop.
        } finally {
            end.cancel(false);
        }
    }

    private <T> T watch(Read<T> read) throws IOException {
        attempt.stopwatch().resume();
        try {
            T got = attempt.isCancelled() ? null : read.run();
            if (!attempt.isCancelled()) {
                if (got instanceof Integer count && count < 0) {
                    // A stream that another guard has closed may seem to have reached its end.
                    end(isStoppedEarlier.getAsBoolean());
                }
                return got;
            }
        } catch (IOException | RuntimeException error) {
            if (!attempt.isCancelled()) {
                if (hasCallerLeft()) {
                    end(true);
                } else if (!(status.isError() && error instanceof IOException)) {
                    // HttpURLConnection throws for a 4xx that has no body.
                    end.completeExceptionally(error);
                }
                throw error;
            }
        } finally {
            attempt.stopwatch().pause();
        }
        throw new TimedOutException(resource);
    }

    /** Clients drain what they close, so that is timed too. After a timeout, abort() closes it. */
    private <E extends Exception> void finish(Close<E> close) throws E {
        attempt.stopwatch().resume();
        try {
            if (!attempt.isCancelled()) {
                close.run();
            }
        } finally {
            end(hasCallerLeft());
        }
    }

    /** Clients report an interrupt or a closed connection in their own ways. */
    private boolean hasCallerLeft() {
        return Thread.currentThread().isInterrupted() || isStoppedEarlier.getAsBoolean();
    }

    private void end(boolean isGivenUp) {
        if (isGivenUp) {
            end.cancel(false);
        } else {
            end.complete(null);
        }
    }
}

package resilience.boot;

import java.nio.file.Path;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.http.ZeroCopyHttpOutputMessage;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.http.server.reactive.ServerHttpResponseDecorator;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.ClientWaits;

/** A response whose handler is not charged with the time that its client takes to read it. */
class WatchedResponse extends ServerHttpResponseDecorator {
    private final ClientWaits waits;

    private WatchedResponse(ServerHttpResponse response, ClientWaits waits) {
        super(response);
        this.waits = waits;
    }

    /** Spring sends a file without copying it only if the response's type says that it can. */
    static ServerHttpResponse of(ServerHttpResponse response, ClientWaits waits) {
        return response instanceof ZeroCopyHttpOutputMessage
                ? new ZeroCopy(response, waits)
                : new WatchedResponse(response, waits);
    }

    @Override
    public Mono<Void> writeWith(Publisher<? extends DataBuffer> body) {
        // A Mono stays one, which servers send in one piece. It has its value before the commit.
        return send(download -> super.writeWith(
                body instanceof Mono ? body : download.from(body)));
    }

    @Override
    public Mono<Void> writeAndFlushWith(Publisher<? extends Publisher<? extends DataBuffer>> body) {
        return send(download ->
                super.writeAndFlushWith(download.from(Flux.from(body).map(download::from))));
    }

    final Mono<Void> send(Function<Download, Mono<Void>> write) {
        Download download = new Download(waits.newWait());
        // The actions before a commit, such as saving a session, are the application's.
        beforeCommit(() -> Mono.fromRunnable(download::begin));
        return write.apply(download).doOnTerminate(download::end).doOnCancel(download::end);
    }

    private static final class ZeroCopy extends WatchedResponse
            implements ZeroCopyHttpOutputMessage {
        ZeroCopy(ServerHttpResponse response, ClientWaits waits) {
            super(response, waits);
        }

        @Override
        public Mono<Void> writeWith(Path file, long position, long count) {
            return send(download ->
                    ((ZeroCopyHttpOutputMessage) getDelegate()).writeWith(file, position, count));
        }
    }
}

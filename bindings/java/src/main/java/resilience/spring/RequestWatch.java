package resilience.spring;

import java.nio.file.Path;
import org.reactivestreams.Publisher;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.http.ZeroCopyHttpOutputMessage;
import org.springframework.http.client.reactive.ClientHttpRequest;
import org.springframework.http.client.reactive.ClientHttpRequestDecorator;
import org.springframework.web.reactive.function.client.ClientRequest;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Finds out whether a WebClient's request fails by its caller's doing: by a header that cannot be
 * sent, or by the source or the encoding of its body. The error's type cannot tell, since a source
 * that is a file or another connection fails just as the server's connection does.
 */
final class RequestWatch {
    private volatile boolean isCallersFault;

    boolean isCallersFault() {
        return isCallersFault;
    }

    /** The same request, watched. */
    ClientRequest of(ClientRequest request) {
        return ClientRequest.from(request).body((message, context) -> {
            Output output = message instanceof ZeroCopyHttpOutputMessage
                    ? new FileOutput(message)
                    : new Output(message);
            return Mono.defer(() -> request.body().insert(output, context)).doOnError(error -> {
                // Clients check the headers as they write them.
                if (!output.hasBegun || error instanceof IllegalArgumentException) {
                    isCallersFault = true;
                }
            });
        }).build();
    }

    /** A client sends a Mono with its length, and a Flux in chunks. */
    private <T> Publisher<T> watch(Publisher<T> source) {
        return source instanceof Mono<T> one
                ? one.doOnError(error -> isCallersFault = true)
                : Flux.from(source).doOnError(error -> isCallersFault = true);
    }

    private class Output extends ClientHttpRequestDecorator {
        volatile boolean hasBegun;

        Output(ClientHttpRequest delegate) {
            super(delegate);
        }

        Mono<Void> begin(Mono<Void> writing) {
            return writing.doFirst(() -> hasBegun = true);
        }

        @Override
        public Mono<Void> writeWith(Publisher<? extends DataBuffer> body) {
            return begin(super.writeWith(watch(body)));
        }

        @Override
        public Mono<Void> writeAndFlushWith(
                Publisher<? extends Publisher<? extends DataBuffer>> parts) {
            return begin(super.writeAndFlushWith(
                    Flux.from(watch(parts)).map(RequestWatch.this::watch)));
        }

        @Override
        public Mono<Void> setComplete() {
            return begin(super.setComplete());
        }
    }

    /** Spring sends a file without copying it only to a request of this type. */
    private final class FileOutput extends Output implements ZeroCopyHttpOutputMessage {
        FileOutput(ClientHttpRequest delegate) {
            super(delegate);
        }

        @Override
        public Mono<Void> writeWith(Path file, long position, long count) {
            ZeroCopyHttpOutputMessage target = (ZeroCopyHttpOutputMessage) getDelegate();
            return begin(target.writeWith(file, position, count));
        }
    }
}

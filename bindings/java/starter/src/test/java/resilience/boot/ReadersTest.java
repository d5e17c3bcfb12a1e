package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.outcomes;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.core.io.buffer.DataBufferUtils;
import org.springframework.web.client.RestTemplate;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import resilience.Engine;
import resilience.Rule;
import resilience.Rules;
import resilience.TimedOutException;
import resilience.spring.GuardInterceptor;

/** A reader that is slow, or that leaves, is not the server's failure. */
class ReadersTest extends Clients {
    private Flux<Boolean> parts(Transport transport, int status) {
        statuses.add(status);
        return webClient(transport.connector()).get().uri("http://" + host).retrieve()
                .toEntityFlux(DataBuffer.class).block().getBody().map(DataBufferUtils::release);
    }

    @ParameterizedTest
    @EnumSource
    void aLateSubscriptionIsNotTheServersTime(Transport transport) {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofMillis(500))));
        Flux<Boolean> parts = parts(transport, 200);
        clock.advance(Duration.ofSeconds(1));
        parts.blockLast();
        assertEquals(List.of(1, 0, 0, 0), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void blockingWorkOnAPartIsNotTheServersTime(Transport transport) {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofMillis(500))));
        parts(transport, 200).doOnNext(part -> clock.advance(Duration.ofSeconds(1))).blockLast();
        assertEquals(List.of(1, 0, 0, 0), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aSubscriberThatCancelsHasGivenUpOnlyIfItWasWaiting(Transport transport) {
        parts(transport, STALLED).takeUntil(part -> true).blockLast();
        assertEquals(List.of(1, 0, 0, 0), outcomes(guard));

        statuses.add(HEADERS_ONLY);
        Disposable waiting = webClient(transport.connector()).get().uri("http://" + host)
                .retrieve().toEntityFlux(String.class).block().getBody().subscribe();
        waiting.dispose();
        assertEquals(List.of(1, 0, 0, 1), outcomes(guard));
    }

    @Test
    void aCommandsTimeoutDuringTheBodyIsACallerThatGivesUp() throws Exception {
        engine.load(Rules.of(Rule.timeout("command", Duration.ofHours(1))));
        statuses.add(STALLED);
        CompletableFuture<Void> reading = new CompletableFuture<>();
        Future<byte[]> command = engine.guard("command").<byte[]>protect()
                .command(() -> restClient(Factory.NETTY).get().uri("http://" + host)
                        .exchange((request, response) -> {
                            reading.complete(null);
                            return response.getBody().readAllBytes();
                        })).queue();
        reading.join();
        passTimeUntil(command::isDone);
        assertTrue(TimedOutException.in(assertThrows(Exception.class, command::get)).isPresent());
        assertEquals(List.of(0, 0, 0, 1), outcomes(guard));
    }

    /** On the real clock. Draining the response would wait for the socket's timeout again. */
    @Test
    void httpUrlConnectionWaitsOnlyOnceForAStalledBody() {
        try (Engine real = Engine.open(Rules.of(Rule.timeout(host, Duration.ofSeconds(1))))) {
            RestTemplate template = new RestTemplate(Factory.URL_CONNECTION.make());
            template.getInterceptors().add(new GuardInterceptor(real));
            statuses.add(HEADERS_ONLY);
            long start = System.nanoTime();
            assertThrows(TimedOutException.class,
                    () -> template.getForObject("http://" + host, String.class));
            assertTrue(System.nanoTime() - start < 2_000_000_000L);
        }
    }
}

package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static resilience.boot.Waits.eventually;
import static resilience.boot.Waits.outcomes;

import java.io.IOException;
import java.io.InputStream;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.core.io.buffer.DataBufferUtils;
import org.springframework.http.HttpMethod;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.publisher.Mono;
import resilience.Rule;
import resilience.Rules;

/** When a call ends whose response nobody reads to its end. */
class UnreadBodiesTest extends Clients {
    @ParameterizedTest
    @EnumSource
    void aResponseWithNoBodyEndsItsCallThoughNobodyReadsIt(Transport transport) {
        WebClient client = webClient(transport.connector());
        statuses.addAll(List.of(200, 204));
        client.head().uri("http://" + host).retrieve().toEntityFlux(String.class).block();
        client.get().uri("http://" + host).retrieve().toEntityFlux(String.class).block();
        assertEquals(List.of(2, 0, 0, 0), outcomes(guard));
    }

    private List<Integer> outcomesOnceCollected() {
        eventually(() -> {
            System.gc();
            return guard.stats().inFlight() == 0;
        });
        return outcomes(guard);
    }

    @ParameterizedTest
    @EnumSource(names = {"JDK", "NETTY", "APACHE"})
    void aRestClientsBodyThatIsDroppedGivesBackItsSeat(Factory factory) throws IOException {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofHours(1))));
        statuses.add(STALLED);
        InputStream body = context.getBean(RestClient.Builder.class).requestFactory(factory.make())
                .build().get().uri("http://" + host)
                .exchange((request, response) -> response.getBody(), false);
        System.gc();
        assertEquals(1, guard.stats().inFlight());
        assertEquals('.', body.read());
        body = null;
        assertEquals(List.of(0, 0, 0, 1), outcomesOnceCollected());
    }

    @ParameterizedTest
    @EnumSource
    void aWebClientsBodyThatIsDroppedGivesBackItsSeat(Transport transport) {
        statuses.add(STALLED);
        webClient(transport.connector()).get().uri("http://" + host).retrieve()
                .toEntityFlux(String.class).block();
        assertEquals(List.of(0, 0, 0, 1), outcomesOnceCollected());
    }

    @Test
    void aServerErrorCountsAsAFailureThoughItsBodyIsDropped() {
        statuses.addAll(List.of(500, 500));
        context.getBean(RestClient.Builder.class).build().get().uri("http://" + host)
                .exchange((request, response) -> response.getStatusCode(), false);
        webClient(Transport.JDK.connector()).get().uri("http://" + host).retrieve()
                .onStatus(status -> true, response -> Mono.empty())
                .toEntityFlux(String.class).block();
        assertEquals(List.of(0, 2, 0, 0), outcomesOnceCollected());
    }

    @ParameterizedTest
    @EnumSource
    void aWebClientsBodyThatIsBeingReadKeepsItsSeat(Transport transport) {
        statuses.add(STALLED);
        Queue<Boolean> parts = new ConcurrentLinkedQueue<>();
        webClient(transport.connector()).get().uri("http://" + host).retrieve()
                .bodyToFlux(DataBuffer.class).map(DataBufferUtils::release)
                .subscribe(parts::add, serverHasStopped -> {});
        eventually(() -> !parts.isEmpty());
        System.gc();
        statuses.add(200);
        assertEquals("200", send(Client.WEB, HttpMethod.GET));
        assertEquals(0, guard.stats().cancelled());
    }
}

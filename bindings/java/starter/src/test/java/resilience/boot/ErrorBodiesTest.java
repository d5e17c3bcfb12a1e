package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.outcomes;

import java.io.IOException;
import java.io.InputStream;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Future;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.http.client.ClientHttpResponse;
import org.springframework.web.client.RestTemplate;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.Engine;
import resilience.Reason;
import resilience.RejectedException;
import resilience.Rule;
import resilience.Rules;
import resilience.TimedOutException;
import resilience.spring.GuardInterceptor;

/** The body of a 5xx, a 408 or a 429 has a seat and a timeout, as any other does. */
class ErrorBodiesTest extends Clients {
    private ClientHttpResponse restResponse(Factory factory, int status) {
        statuses.add(status);
        return restClient(factory).get().uri("http://" + host)
                .exchange((request, response) -> response, false);
    }

    private Flux<String> webBody(int status) {
        statuses.add(status);
        return webClient(Transport.NETTY.connector()).get().uri("http://" + host).retrieve()
                .onStatus(any -> true, response -> Mono.empty())
                .toEntityFlux(String.class).block().getBody();
    }

    private Reason refusal() {
        return assertThrows(RejectedException.class, guard::enter).reason();
    }

    @ParameterizedTest
    @CsvSource({"500, 2, 0", "408, 0, 2", "429, 0, 2"})
    void itKeepsItsSeatUntilItIsReadOrClosed(int status, int failed, int neutral)
            throws IOException {
        engine.load(Rules.of(Rule.bulkhead(host, 1)));
        InputStream stream = restResponse(Factory.JDK, status + THEN_STALLED).getBody();
        assertEquals(Reason.BULKHEAD, refusal());
        stream.close();

        Flux<String> body = webBody(status);
        assertEquals(Reason.BULKHEAD, refusal());
        assertEquals(Integer.toString(status), body.blockLast());
        assertEquals(List.of(0, failed, 0, neutral), outcomes(guard));
    }

    @ParameterizedTest
    @CsvSource({"500", "408", "429"})
    void aTimeoutCutsIt(int status) throws Exception {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofHours(1))));
        InputStream stream = restResponse(Factory.JDK, status + THEN_STALLED).getBody();
        Flux<String> body = webBody(status + THEN_STALLED);
        for (Future<?> reading : List.of(
                threads.submit(stream::readAllBytes), threads.submit(() -> body.blockLast()))) {
            passTimeUntil(reading::isDone);
            assertTrue(TimedOutException.in(assertThrows(Exception.class, reading::get))
                    .isPresent());
        }
        assertEquals(List.of(0, 0, 2, 0), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource(names = {"JDK", "APACHE"})
    void aTimeoutCutsTheDrainingOfOneThatIsClosed(Factory factory) {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofHours(1))));
        ClientHttpResponse response = restResponse(factory, 500 + THEN_STALLED);
        passTimeUntil(threads.submit(response::close)::isDone);
        assertEquals(List.of(0, 0, 1, 0), outcomes(guard));
    }

    /** On the real clock, since a socket's own timeout ends HttpURLConnection's read. */
    @ParameterizedTest
    @EnumSource
    void aTimeoutCutsARestTemplates(Factory factory) {
        try (Engine real = Engine.open(Rules.of(Rule.timeout(host, Duration.ofMillis(150))))) {
            RestTemplate template = new RestTemplate(factory.make());
            template.getInterceptors().add(new GuardInterceptor(real));
            statuses.add(500 + THEN_STALLED);
            assertThrows(TimedOutException.class,
                    () -> template.getForObject("http://" + host, String.class));
            assertEquals(List.of(0, 0, 1, 0), outcomes(real.guard(host)));
        }
    }

    @ParameterizedTest
    @EnumSource
    void aRestClientsRetryTakesItsSeatAndDoesNotWaitForIt(Factory factory) {
        engine.load(Rules.of(Rule.bulkhead(host, 1), Rule.retry(host, 3)));
        statuses.addAll(List.of(503 + THEN_STALLED, 429 + THEN_STALLED, 200));
        assertEquals("200",
                restClient(factory).get().uri("http://" + host).retrieve().body(String.class));
        assertEquals(List.of(1, 1, 0, 1), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aWebClientsRetryTakesItsSeatAndDoesNotWaitForIt(Transport transport) {
        engine.load(Rules.of(Rule.bulkhead(host, 1), Rule.retry(host, 3)));
        statuses.addAll(List.of(503 + THEN_STALLED, 429 + THEN_STALLED, 200));
        assertEquals("200", webClient(transport.connector()).get().uri("http://" + host).retrieve()
                .bodyToMono(String.class).block());
        assertEquals(List.of(1, 1, 0, 1), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aThrottleDoesNotWaitForIt(Client client) {
        engine.load(Rules.of(Rule.throttle(host)));
        Object unread = client == Client.REST ? restResponse(Factory.JDK, 429) : webBody(429);
        assertEquals(Reason.THROTTLE, refusal());
        assertEquals(1, guard.stats().inFlight());
        Reference.reachabilityFence(unread);
    }
}

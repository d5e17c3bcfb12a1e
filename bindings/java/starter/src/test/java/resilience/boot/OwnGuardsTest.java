package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.outcomes;

import java.io.InputStream;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.http.HttpMethod;
import org.springframework.http.client.ClientHttpRequestInterceptor;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.ExchangeFilterFunction;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.publisher.Flux;
import resilience.Call;
import resilience.Engine;
import resilience.Reason;
import resilience.RejectedException;
import resilience.Rule;
import resilience.Rules;
import resilience.TimedOutException;
import resilience.spring.GuardExchangeFilter;
import resilience.spring.GuardInterceptor;

/** Guards that the application adds to a client itself. */
class OwnGuardsTest extends Clients {
    /** Where a guard is added. The last two put another interceptor or filter before them all. */
    enum Place {
        LAST, FIRST, LAST_OF_MANY, SECOND;

        <F> Consumer<List<F>> add(F guard, F other) {
            return all -> {
                all.add(this == FIRST || this == SECOND ? 0 : all.size(), guard);
                if (this == LAST_OF_MANY || this == SECOND) {
                    all.add(0, other);
                    all.add(2, other);
                }
            };
        }
    }

    private static final ClientHttpRequestInterceptor INTERCEPTOR =
            (request, body, next) -> next.execute(request, body);
    private static final ExchangeFilterFunction FILTER = (request, next) -> next.exchange(request);

    private final RestClient.Builder rest = context.getBean(RestClient.Builder.class);
    private final WebClient.Builder web = context.getBean(WebClient.Builder.class);

    private void get(RestClient client) {
        statuses.add(200);
        assertEquals("200", client.get().uri("http://" + host).retrieve().body(String.class));
    }

    private void get(WebClient client) {
        statuses.add(200);
        assertEquals("200",
                client.get().uri("http://" + host).retrieve().bodyToMono(String.class).block());
    }

    @ParameterizedTest
    @EnumSource
    void itTakesThePlaceOfTheStarters(Place place) {
        engine.load(Rules.of(Rule.bulkhead(host, 1), Rule.limit(host, "6/min")));
        Call costly = Call.DEFAULT.withCost(3);
        get(rest.clone().requestInterceptors(
                place.add(new GuardInterceptor(engine).as(costly), INTERCEPTOR)).build());
        get(web.clone().filters(
                place.add(new GuardExchangeFilter(engine).as(costly), FILTER)).build());
        assertEquals(List.of(2, 0, 0, 0), outcomes(guard));
        // The builders that were copied still have the starter's guard.
        for (Client client : Client.values()) {
            assertEquals(Reason.LIMIT, assertThrows(RejectedException.class,
                    () -> send(client, HttpMethod.GET)).reason());
        }
    }

    @Test
    void itsNamesTakeThePlaceOfHostsInAClientThatIsMutated() {
        get(rest.build().mutate()
                .requestInterceptor(new GuardInterceptor(engine, request -> "partner")).build());
        get(web.build().mutate()
                .filter(new GuardExchangeFilter(engine, request -> "partner")).build());
        assertEquals(List.of(2, 0, 0, 0), outcomes(engine.guard("partner")));
        assertEquals(0, guard.stats().admitted());
    }

    @Test
    void oneOfAnotherEngineDoesNot() {
        try (Engine other = Engine.open()) {
            get(rest.requestInterceptor(new GuardInterceptor(other)).build());
            get(web.filter(new GuardExchangeFilter(other)).build());
            assertEquals(List.of(2, 0, 0, 0), outcomes(guard));
            assertEquals(List.of(2, 0, 0, 0), outcomes(other.guard(host)));
        }
    }

    @Test
    void aBuilderBeanThatIsMadeFromAnotherIsGuardedOnce() {
        var beans = context.getAutowireCapableBeanFactory();
        get(((RestClient.Builder) beans.initializeBean(rest.clone(), "rest")).build());
        get(((WebClient.Builder) beans.initializeBean(web.clone(), "web")).build());
        assertEquals(List.of(2, 0, 0, 0), outcomes(guard));
    }

    private void timeOut(Future<?> reading) {
        passTimeUntil(reading::isDone);
        assertTrue(TimedOutException.in(assertThrows(Exception.class, reading::get)).isPresent());
    }

    private InputStream stalledUnderTwoGuards(Factory factory) {
        statuses.add(STALLED);
        return rest.requestFactory(factory.make()).requestInterceptor(new GuardInterceptor(engine))
                .requestInterceptor(new GuardInterceptor(engine, request -> "inner")).build()
                .get().uri("http://" + host)
                .exchange((request, response) -> response.getBody(), false);
    }

    private Flux<String> stalledUnderTwoGuards() {
        statuses.add(HEADERS_ONLY);
        return web.filter(new GuardExchangeFilter(engine))
                .filter(new GuardExchangeFilter(engine, request -> "inner")).build()
                .get().uri("http://" + host).retrieve().toEntityFlux(String.class).block()
                .getBody();
    }

    @ParameterizedTest
    @EnumSource(names = {"JDK", "NETTY", "APACHE"})
    void anOuterGuardsTimeoutInTheBodyIsACallerThatGivesUp(Factory factory) {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofHours(1))));
        timeOut(threads.submit(stalledUnderTwoGuards(factory)::readAllBytes));
        timeOut(stalledUnderTwoGuards().collectList().toFuture());
        assertEquals(List.of(0, 0, 2, 0), outcomes(guard));
        assertEquals(List.of(0, 0, 0, 2), outcomes(engine.guard("inner")));
    }

    @Test
    void anInnerGuardsTimeoutInTheBodyIsAnErrorOfTheOuterWork() {
        engine.load(Rules.of(Rule.timeout("inner", Duration.ofHours(1))));
        timeOut(threads.submit(stalledUnderTwoGuards(Factory.JDK)::readAllBytes));
        timeOut(stalledUnderTwoGuards().collectList().toFuture());
        assertEquals(List.of(0, 2, 0, 0), outcomes(guard));
        assertEquals(List.of(0, 0, 2, 0), outcomes(engine.guard("inner")));
    }
}

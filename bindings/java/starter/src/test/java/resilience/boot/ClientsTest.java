package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.eventually;
import static resilience.boot.Waits.outcomes;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.function.Function;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.io.FileSystemResource;
import org.springframework.core.io.Resource;
import org.springframework.core.io.buffer.DataBufferUtils;
import org.springframework.http.HttpMethod;
import org.springframework.http.MediaType;
import org.springframework.http.client.reactive.ReactorClientHttpConnector;
import org.springframework.web.client.HttpClientErrorException;
import org.springframework.web.client.ResourceAccessException;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestTemplate;
import org.springframework.web.reactive.function.client.WebClient;
import org.springframework.web.reactive.function.client.WebClient.RequestBodySpec;
import org.springframework.web.reactive.function.client.WebClient.RequestHeadersSpec;
import org.springframework.web.reactive.function.client.WebClientRequestException;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.netty.http.client.HttpClient;
import reactor.netty.resources.ConnectionProvider;
import resilience.Engine;
import resilience.Reason;
import resilience.RejectedException;
import resilience.Rule;
import resilience.Rules;
import resilience.TimedOutException;
import resilience.spring.GuardInterceptor;

/** RestClient, WebClient and an HTTP interface, against a real server. */
class ClientsTest extends Clients {
    @ParameterizedTest
    @EnumSource
    void statusesCountAndOnlyIdempotentRequestsAreRetried(Client client) {
        engine.load(Rules.of(Rule.retry(host, 3).with("backoff", "1ms").with("jitter", false)));
        assertEquals("200", send(client, HttpMethod.GET, 429, 503, 200));
        assertEquals(Duration.ofMillis(2002), clock.now());
        assertEquals("503", send(client, HttpMethod.POST, 503));
        assertEquals("500", send(client, HttpMethod.GET, 500));
        assertEquals("404", send(client, HttpMethod.GET, 404));
        assertEquals(List.of(2, 3, 0, 1), outcomes(guard));

        engine.load(Rules.of(Rule.limit(host, "0/s")));
        assertThrows(RejectedException.class, () -> send(client, HttpMethod.GET));
    }

    @ParameterizedTest
    @EnumSource
    void aResponseThatTricklesInDoesNotOutlastTheTimeout(Client client) {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofMillis(500))));
        assertInstanceOf(TimedOutException.class, NestedExceptionUtils.getMostSpecificCause(
                assertThrows(RuntimeException.class, () -> send(client, HttpMethod.GET, TRICKLE))));
        assertEquals(List.of(0, 0, 1, 0), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aThrottleHoldsCallsBackUntilTheServersRetryAfter(Client client) {
        engine.load(Rules.of(Rule.throttle(host)));
        assertEquals("429", send(client, HttpMethod.POST, 429));
        RejectedException held =
                assertThrows(RejectedException.class, () -> send(client, HttpMethod.POST));
        assertEquals(Reason.THROTTLE, held.reason());
        clock.advance(held.retryAfter().orElseThrow());
        assertEquals("200", send(client, HttpMethod.POST, 200));
    }

    @Test
    void aHeaderThatRestClientWillNotSendIsNotTheServersFailure() {
        RestClient rest = context.getBean(RestClient.Builder.class).build();
        assertThrows(IllegalArgumentException.class, () -> rest.get().uri("http://" + host)
                .header("Name", "two\nlines").retrieve().toBodilessEntity());
        assertEquals(List.of(0, 0, 0, 1), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aWebClientsOwnHeaderOrBodyIsNotTheServersFailure(Transport transport) {
        engine.load(Rules.of(Rule.retry(host, 3)));
        WebClient web = webClient(transport.connector());
        IOException broken = new IOException("the upload broke off");
        List<Function<RequestBodySpec, RequestHeadersSpec<?>>> mistakes = List.of(
                request -> request.header("Name", "two\nlines"),
                request -> request.header("two words", "value").bodyValue("text"),
                request -> request.contentType(MediaType.IMAGE_PNG).bodyValue(List.of(1)),
                request -> request.body(Mono.error(broken), String.class),
                request -> request.body(
                        Flux.just("start").concatWith(Mono.error(broken)), String.class),
                request -> request.contentType(MediaType.APPLICATION_NDJSON)
                        .body(Flux.just(1).concatWith(Mono.error(broken)), Integer.class));
        for (var mistake : mistakes) {
            assertThrows(RuntimeException.class, () -> mistake
                    .apply(web.put().uri("http://" + host)).retrieve().toBodilessEntity().block());
        }
        assertEquals(List.of(0, 0, 0, mistakes.size()), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aServerThatHangsUpOnABodyHasFailed(Transport transport, @TempDir Path folder)
            throws IOException {
        WebClient web = webClient(transport.connector());
        Resource file = new FileSystemResource(Files.write(folder.resolve("f"), new byte[1 << 23]));
        Function<Object, String> put = body -> web.put().uri("http://" + host).bodyValue(body)
                .retrieve().bodyToMono(String.class).block();
        statuses.add(200);
        assertEquals("200", put.apply(file));
        for (Object body : List.of(file, file.getContentAsByteArray())) {
            assertThrows(RuntimeException.class, () -> web.put().uri("http://" + host + "/hang-up")
                    .bodyValue(body).retrieve().toBodilessEntity().block());
        }
        assertEquals(List.of(1, 2, 0, 0), outcomes(guard));
    }

    @Test
    void aWaitForTheClientsOwnPoolIsNotTheServersFailure() {
        ConnectionProvider pool = ConnectionProvider.builder("one").maxConnections(1)
                .pendingAcquireTimeout(Duration.ofMillis(1)).build();
        Mono<String> request = webClient(new ReactorClientHttpConnector(HttpClient.create(pool)))
                .get().uri("http://" + host).retrieve().bodyToMono(String.class);
        statuses.add(SILENT);
        Disposable first = request.subscribe();
        eventually(statuses::isEmpty);
        assertThrows(WebClientRequestException.class, request::block);
        first.dispose();
        pool.dispose();
        assertEquals(List.of(0, 0, 0, 2), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource
    void aTimeoutCutsRestClientsWaitForTheHeaders(Factory factory) {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofHours(1)),
                Rule.retry(host, 2).with("backoff", "1ms")));
        // The timeout is the first of two guards'.
        RestClient rest = RestClient.builder().requestFactory(factory.make())
                .requestInterceptor(new GuardInterceptor(engine))
                .requestInterceptor(new GuardInterceptor(engine, request -> "inner")).build();
        statuses.addAll(List.of(LATE, 200, LATE));
        assertEquals("200", rest.get().uri("http://" + host).retrieve().body(String.class));
        assertThrows(TimedOutException.class,
                () -> rest.post().uri("http://" + host).retrieve().body(String.class));
        assertFalse(Thread.interrupted());
        assertEquals(List.of(1, 0, 2, 0), outcomes(guard));
        // Its caller gave up twice. After a success, a wait of a day counts as a hang.
        assertEquals(List.of(1, 0, 1, 1), outcomes(engine.guard("inner")));
    }

    /** On the real clock, since a socket's own timeout ends HttpURLConnection's read. */
    @ParameterizedTest
    @EnumSource
    void aTimeoutCutsARestTemplatesWaitForTheBody(Factory factory) {
        try (Engine real = Engine.open(Rules.of(Rule.timeout(host, Duration.ofMillis(150))))) {
            RestTemplate template = new RestTemplate(factory.make());
            template.getInterceptors().add(new GuardInterceptor(real));
            statuses.add(STALLED);
            assertThrows(RuntimeException.class,
                    () -> template.getForObject("http://" + host, String.class));
            assertEquals(List.of(0, 0, 1, 0), outcomes(real.guard(host)));
        }
    }

    @ParameterizedTest
    @EnumSource
    void aClientErrorWithNoBodyIsNoFailure(Factory factory) {
        statuses.add(410);
        assertThrows(HttpClientErrorException.Gone.class,
                () -> context.getBean(RestClient.Builder.class).requestFactory(factory.make())
                        .build().get().uri("http://" + host).retrieve().body(String.class));
        assertEquals(List.of(1, 0, 0, 0), outcomes(guard));
    }

    @Test
    void eachAttemptPassesTheLaterInterceptorsWithTheCallersHeadersAndBody() {
        engine.load(Rules.of(Rule.retry(host, 2).with("backoff", "1ms")));
        statuses.addAll(List.of(503, 200));
        context.getBean(RestClient.Builder.class)
                .requestInterceptor((request, body, next) -> {
                    request.getHeaders().add("Token", "fresh" + requests.size());
                    return next.execute(request, body);
                }).build().put().uri("http://" + host).header("Token", "own").body("four")
                .retrieve().toBodilessEntity();
        assertEquals(List.of("[own, fresh0] 4", "[own, fresh1] 4"), List.copyOf(requests));
    }

    @Test
    void aGuardThatCannotSeeItsClientStillGuardsIt() {
        GuardInterceptor hidden = new GuardInterceptor(engine);
        statuses.add(200);
        assertEquals("200", RestClient.builder().requestInterceptor(hidden::intercept).build().get()
                .uri("http://" + host).retrieve().body(String.class));
        assertEquals(List.of(1, 0, 0, 0), outcomes(guard));
    }

    @ParameterizedTest
    @EnumSource(names = {"JDK", "NETTY"})
    void anInterruptedCallerIsNotTheServersFailure(Factory factory) {
        RestClient rest = context.getBean(RestClient.Builder.class)
                .requestFactory(factory.make()).build();
        Thread caller = Thread.currentThread();
        statuses.add(SILENT);
        threads.execute(() -> {
            eventually(statuses::isEmpty);
            caller.interrupt();
        });
        assertThrows(ResourceAccessException.class,
                () -> rest.get().uri("http://" + host).retrieve().body(String.class));
        assertTrue(Thread.interrupted());
        assertEquals(List.of(0, 0, 0, 1), outcomes(guard));
    }

    @Test
    void slowReadingIsNotTheServersTime() {
        engine.load(Rules.of(Rule.timeout(host, Duration.ofMillis(500))));
        statuses.addAll(List.of(200, 200));
        context.getBean(RestClient.Builder.class).build().get().uri("http://" + host)
                .exchange((request, response) -> {
                    while (response.getBody().read() >= 0) {
                        clock.advance(Duration.ofSeconds(1));
                    }
                    return 0;
                });
        context.getBean(WebClient.Builder.class).build().get().uri("http://" + host)
                .exchangeToFlux(response -> response.body((message, any) -> message.getBody())
                        .concatMap(part -> Mono.fromRunnable(() -> {
                            clock.advance(Duration.ofSeconds(1));
                            DataBufferUtils.release(part);
                        }))).blockLast();
        assertEquals(List.of(2, 0, 0, 0), outcomes(guard));
    }

    @Test
    void anHttpInterfaceIsGuardedAndItsNotFoundIsNoFailure() {
        Stock stock = context.getBean(Stock.class);
        statuses.addAll(List.of(200, 500, 429, 404));
        assertEquals(List.of("200", "unknown", "unknown"),
                List.of(stock.level(), stock.level(), stock.level()));
        assertThrows(HttpClientErrorException.NotFound.class, stock::level);
        assertEquals(List.of(1, 1, 0, 2), outcomes(engine.guard("Stock.level")));
    }
}

package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.eventually;
import static resilience.boot.Waits.outcomes;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.io.FileSystemResource;
import org.springframework.core.io.Resource;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.core.io.buffer.DataBufferUtils;
import org.springframework.http.HttpMethod;
import org.springframework.http.MediaType;
import org.springframework.http.client.BufferingClientHttpRequestFactory;
import org.springframework.http.client.ClientHttpRequestFactory;
import org.springframework.http.client.HttpComponentsClientHttpRequestFactory;
import org.springframework.http.client.JdkClientHttpRequestFactory;
import org.springframework.http.client.ReactorClientHttpRequestFactory;
import org.springframework.http.client.SimpleClientHttpRequestFactory;
import org.springframework.http.client.reactive.ClientHttpConnector;
import org.springframework.http.client.reactive.JdkClientHttpConnector;
import org.springframework.http.client.reactive.ReactorClientHttpConnector;
import org.springframework.web.client.HttpClientErrorException;
import org.springframework.web.client.ResourceAccessException;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestTemplate;
import org.springframework.web.client.support.RestClientAdapter;
import org.springframework.web.reactive.function.client.WebClient;
import org.springframework.web.reactive.function.client.WebClient.RequestBodySpec;
import org.springframework.web.reactive.function.client.WebClient.RequestHeadersSpec;
import org.springframework.web.reactive.function.client.WebClientRequestException;
import org.springframework.web.service.annotation.GetExchange;
import org.springframework.web.service.invoker.HttpServiceProxyFactory;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.netty.http.client.HttpClient;
import reactor.netty.resources.ConnectionProvider;
import resilience.Engine;
import resilience.Guard;
import resilience.ManualClock;
import resilience.Reason;
import resilience.RejectedException;
import resilience.Rule;
import resilience.Rules;
import resilience.TimedOutException;
import resilience.spring.GuardInterceptor;
import resilience.spring.Guarded;

/** RestClient, WebClient and an HTTP interface, against a real server. */
class ClientsTest {
    /** In place of a status: 200, and a body that never ends. */
    private static final int TRICKLE = 0;
    /** In place of a status: no response. */
    private static final int SILENT = 1;
    /** The same, while a day passes. */
    private static final int LATE = 2;
    /** In place of a status: 200, and the start of a body. */
    private static final int STALLED = 3;

    private final ManualClock clock = new ManualClock();
    private final Engine engine = Engine.options().clock(clock).open();
    private final Queue<Integer> statuses = new ConcurrentLinkedQueue<>();
    private final Queue<String> requests = new ConcurrentLinkedQueue<>();
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    private final String host = "127.0.0.1:" + server.getAddress().getPort();
    private final Guard guard = engine.guard(host);
    private final AnnotationConfigApplicationContext context =
            new AnnotationConfigApplicationContext();

    enum Client { REST, WEB }

    enum Transport {
        JDK, NETTY;

        ClientHttpConnector connector() {
            return this == JDK ? new JdkClientHttpConnector() : new ReactorClientHttpConnector();
        }
    }

    /** The transports of a RestClient. The last three ignore interrupts. */
    enum Factory {
        JDK, NETTY, APACHE, URL_CONNECTION, BUFFERED;

        ClientHttpRequestFactory make() {
            return switch (this) {
                case JDK -> new JdkClientHttpRequestFactory();
                case NETTY -> new ReactorClientHttpRequestFactory(HttpClient.create());
                case APACHE -> new HttpComponentsClientHttpRequestFactory();
                case URL_CONNECTION -> new SimpleClientHttpRequestFactory();
                case BUFFERED -> new BufferingClientHttpRequestFactory(APACHE.make());
            };
        }
    }

    @Guarded(fallback = "unknown")
    interface Stock {
        @GetExchange
        String level();

        default String unknown(Exception cause) {
            return "unknown";
        }
    }

    ClientsTest() throws IOException {
        server.createContext("/", this::serve);
        server.createContext("/hang-up", exchange -> {
            throw new IOException("the server closes the connection");
        });
        server.setExecutor(threads);
        server.start();
        context.registerBean(Engine.class, () -> engine);
        context.registerBean(RestClient.Builder.class, () -> RestClient.builder()
                .requestFactory(Factory.JDK.make()));
        context.registerBean(WebClient.Builder.class, WebClient::builder);
        context.registerBean(Stock.class, () -> HttpServiceProxyFactory
                .builderFor(RestClientAdapter.create(RestClient.builder().baseUrl("http://" + host)
                        .requestFactory(Factory.JDK.make()).build()))
                .build().createClient(Stock.class));
        context.register(ResilienceAutoConfiguration.class);
        context.refresh();
    }

    @AfterEach
    void stop() {
        context.close();
        server.stop(0);
        threads.shutdownNow();
    }

    private void serve(HttpExchange exchange) throws IOException {
        byte[] body = exchange.getRequestBody().readAllBytes();
        requests.add(exchange.getRequestHeaders().get("Token") + " " + body.length);
        int status = statuses.remove();
        if (status == SILENT || status == LATE) {
            clock.advance(Duration.ofDays(status == LATE ? 1 : 0));
            return;
        }
        if (status == STALLED) {
            exchange.sendResponseHeaders(200, 0);
            exchange.getResponseBody().write('.');
            exchange.getResponseBody().flush();
            return;
        }
        if (status == 410 || status == 204 || exchange.getRequestMethod().equals("HEAD")) {
            exchange.sendResponseHeaders(status, -1);
            return;
        }
        if (status == 429) {
            exchange.getResponseHeaders().add("Retry-After", "2");
        }
        exchange.sendResponseHeaders(status == TRICKLE ? 200 : status, 0);
        exchange.getResponseBody().write(Integer.toString(status).getBytes());
        while (status == TRICKLE && !Thread.interrupted()) {
            exchange.getResponseBody().write('.');
            exchange.getResponseBody().flush();
            LockSupport.parkNanos(5_000_000);
            clock.advance(Duration.ofMillis(10));
        }
        exchange.close();
    }

    private String send(Client client, HttpMethod method, Integer... answers) {
        statuses.addAll(List.of(answers));
        return switch (client) {
            case REST -> context.getBean(RestClient.Builder.class).build().method(method)
                    .uri("http://" + host).retrieve()
                    .onStatus(status -> true, (request, response) -> {}).body(String.class);
            case WEB -> context.getBean(WebClient.Builder.class).build().method(method)
                    .uri("http://" + host)
                    .exchangeToMono(response -> response.bodyToMono(String.class)).block();
        };
    }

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

    /** Defaults that refuse every call that they cover. */
    private void loadHystrixDefaults() {
        String property = "hystrix.command.default.circuitBreaker.forceOpen";
        context.getEnvironment().getPropertySources()
                .addFirst(new MapPropertySource("hystrix", Map.of(property, "true")));
        engine.load(Rules.text(property + "=true").source("hystrix"));
    }

    @ParameterizedTest
    @EnumSource
    void hystrixsDefaultsSkipAHostAndItsOwnRulesApply(Client client) {
        loadHystrixDefaults();
        assertFalse(engine.guard("command").allow());
        assertEquals("200", send(client, HttpMethod.GET, 200));

        engine.load(Rules.of(Rule.limit(host, "1/min")));
        assertEquals("200", send(client, HttpMethod.GET, 200));
        assertEquals(Reason.LIMIT, assertThrows(RejectedException.class,
                () -> send(client, HttpMethod.GET)).reason());
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            limit = [{pattern = '127\\..*', rate = '0/s', outbound_only = true}]      | true
            limit = [{pattern = 'other', rate = '0/s', outbound_only = true}]         | false
            timeout = [{pattern = '.*', after = '1h', outbound_only = true}]          | true
            retry = [{pattern = '.*'}]                                                | false
            """)
    void onlyAnOutboundRuleOfItsOwnBringsAHostUnderHystrixsDefaults(String rule, boolean isUnder) {
        loadHystrixDefaults();
        engine.load(Rules.text(rule));
        if (isUnder) {
            assertThrows(RejectedException.class, () -> send(Client.REST, HttpMethod.GET, 200));
        } else {
            assertEquals("200", send(Client.REST, HttpMethod.GET, 200));
        }
    }

    @Test
    void hystrixsDefaultsSkipAHostThoughTheyArriveLater() {
        assertEquals("200", send(Client.REST, HttpMethod.GET, 200));
        loadHystrixDefaults();
        assertEquals("200", send(Client.REST, HttpMethod.GET, 200));
    }

    @Test
    void hystrixsDefaultsFromAFileSkipAHost(@TempDir Path folder) throws IOException {
        Path file = Files.writeString(folder.resolve("hystrix.yml"),
                "hystrix.command:\n  default.circuitBreaker.forceOpen: true");
        try (var own = new AnnotationConfigApplicationContext()) {
            own.getEnvironment().getPropertySources().addFirst(
                    new MapPropertySource("own", Map.of("resilience.files", file.toString())));
            own.registerBean(RestClient.Builder.class, () -> RestClient.builder());
            own.register(ResilienceAutoConfiguration.class);
            own.refresh();
            assertFalse(own.getBean(Engine.class).guard("command").allow());
            statuses.add(200);
            assertEquals("200", own.getBean(RestClient.Builder.class).build().get()
                    .uri("http://" + host).retrieve().body(String.class));
        }
    }

    @Test
    void guardsThatAreTurnedOnByNameTakeHystrixsDefaults() {
        context.getEnvironment().getPropertySources().addFirst(
                new MapPropertySource("own", Map.of("resilience.clients.enabled", "true")));
        loadHystrixDefaults();
        assertThrows(RejectedException.class, () -> send(Client.REST, HttpMethod.GET, 200));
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
        RestClient rest = context.getBean(RestClient.Builder.class).requestFactory(factory.make())
                .requestInterceptor(new GuardInterceptor(engine, request -> "inner")).build();
        statuses.addAll(List.of(LATE, 200, LATE));
        assertEquals("200", rest.get().uri("http://" + host).retrieve().body(String.class));
        assertThrows(TimedOutException.class,
                () -> rest.post().uri("http://" + host).retrieve().body(String.class));
        assertFalse(Thread.interrupted());
        assertEquals(List.of(1, 0, 2, 0), outcomes(guard));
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

    private WebClient webClient(ClientHttpConnector connector) {
        return context.getBean(WebClient.Builder.class).clientConnector(connector).build();
    }

    @ParameterizedTest
    @EnumSource
    void aResponseWithNoBodyEndsItsCallThoughNobodyReadsIt(Transport transport) {
        WebClient client = webClient(transport.connector());
        statuses.addAll(List.of(200, 204));
        client.head().uri("http://" + host).retrieve().toEntityFlux(String.class).block();
        client.get().uri("http://" + host).retrieve().toEntityFlux(String.class).block();
        assertEquals(List.of(2, 0, 0, 0), outcomes(guard));
    }

    private void collectTheDroppedResponse() {
        eventually(() -> {
            System.gc();
            return guard.stats().inFlight() == 0;
        });
        assertEquals(List.of(0, 0, 0, 1), outcomes(guard));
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
        collectTheDroppedResponse();
    }

    @ParameterizedTest
    @EnumSource
    void aWebClientsBodyThatIsDroppedGivesBackItsSeat(Transport transport) {
        statuses.add(STALLED);
        webClient(transport.connector()).get().uri("http://" + host).retrieve()
                .toEntityFlux(String.class).block();
        collectTheDroppedResponse();
    }

    @Test
    void aServerErrorCountsAsAFailureThoughItsBodyIsDropped() {
        statuses.addAll(List.of(500, 500));
        context.getBean(RestClient.Builder.class).build().get().uri("http://" + host)
                .exchange((request, response) -> response.getStatusCode(), false);
        webClient(Transport.JDK.connector()).get().uri("http://" + host).retrieve()
                .onStatus(status -> true, response -> Mono.empty())
                .toEntityFlux(String.class).block();
        assertEquals(List.of(0, 2, 0, 0), outcomes(guard));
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

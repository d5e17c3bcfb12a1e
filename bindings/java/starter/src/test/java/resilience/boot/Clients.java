package resilience.boot;


import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.junit.jupiter.api.AfterEach;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.http.HttpMethod;
import org.springframework.http.client.BufferingClientHttpRequestFactory;
import org.springframework.http.client.ClientHttpRequestFactory;
import org.springframework.http.client.HttpComponentsClientHttpRequestFactory;
import org.springframework.http.client.JdkClientHttpRequestFactory;
import org.springframework.http.client.ReactorClientHttpRequestFactory;
import org.springframework.http.client.SimpleClientHttpRequestFactory;
import org.springframework.http.client.reactive.ClientHttpConnector;
import org.springframework.http.client.reactive.JdkClientHttpConnector;
import org.springframework.http.client.reactive.ReactorClientHttpConnector;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.support.RestClientAdapter;
import org.springframework.web.reactive.function.client.WebClient;
import org.springframework.web.service.annotation.GetExchange;
import org.springframework.web.service.invoker.HttpServiceProxyFactory;
import reactor.netty.http.client.HttpClient;
import resilience.Engine;
import resilience.Guard;
import resilience.ManualClock;
import resilience.spring.Guarded;

/** A real server, and a context whose clients call it. */
abstract class Clients {
    /** In place of a status: 200, and a body that never ends. */
    static final int TRICKLE = 0;
    /** In place of a status: no response. */
    static final int SILENT = 1;
    /** The same, while a day passes. */
    static final int LATE = 2;
    /** In place of a status: 200, and the start of a body. */
    static final int STALLED = 3;
    /** In place of a status: 200, and the length of a body that never comes. */
    static final int HEADERS_ONLY = 4;
    /** Added to a status: that status, and the start of a body. */
    static final int THEN_STALLED = 1000;

    final ManualClock clock = new ManualClock();
    final Engine engine = Engine.options().clock(clock).open();
    final Queue<Integer> statuses = new ConcurrentLinkedQueue<>();
    final Queue<String> requests = new ConcurrentLinkedQueue<>();
    final ExecutorService threads = Executors.newCachedThreadPool();
    private final HttpServer server = listen();
    final String host = "127.0.0.1:" + server.getAddress().getPort();
    final Guard guard = engine.guard(host);
    final AnnotationConfigApplicationContext context =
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
                // It would retry a 429 or a 503 itself, unseen by the guard.
                case APACHE -> new HttpComponentsClientHttpRequestFactory(
                        HttpClients.custom().disableAutomaticRetries().build());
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

    Clients() {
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

    private static HttpServer listen() {
        try {
            return HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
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
        if (status == HEADERS_ONLY) {
            exchange.sendResponseHeaders(200, 1000);
            exchange.getResponseBody().flush();
            return;
        }
        if (status == STALLED || status > THEN_STALLED) {
            exchange.sendResponseHeaders(status == STALLED ? 200 : status - THEN_STALLED, 0);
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

    String send(Client client, HttpMethod method, Integer... answers) {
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

    RestClient restClient(Factory factory) {
        return context.getBean(RestClient.Builder.class).requestFactory(factory.make()).build();
    }

    /** Lets time pass until a condition holds. It counts only while a caller waits for a server. */
    void passTimeUntil(BooleanSupplier condition) {
        Waits.eventually(() -> {
            clock.advance(Duration.ofMinutes(10));
            return condition.getAsBoolean();
        });
    }

    WebClient webClient(ClientHttpConnector connector) {
        return context.getBean(WebClient.Builder.class).clientConnector(connector).build();
    }
}

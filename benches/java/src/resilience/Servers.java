package resilience;

import static java.nio.charset.StandardCharsets.US_ASCII;

import com.alibaba.csp.sentinel.adapter.spring.webmvc_v6x.SentinelWebInterceptor;
import jakarta.servlet.Filter;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.ToDoubleFunction;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.servlet.HandlerInterceptor;
import org.springframework.web.servlet.config.annotation.InterceptorRegistry;
import org.springframework.web.servlet.config.annotation.WebMvcConfigurer;

/**
 * One Spring Boot application on Tomcat: bare, with our starter, with Sentinel's interceptor, and
 * with a filter and an interceptor that do nothing. They share a JVM and take short turns, so that
 * all have the same compiled Spring and the same noise, which is larger than a guard's cost.
 */
final class Servers {
    private static final String ROUTE = "/order/{id}";
    private static final String WITHOUT_STARTER =
            "spring.autoconfigure.exclude=resilience.boot.ResilienceAutoConfiguration";
    private static final Duration WARM_UP = Duration.ofSeconds(20);
    private static final Duration MEASUREMENT = Duration.ofSeconds(10);
    /** Two copies of one server can differ by as much as a guard costs. */
    private static final int COPIES = 3;

    private enum Kind { BARE, OURS, PEER, FLOOR }

    private static volatile CompletableFuture<Long> turnEndNs;

    /** A bare request's time, which is one over the requests a second, and what each guard adds. */
    record Costs(double bareNs, double oursNs, double peerNs, double floorNs) {}

    @EnableAutoConfiguration
    @RestController
    static class Shop {
        @GetMapping(ROUTE)
        Map<String, String> order(@PathVariable("id") String id) {
            if (id.equals("last")) {
                turnEndNs.complete(System.nanoTime());
            }
            return Map.of("id", id);
        }
    }

    static class WithSentinel implements WebMvcConfigurer {
        @Override
        public void addInterceptors(InterceptorRegistry registry) {
            registry.addInterceptor(new SentinelWebInterceptor());
        }
    }

    static class WithHooks implements WebMvcConfigurer {
        @Bean
        Filter idleFilter() {
            return (request, response, chain) -> chain.doFilter(request, response);
        }

        @Override
        public void addInterceptors(InterceptorRegistry registry) {
            registry.addInterceptor(new HandlerInterceptor() {});
        }
    }

    private Servers() {}

    static Costs measure() throws IOException {
        List<Server> servers = new ArrayList<>();
        List<Guard> guards = new ArrayList<>();
        try {
            for (int copy = 0; copy < COPIES; copy++) {
                Server ours = new Server(Kind.OURS, application());
                servers.add(ours);
                servers.add(new Server(Kind.BARE, application().properties(WITHOUT_STARTER)));
                servers.add(new Server(Kind.PEER,
                        application().properties(WITHOUT_STARTER).sources(WithSentinel.class)));
                servers.add(new Server(Kind.FLOOR,
                        application().properties(WITHOUT_STARTER).sources(WithHooks.class)));
                Engine engine = ours.context.getBean(Engine.class);
                engine.load(Ours.threeRules(ROUTE, Load.HUGE_RATE));
                guards.add(engine.guard(ROUTE));
            }
            Sentinel.loadRules(ROUTE);
            takeTurns(WARM_UP, servers);
            List<Map<Kind, Double>> rounds = takeTurns(MEASUREMENT, servers);
            Load.require(guards.stream().allMatch(guard -> guard.stats().succeeded() > 0)
                    && Sentinel.hasCounted(ROUTE));
            return new Costs(median(rounds, times -> times.get(Kind.BARE)),
                    median(rounds, times -> times.get(Kind.OURS) - times.get(Kind.BARE)),
                    median(rounds, times -> times.get(Kind.PEER) - times.get(Kind.BARE)),
                    median(rounds, times -> times.get(Kind.FLOOR) - times.get(Kind.BARE)));
        } finally {
            servers.forEach(server -> server.context.close());
        }
    }

    private static SpringApplicationBuilder application() {
        return new SpringApplicationBuilder(Shop.class).properties("server.address=127.0.0.1",
                "server.port=0", "server.tomcat.max-keep-alive-requests=-1",
                "spring.main.banner-mode=off", "logging.level.root=error");
    }

    /** Each round's time for a request to each kind of server. The order of the turns changes. */
    private static List<Map<Kind, Double>> takeTurns(Duration time, List<Server> servers)
            throws IOException {
        List<Map<Kind, Double>> rounds = new ArrayList<>();
        Random order = new Random(1);
        for (long end = System.nanoTime() + time.toNanos(); System.nanoTime() - end < 0; ) {
            Map<Kind, Double> timesNs = new EnumMap<>(Kind.class);
            Collections.shuffle(servers, order);
            for (Server server : servers) {
                timesNs.merge(server.kind, server.timeRequestNs() / COPIES, Double::sum);
            }
            rounds.add(timesNs);
        }
        return rounds;
    }

    private static <T> double median(List<T> rounds, ToDoubleFunction<T> figure) {
        return rounds.stream().mapToDouble(figure).sorted().toArray()[rounds.size() / 2];
    }

    /**
     * An application and its client. A turn's requests are pipelined, and the client sleeps until
     * the last is served. So one thread of the server is always busy and wakes no other, whose cost
     * would depend on the cores that the two are on. A guard's share is as large as it can be.
     */
    private static final class Server {
        private static final int REQUESTS_IN_A_TURN = 200;
        private static final byte[] REQUESTS =
                ("GET /order/7 HTTP/1.1\r\nHost: shop\r\n\r\n".repeat(REQUESTS_IN_A_TURN - 1)
                        + "GET /order/last HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n")
                        .getBytes(US_ASCII);

        final Kind kind;
        final ConfigurableApplicationContext context;
        private final int port;

        Server(Kind kind, SpringApplicationBuilder application) {
            this.kind = kind;
            context = application.run();
            port = context.getEnvironment().getRequiredProperty("local.server.port", int.class);
        }

        double timeRequestNs() throws IOException {
            try (Socket connection = new Socket(InetAddress.getLoopbackAddress(), port)) {
                turnEndNs = new CompletableFuture<Long>()
                        .orTimeout(Load.TIMEOUT.toSeconds(), TimeUnit.SECONDS);
                long startNs = System.nanoTime();
                connection.getOutputStream().write(REQUESTS);
                long elapsedNs = turnEndNs.join() - startNs;
                String responses = new String(connection.getInputStream().readAllBytes(), US_ASCII);
                Load.require(responses.split("HTTP/1.1 200").length == REQUESTS_IN_A_TURN + 1);
                return (double) elapsedNs / REQUESTS_IN_A_TURN;
            }
        }
    }
}

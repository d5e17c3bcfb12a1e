package resilience;

import static java.nio.charset.StandardCharsets.US_ASCII;

import com.alibaba.csp.sentinel.adapter.spring.webmvc_v6x.SentinelWebInterceptor;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.ToDoubleFunction;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.servlet.config.annotation.InterceptorRegistry;
import org.springframework.web.servlet.config.annotation.WebMvcConfigurer;

/**
 * One Spring Boot application on Tomcat, three times: bare, with our starter, and with Sentinel's
 * interceptor. They share a JVM and take short turns, so that all have the same compiled Spring and
 * the same noise, either of which is larger than the difference between them.
 */
final class Servers {
    private static final String ROUTE = "/order/{id}";
    private static final String WITHOUT_STARTER =
            "spring.autoconfigure.exclude=resilience.boot.ResilienceAutoConfiguration";
    private static final Duration WARM_UP = Duration.ofSeconds(20);
    private static final Duration MEASUREMENT = Duration.ofSeconds(10);

    /** A bare request's time, which is one over the requests a second, and what each guard adds. */
    record Costs(double bareNs, double oursNs, double peerNs) {}

    @EnableAutoConfiguration
    @RestController
    static class Shop {
        @GetMapping(ROUTE)
        Map<String, String> order(@PathVariable("id") String id) {
            return Map.of("id", id);
        }
    }

    static class WithSentinel implements WebMvcConfigurer {
        @Override
        public void addInterceptors(InterceptorRegistry registry) {
            registry.addInterceptor(new SentinelWebInterceptor());
        }
    }

    private Servers() {}

    static Costs measure() throws IOException {
        try (Server bare = new Server(application().properties(WITHOUT_STARTER));
                Server ours = new Server(application());
                Server peer = new Server(
                        application().properties(WITHOUT_STARTER).sources(WithSentinel.class))) {
            Engine engine = ours.context.getBean(Engine.class);
            engine.load(Ours.threeRules(ROUTE, Load.HUGE_RATE));
            Sentinel.loadRules(ROUTE);
            takeTurns(WARM_UP, bare, ours, peer);
            List<double[]> rounds = takeTurns(MEASUREMENT, bare, ours, peer);
            Load.require(engine.guard(ROUTE).stats().admitted() > 0
                    && Sentinel.hasCounted(ROUTE));
            return new Costs(median(rounds, times -> times[0]),
                    median(rounds, times -> times[1] - times[0]),
                    median(rounds, times -> times[2] - times[0]));
        }
    }

    private static SpringApplicationBuilder application() {
        return new SpringApplicationBuilder(Shop.class).properties("server.address=127.0.0.1",
                "server.port=0", "server.tomcat.max-keep-alive-requests=-1",
                "spring.main.banner-mode=off", "logging.level.root=error");
    }

    /** Each round's time for a request to each server. The one that goes first changes. */
    private static List<double[]> takeTurns(Duration time, Server... servers) throws IOException {
        List<double[]> rounds = new ArrayList<>();
        for (long end = System.nanoTime() + time.toNanos(); System.nanoTime() - end < 0; ) {
            double[] timesNs = new double[servers.length];
            for (int turn = 0; turn < servers.length; turn++) {
                int at = (turn + rounds.size()) % servers.length;
                timesNs[at] = servers[at].timeRequestNs();
            }
            rounds.add(timesNs);
        }
        return rounds;
    }

    private static double median(List<double[]> rounds, ToDoubleFunction<double[]> figure) {
        return rounds.stream().mapToDouble(figure).sorted().toArray()[rounds.size() / 2];
    }

    /**
     * An application and its client. Requests are pipelined, so one thread of the server is always
     * busy, and no time goes to waking threads. That makes a guard's share as large as it can be.
     */
    private static final class Server implements AutoCloseable {
        private static final int REQUESTS_IN_A_TURN = 200;
        private static final byte[] REQUESTS = "GET /order/7 HTTP/1.1\r\nHost: shop\r\n\r\n"
                .repeat(REQUESTS_IN_A_TURN).getBytes(US_ASCII);

        final ConfigurableApplicationContext context;
        private final Socket connection;
        private final byte[] responses;

        Server(SpringApplicationBuilder application) throws IOException {
            context = application.run();
            connection = new Socket(InetAddress.getLoopbackAddress(),
                    context.getEnvironment().getRequiredProperty("local.server.port", int.class));
            connection.setSoTimeout((int) Load.TIMEOUT.toMillis());
            responses = new byte[REQUESTS_IN_A_TURN * responseLength()];
        }

        /** All responses are of one length. The body ends with a brace, or an empty chunk. */
        private int responseLength() throws IOException {
            connection.getOutputStream().write(REQUESTS, 0, REQUESTS.length / REQUESTS_IN_A_TURN);
            String text = "";
            while (!text.endsWith(text.contains("chunked") ? "\r\n0\r\n\r\n" : "}")) {
                text += Character.toString(connection.getInputStream().read());
            }
            return text.length();
        }

        double timeRequestNs() throws IOException {
            long startNs = System.nanoTime();
            connection.getOutputStream().write(REQUESTS);
            connection.getInputStream().readNBytes(responses, 0, responses.length);
            long elapsedNs = System.nanoTime() - startNs;
            int length = responses.length / REQUESTS_IN_A_TURN;
            Load.require(new String(responses, responses.length - length, length, US_ASCII)
                    .startsWith("HTTP/1.1 200"));
            return (double) elapsedNs / REQUESTS_IN_A_TURN;
        }

        @Override
        public void close() throws IOException {
            connection.close();
            context.close();
        }
    }
}

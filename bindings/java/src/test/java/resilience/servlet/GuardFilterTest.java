package resilience.servlet;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.servlet.AsyncContext;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.startup.Tomcat;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import resilience.BreakerState;
import resilience.Capacity;
import resilience.Engine;
import resilience.Force;
import resilience.Guard;
import resilience.Permit;
import resilience.Rig;
import resilience.Rule;
import resilience.Stats;

/** The filter in a real Tomcat, on loopback. */
class GuardFilterTest extends Rig {
    private static final HttpClient CLIENT =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    private final Tomcat tomcat = new Tomcat();
    private final BlockingQueue<AsyncContext> suspended = new LinkedBlockingQueue<>();

    @TempDir
    Path folder;

    @SuppressWarnings("serial")
    private final class Application extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request,
                HttpServletResponse response) throws IOException {
            switch (request.getRequestURI()) {
                case "/throw" -> throw new IllegalStateException("thrown on purpose");
                case "/status" -> response.setStatus(Integer.parseInt(request.getQueryString()));
                case "/parameter" -> request.getParameter("q");
                case "/nested" -> {
                    response.setHeader("Access-Control-Allow-Origin", "*");
                    response.setHeader("Content-Disposition", "attachment");
                    response.getWriter().print("half of a page");
                    engine.guard("inner").enter();
                }
                case "/suspend" -> suspended.add(request.startAsync());
                case "/expire" -> request.startAsync().setTimeout(1);
                case "/redispatch" -> request.startAsync().dispatch("/inner");
                case "/printed" -> {
                    while (!response.getWriter().checkError()) {
                        response.getWriter().write(new char[8192]);
                    }
                }
                case "/endless" -> {
                    while (true) {
                        response.getOutputStream().write(new byte[8192]);
                    }
                }
                default -> response.getWriter().print(engine.guard("inner").allow());
            }
        }
    }

    private void serve(GuardFilter... filters) throws LifecycleException {
        tomcat.setSilent(true);
        tomcat.setBaseDir(folder.toString());
        tomcat.setPort(0);
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        tomcat.addContext("", null).addServletContainerInitializer((classes, context) -> {
            var servlet = context.addServlet("application", new Application());
            servlet.setAsyncSupported(true);
            servlet.addMapping("/");
            for (int at = 0; at < filters.length; at++) {
                var registration = context.addFilter("guard" + at, filters[at]);
                registration.setAsyncSupported(true);
                registration.addMappingForUrlPatterns(
                        EnumSet.allOf(DispatcherType.class), true, "/*");
            }
        }, null);
        tomcat.start();
    }

    @AfterEach
    void stop() throws LifecycleException {
        tomcat.stop();
        tomcat.destroy();
    }

    private CompletableFuture<HttpResponse<String>> send(String path, String... headers) {
        URI address = URI.create("http://127.0.0.1:" + tomcat.getConnector().getLocalPort() + path);
        HttpRequest.Builder request = HttpRequest.newBuilder(address);
        return CLIENT.sendAsync((headers.length == 0 ? request : request.headers(headers)).build(),
                HttpResponse.BodyHandlers.ofString());
    }

    private int status(String path, String... headers) {
        return send(path, headers).join().statusCode();
    }

    private static Stats settled(Guard guard) {
        eventually(() -> guard.stats().inFlight() == 0);
        return guard.stats();
    }

    @Test
    void byDefaultEachAddressIsAKeyAndARefusalIsAProblemDocument() throws Exception {
        guard(Rule.limit("http", "9/min").with("per", "key").with("message", "<b>慢</b>")
                .with("overrides", Map.of("127.0.0.1", "1/min")));
        serve(new GuardFilter(engine));
        assertEquals(200, status("/a"));
        HttpResponse<String> refused = send("/b").join();
        assertEquals(429, refused.statusCode());
        assertTrue(refused.body().contains("慢"), refused.body());
        assertEquals(Optional.of("60"), refused.headers().firstValue("Retry-After"));
        assertEquals(Optional.of("application/problem+json"),
                refused.headers().firstValue("Content-Type"));
        assertEquals(429, status("/c", "X-Forwarded-For", "192.0.2.1"));
    }

    @Test
    void theTableOfHttpCasesHolds() throws Exception {
        Process check = new ProcessBuilder("python3", "tests/http/check.py",
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "-cp", System.getProperty("java.class.path"),
                TableServer.class.getName(), folder.toString()).redirectErrorStream(true).start();
        String output = new String(check.getInputStream().readAllBytes());
        assertEquals(0, check.waitFor(), output);
    }

    @Test
    void aMalformedRequestIsNoFailure() throws Exception {
        serve(new GuardFilter(engine));
        try (Socket client = new Socket(InetAddress.getByName("127.0.0.1"),
                tomcat.getConnector().getLocalPort())) {
            client.getOutputStream().write("GET /parameter?q=100% HTTP/1.0\r\n\r\n".getBytes());
            assertEquals("HTTP/1.1 400", new String(client.getInputStream().readNBytes(12)));
        }
        assertEquals(List.of(1L, 0L, 0L, 0L), outcomes(engine.guard("http")));
    }

    @Test
    void anInnerRefusalReplacesWhatTheHandlerHadBegun() throws Exception {
        engine.guard("inner").force(Force.OPEN);
        serve(new GuardFilter(engine));
        HttpResponse<String> refused = send("/nested").join();
        assertEquals(503, refused.statusCode());
        assertTrue(refused.body().startsWith("{"), refused.body());
        assertEquals(List.of("*"), refused.headers().allValues("Access-Control-Allow-Origin"));
        assertEquals(List.of(), refused.headers().allValues("Content-Disposition"));
        assertEquals(List.of(0L, 0L, 0L, 1L), outcomes(engine.guard("http")));
    }

    @Test
    void aProbeThatItsOwnBreakerRefusesClosesIt() throws Exception {
        guard(Rule.breaker("inner").with("consecutive_errors", 1).with("open_for", "1s"));
        serve(new GuardFilter(engine).resource(request -> "inner"), new GuardFilter(engine));
        engine.guard("inner").enter().fail();
        clock.advance(millis(2000));
        assertEquals(503, status("/nested"));
        assertEquals(BreakerState.CLOSED, settled(engine.guard("inner")).breaker());
    }

    @Test
    void aRequestThatAnInnerFilterRefusesUsesUpNothingOfTheOuterOnesLimits() throws Exception {
        Guard inner = guard(Rule.limit("http", "2/h"), Rule.limit("middle", "2/h"));
        // The refusing filter refunds only the one before it, so the first must refund itself.
        serve(new GuardFilter(engine), new GuardFilter(engine).resource(request -> "middle"),
                new GuardFilter(engine).resource(request -> "r"));
        inner.force(Force.OPEN);
        for (int request = 0; request < 3; request++) {
            assertEquals(503, status("/"));
            // A response can arrive before its refund.
            settled(engine.guard("http"));
        }
        inner.force(Force.AUTO);
        assertEquals(List.of(200, 200, 429), List.of(status("/"), status("/"), status("/")));
    }

    @Test
    void aFullTableIsAnsweredWith503() throws Exception {
        try (Engine small = Engine.options().capacity(Capacity.RESOURCES, 1).open()) {
            Permit held = small.guard("other").enter();
            serve(new GuardFilter(small));
            HttpResponse<String> refused = send("/").join();
            assertEquals(503, refused.statusCode());
            assertTrue(refused.body().contains("capacity"), refused.body());
            held.succeed();
        }
    }

    @Test
    void keysOriginAndEntranceReachTheRules() throws Exception {
        guard(Rule.limit("r", "1/min").with("per", "key").with("key_index", 1),
                Rule.access("r").with("deny", List.of("crawler")),
                Rule.limit("inner", "2/min").with("entrance", "r"),
                Rule.access("inner").with("deny", List.of("batch")),
                Rule.system().with("max_rate", "6/min"));
        serve(new GuardFilter(engine)
                .resource(request -> request.getRequestURI().equals("/health") ? null : "r")
                .key(request -> new Object[] {"first", request.getHeader("User")})
                .origin(request -> request.getHeader("Caller"))
                .onRefusal(
                (request, response, refusal) -> response.getWriter().print(refusal.reason())));
        assertEquals(403, status("/", "Caller", "crawler"));
        assertEquals("false", send("/", "Caller", "batch").join().body());
        assertEquals("false", send("/redispatch", "Caller", "batch").join().body());
        assertEquals("true", send("/", "User", "ann").join().body());
        assertEquals("LIMIT", send("/", "User", "ann").join().body());
        assertEquals("true", send("/", "User", "bob").join().body());
        assertEquals("false", send("/").join().body());
        assertEquals("false", send("/redispatch").join().body());
        assertEquals(503, status("/"));
        assertEquals("true", send("/health").join().body());
        assertEquals(6, settled(engine.guard("r")).succeeded());
    }

    @Test
    void serverErrorsAreFailuresAndAClientThatLeavesIsNot() throws Exception {
        serve(new GuardFilter(engine));
        assertEquals(List.of(404, 502, 500, 500),
                List.of(status("/status?404"), status("/status?502"), status("/throw"),
                        status("/expire")));
        for (String path : List.of("/endless", "/printed")) {
            try (Socket client = new Socket(InetAddress.getByName("127.0.0.1"),
                    tomcat.getConnector().getLocalPort())) {
                client.getOutputStream().write(("GET " + path + " HTTP/1.0\r\n\r\n").getBytes());
                assertEquals('H', client.getInputStream().read());
            }
        }
        Stats stats = settled(engine.guard("http"));
        assertEquals(List.of(1L, 3L, 2L),
                List.of(stats.succeeded(), stats.failed(), stats.cancelled()));
    }

    @Test
    void anAsyncResponseHoldsItsSeatUntilItEnds() throws Exception {
        guard(Rule.bulkhead("http", 1));
        serve(new GuardFilter(engine));
        CompletableFuture<HttpResponse<String>> slow = send("/suspend");
        AsyncContext first = suspended.take();
        assertEquals(503, status("/"));
        first.dispatch();
        AsyncContext second = suspended.take();
        assertEquals(503, status("/"));
        second.complete();
        assertEquals(200, slow.join().statusCode());
        assertEquals(1, settled(engine.guard("http")).succeeded());
        assertEquals(200, status("/"));
    }
}

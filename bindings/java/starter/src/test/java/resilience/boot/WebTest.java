package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.eventually;
import static resilience.boot.Waits.outcomes;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.springframework.boot.WebApplicationType;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseBody;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Schedulers;
import resilience.BreakerState;
import resilience.Engine;
import resilience.Force;
import resilience.Permit;
import resilience.Rule;
import resilience.Scope;
import resilience.TimedOutException;
import resilience.reactor.Reactive;

/** What Spring MVC and WebFlux must both do. Each has one application for all its tests. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class WebTest {
    final App app;
    private final WebApplicationType type;

    @RestController
    static class Orders {
        final Sinks.One<String> release = Sinks.one();
        private final Engine engine;

        Orders(Engine engine) {
            this.engine = engine;
        }

        @GetMapping("/order/{id}")
        String order() {
            return "order";
        }

        @RequestMapping({"/api/login", "/api/items/", "/api/items/{id}", "/api/free"})
        String anyMethod() {
            return Scope.current().entrance();
        }

        @GetMapping("/scope")
        Mono<String> scope() {
            String atOnce = Scope.current().toString();
            return Mono.just(0).publishOn(Schedulers.parallel())
                    .flatMap(later -> Reactive.mono(engine.guard("inside").<String>protect(),
                            Mono.fromCallable(() -> Scope.current().toString())))
                    .map(later -> later.equals(atOnce) ? later : atOnce + " then " + later);
        }

        @GetMapping("/held")
        Mono<String> held() {
            return release.asMono();
        }

        @GetMapping("/mistake/type")
        String number(@RequestParam("n") int number) {
            return "number";
        }

        @GetMapping("/mistake/body")
        String body(@RequestBody Map<String, String> body) {
            return "body";
        }

        @GetMapping("/mistake/now")
        String missing() {
            throw new ResponseStatusException(HttpStatus.NOT_FOUND);
        }

        @GetMapping("/mistake/later")
        Mono<String> missingLater() {
            return Mono.fromCallable(this::missing);
        }

        @GetMapping("/broken")
        String broken() {
            throw new ResponseStatusException(HttpStatus.BAD_GATEWAY);
        }

        @GetMapping("/timeout")
        String timeout() {
            throw new IllegalStateException(new IOException(new TimedOutException("inside")));
        }

        @GetMapping({"/inner", "/charged/inner"})
        String inner() {
            return engine.guard("closed").<String>protect().get(() -> "never");
        }

        @GetMapping("/self")
        String self(@RequestParam("name") String name) {
            return engine.guard(name).<String>protect().get(() -> "self");
        }

        @GetMapping("/inner/later")
        Mono<String> innerLater() {
            return Mono.fromCallable(this::inner).subscribeOn(Schedulers.parallel());
        }
    }

    /** Its own handlers come before all advice. */
    @RestController
    record Local(Orders orders) {
        @GetMapping("/local/mistake")
        String number(@RequestParam("n") int number) {
            return "number";
        }

        @GetMapping("/local/inner")
        String inner() {
            return orders.inner();
        }

        @GetMapping("/local/timeout")
        String timeout() {
            throw new TimedOutException("inside");
        }

        @ExceptionHandler(TimedOutException.class)
        String late() {
            return "too slow";
        }

        @ExceptionHandler(Exception.class)
        ResponseEntity<String> any() {
            return ResponseEntity.internalServerError().body("sorry");
        }
    }

    /** Most applications have one. */
    @ControllerAdvice
    static class CatchAll {
        @ExceptionHandler
        ResponseEntity<String> any(Exception error) {
            return ResponseEntity.internalServerError().body("sorry");
        }
    }

    /** Answers with the route that it was registered for. */
    record Handler(String route) {
        @ResponseBody
        String handle() {
            return "ran " + route;
        }
    }

    WebTest(WebApplicationType type, Class<?> extras) {
        this.type = type;
        app = App.start(type, Map.of("resilience.web.origin-header", "Caller",
                "resilience.web.quota-headers", "ietf, legacy",
                "resilience.web.exempt", "GET /api/free",
                "resilience.text.flow", "[{\"resource\": \"/order/{id}\", \"count\": 0}]"),
                TableServer.Setup.class, Orders.class, Local.class, CatchAll.class, extras);
    }

    abstract void register(String route, Handler handler) throws Exception;

    @AfterEach
    void clearRules() {
        app.load();
    }

    @AfterAll
    void stop() {
        app.close();
    }

    @Test
    void theTableOfHttpCasesHolds() throws Exception {
        Process check = new ProcessBuilder("python3", "tests/http/check.py",
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp",
                System.getProperty("java.class.path"), TableServer.class.getName(), type.name())
                .redirectErrorStream(true).start();
        String output = new String(check.getInputStream().readAllBytes());
        assertEquals(0, check.waitFor(), output);
    }

    @Test
    void aSentinelRuleMatchesItsRoute() {
        HttpResponse<String> refused = app.send("/order/7").join();
        assertEquals(429, refused.statusCode());
        assertTrue(refused.body().contains("\"reason\":\"limit\""), refused.body());
    }

    private List<Integer> statuses(String... requests) {
        return Stream.of(requests).map(request -> request.split(" "))
                .map(parts -> app.status(parts[0], URI.create(parts[1]))).toList();
    }

    @Test
    void aRuleMayNameOneMethodOfARoute() {
        app.load(Rule.limit("POST /api/login", "1/h"), Rule.limit("/api/login", "3/h"),
                Rule.limit("GET /api/items/{id}", "1/h"));
        assertEquals(List.of(200, 429, 200, 200, 429), statuses("POST /api/login",
                "POST /api/login", "GET /api/login", "GET /api/login", "GET /api/login"));
        assertEquals(List.of(200, 429, 200),
                statuses("GET /api/items/1", "HEAD /api/items/2", "PUT /api/items/3"));
        app.load(Rule.of("limit").with("pattern", "PUT /api/.*").with("rate", "0/s"));
        assertEquals(List.of(200, 429), statuses("GET /api/items/1", "PUT /api/items/1"));
    }

    @Test
    void anExemptionAndAnEntranceMayNameAMethod() {
        app.load(Rule.limit("/api/free", "0/s"),
                Rule.limit("db", "0/s").with("entrance", "GET /api/login"));
        assertEquals(List.of(200, 429), statuses("GET /api/free", "POST /api/free"));
        assertEquals("GET /api/login", app.body("/api/login"));
    }

    @Test
    void aSubtreeCoversTheRoutesUnderItUnlessItIsARoute() {
        app.load(Rule.limit("/api/", "1/h"));
        assertEquals(List.of(200, 429), statuses("GET /api/login", "GET /api/items/1"));
        app.load(Rule.limit("/api/items/", "0/s"));
        assertEquals(List.of(429, 200), statuses("GET /api/items/", "GET /api/items/1"));
    }

    @Test
    void aChargeReachesTheRuleThatNamesTheMethod() {
        app.load(Rule.limit("GET /charge", "10/h"));
        assertEquals(List.of(200, 200, 429), statuses("GET /charge", "GET /charge", "GET /charge"));
    }

    @Test
    void theResourceIsTheRouteWhoseHandlerRan() throws Exception {
        Random random = new Random(1);
        List<String> routes =
                Stream.generate(() -> path(random, "a", "b", "{v}", "*", "a*", "{v:[ab]}")
                        + List.of("", "", "/", "/**", "/{*rest}").get(random.nextInt(5)))
                .map(WebTest::withUniqueVariables).distinct().limit(60).toList();
        for (String route : routes) {
            register(route, new Handler(route));
        }
        int served = 0;
        for (int request = 0; request < 300; request++) {
            String path = path(random, "a", "b", "ab", "%61", "a;x=1", "", "A", "a.json", "c");
            Map<String, Long> before = admissions(routes);
            String body = app.body(path);
            List<String> charged = new ArrayList<>();
            admissions(routes).forEach((route, count) -> {
                if (count > before.get(route)) {
                    charged.add("ran " + route);
                }
            });
            assertEquals(body.startsWith("ran ") ? List.of(body) : List.of(), charged, path);
            served += charged.size();
        }
        assertTrue(served > 100, "only " + served + " requests reached a handler");
    }

    private static String path(Random random, String... segments) {
        return random.ints(1 + random.nextInt(3), 0, segments.length).mapToObj(at -> segments[at])
                .collect(Collectors.joining("/", "/random/", ""));
    }

    private static String withUniqueVariables(String route) {
        return route.replaceFirst("\\{v", "{x").replaceFirst("\\{v", "{y");
    }

    private Map<String, Long> admissions(List<String> routes) {
        return routes.stream().collect(
                Collectors.toMap(route -> route, route -> app.guard(route).stats().admitted()));
    }

    @Test
    void theRouteTheOriginAndThePriorityReachTheCallsInside() {
        assertEquals("Scope[entrance=/scope, origin=batch, priority=LOW]",
                app.body("/scope", "Caller", "batch"));
        assertEquals("Scope[entrance=/scope, origin=, priority=NORMAL]", app.body("/scope"));
    }

    @Test
    void aRequestKeepsItsSeatUntilItsResponseEndsAndAnotherWaitsForIt() {
        app.load(Rule.bulkhead("/held", 1).with("queue", 1).with("max_wait", "1min"));
        CompletableFuture<HttpResponse<String>> first = app.send("/held");
        eventually(() -> app.guard("/held").stats().inFlight() == 1);
        List<CompletableFuture<Integer>> others = Stream.generate(() -> app.send("/held")).limit(2)
                .map(sent -> sent.thenApply(HttpResponse::statusCode)).toList();
        assertEquals(503, others.get(0).applyToEither(others.get(1), status -> status).join());
        app.context().getBean(Orders.class).release.tryEmitValue("done");
        assertEquals("done", first.join().body());
        assertEquals(List.of(200, 503),
                others.stream().map(CompletableFuture::join).sorted().toList());
        assertEquals(List.of(2, 0, 0, 0), outcomes(app.guard("/held")));
    }

    @Test
    void anInnerRefusalGetsItsResponsePastAHandlerOfEveryException() {
        app.guard("closed").force(Force.OPEN);
        for (String route : List.of("/inner", "/inner/later", "/local/inner")) {
            assertTrue(app.body(route).contains("\"reason\":\"breaker\""), route);
            assertEquals(List.of(0, 0, 0, 1), outcomes(app.guard(route)));
        }
        String health = app.body("/actuator/health");
        assertTrue(health.contains("\"openBreakers\":{\"closed\":\"OPEN\"}"), health);
        assertTrue(
                app.body("/actuator/metrics/resilience.call.duration.histogram?tag=resource:/inner")
                .contains("0.000131072"));
    }

    @Test
    void aProbeThatItsOwnBreakerRefusesClosesIt() {
        for (String name : List.of("/self", "GET /self")) {
            app.load();
            app.load(Rule.breaker(name).with("consecutive_errors", 1).with("open_for", "1ms"),
                    Rule.bulkhead("/self", 9), Rule.bulkhead("GET /self", 9));
            app.guard(name).enter().fail();
            eventually(() -> app.status("/self?name=" + name.replace(' ', '+')) == 200);
            outcomes(app.guard(name));
            assertEquals(BreakerState.CLOSED, app.guard(name).stats().breaker());
        }
    }

    @Test
    void aClientsMistakeIsNoFailureThoughAHandlerOfEveryExceptionAnswers500() {
        for (String route : List.of("/mistake/type", "/mistake/body", "/mistake/now",
                "/mistake/later", "/local/mistake")) {
            assertEquals("sorry", app.body(route + "?n=x"), route);
            assertEquals("sorry", app.body(route), route);
            assertEquals(List.of(2, 0, 0, 0), outcomes(app.guard(route)), route);
        }
        assertEquals("sorry", app.body("/no/such/file"));
        assertEquals(0, outcomes(app.guard("/**")).get(1));
        assertEquals("sorry", app.body("/broken"));
        assertEquals(List.of(0, 1, 0, 0), outcomes(app.guard("/broken")));
    }

    @Test
    void aTimeoutInsideIsAnswered504UnlessAHandlerNamesIt() {
        assertEquals("too slow", app.body("/local/timeout"));
        assertEquals(504, app.status("/timeout"));
    }

    @Test
    void aClientIsToldOfItsQuotaAndAHandlerChargesTheTrueCost() {
        app.load(Rule.limit("/charge", "10/h").with("per", "key"));
        List<HttpResponse<String>> answers =
                Stream.generate(() -> app.send("/charge").join()).limit(3).toList();
        assertEquals(List.of("200 [9]", "200 [3]", "429 [0]"), answers.stream().map(answer ->
                answer.statusCode() + " " + answer.headers().allValues("X-RateLimit-Remaining"))
                .toList());
        assertTrue(answers.get(2).headers().firstValue("RateLimit-Policy").get().contains("q=10"));
    }

    @Test
    void theQuotaThatIsSentIsTheTightestOfARoutesNames() {
        List<String> names = List.of("/api/", "GET /api/login", "/api/login");
        for (String tightest : names) {
            app.load();
            app.load(names.stream()
                    .map(name -> Rule.limit(name, name.equals(tightest) ? "2/h" : "9/h"))
                    .toArray(Rule[]::new));
            assertEquals(List.of("1", "0", "0"), Stream.generate(() -> app.send("/api/login"))
                    .limit(3).flatMap(answer ->
                            answer.join().headers().allValues("X-RateLimit-Remaining").stream())
                    .toList(), tightest);
        }
    }

    @Test
    void eachOfARoutesNamesIsInboundAndSystemRulesCountARequestOnce() {
        app.load(Rule.limit("/api/", "9/h"), Rule.limit("GET /api/login", "9/h"),
                Rule.of("limit").with("pattern", ".*").with("rate", "0/s")
                        .with("outbound_only", true),
                Rule.system().with("max_rate", "2/h"));
        assertEquals(List.of(200, 200, 503),
                Stream.generate(() -> app.status("/api/login")).limit(3).toList());
    }

    @Test
    void aRequestThatALaterNameRefusesUsesUpNothing() {
        Rule oneSeat = Rule.bulkhead("/api/login", 1);
        for (Rule later : List.of(oneSeat, oneSeat.with("queue", 1).with("max_wait", "1ms"))) {
            app.load();
            app.load(later, Rule.limit("/api/", "2/h"), Rule.system().with("max_rate", "3/h"),
                    Rule.limit("GET /api/login", "2/h").with("per", "key"));
            Permit seat = app.guard("/api/login").enter();
            assertEquals(List.of(503, 503, 503), threeStatuses("/api/login"));
            seat.cancel();
            for (int status : List.of(200, 200, 429)) {
                assertEquals(status, app.status("/api/login"));
                // A response can arrive before its seat is free.
                eventually(() -> app.guard("/api/login").stats().inFlight() == 0);
            }
        }
    }

    @Test
    void aRefusalInsideAHandlerStaysCharged() {
        app.load(Rule.limit("GET /charged/inner", "2/h"));
        app.guard("closed").force(Force.OPEN);
        assertEquals(List.of(503, 503, 429), threeStatuses("/charged/inner"));
    }

    private List<Integer> threeStatuses(String path) {
        return Stream.generate(() -> app.status(path)).limit(3).toList();
    }

    @Test
    void actuatorIsExemptFromEveryRule() {
        app.load(Rule.of("limit").with("pattern", ".*").with("rate", "0/s"));
        assertEquals(List.of(429, 200, 200, 200), Stream.of("/scope", "/actuator",
                "/actuator/health", "/actuator/health/resilience").map(app::status).toList());
    }
}

package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.http.HttpMethod;
import org.springframework.web.client.RestClient;
import resilience.Call;
import resilience.Engine;
import resilience.Reason;
import resilience.RejectedException;
import resilience.Rule;
import resilience.Rules;
import resilience.spring.GuardInterceptor;

/** Hystrix's defaults are for commands, and not for the hosts that clients call. */
class HystrixHostsTest extends Clients {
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
    @EnumSource
    void anOutboundRuleOfItsOwnCoversAHostWithoutHystrixsDefaults(Client client) {
        loadHystrixDefaults();
        engine.load(Rules.text("""
                limit = [{pattern = '.*', rate = '1/min', outbound_only = true}]
                breaker = [{pattern = '.*', consecutive_errors = 9, outbound_only = true}]
                """));
        assertEquals("200", send(client, HttpMethod.GET, 200));
        assertEquals(Reason.LIMIT, assertThrows(RejectedException.class,
                () -> send(client, HttpMethod.GET)).reason());
    }

    @Test
    void hystrixsDefaultsCoverAGuardOfYourOwnUnlessItIsAutomatic() {
        loadHystrixDefaults();
        Function<Call, String> get = call -> context.getBean(RestClient.Builder.class).clone()
                .requestInterceptor(new GuardInterceptor(engine).as(call)).build().get()
                .uri("http://" + host).retrieve().body(String.class);
        statuses.add(200);
        assertEquals("200", get.apply(Call.DEFAULT.withAutomatic()));
        assertEquals(Reason.BREAKER,
                assertThrows(RejectedException.class, () -> get.apply(Call.DEFAULT)).reason());
    }

    @Test
    void aRequestToAHostStaysOutOfTheDefaultPool() {
        loadHystrixDefaults();
        statuses.add(200);
        List<Thread> senders = new ArrayList<>();
        context.getBean(RestClient.Builder.class).requestInterceptor((request, body, next) -> {
            senders.add(Thread.currentThread());
            return next.execute(request, body);
        }).build().get().uri("http://" + host).retrieve().toBodilessEntity();
        assertEquals(List.of(Thread.currentThread()), senders);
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
    void guardsThatAreTurnedOnByNameSkipThemToo() {
        context.getEnvironment().getPropertySources().addFirst(
                new MapPropertySource("own", Map.of("resilience.clients.enabled", "true")));
        loadHystrixDefaults();
        assertEquals("200", send(Client.REST, HttpMethod.GET, 200));
    }
}

package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static resilience.boot.Waits.outcomes;

import java.time.Duration;
import java.util.List;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Test;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.reactive.result.method.RequestMappingInfo;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerMapping;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;
import resilience.Priority;
import resilience.Rule;

class WebFluxTest extends WebTest {
    @RestController
    static class Extras {
        @GetMapping("/charge")
        void charge(ServerWebExchange exchange) {
            GuardWebFilter.permit(exchange).orElseThrow().charge(6);
        }

        @GetMapping("/hung")
        Mono<String> hung() {
            return Mono.never();
        }

        @Bean
        UnaryOperator<GuardWebFilter> batchesComeLast() {
            return filter -> filter.priority(exchange ->
                    exchange.getRequest().getHeaders().getFirst("Caller") == null ? null
                            : Priority.LOW);
        }
    }

    WebFluxTest() {
        super(WebApplicationType.REACTIVE, Extras.class);
    }

    @Test
    void aRoutesTimeoutCancelsItsHandler() {
        app.load(Rule.timeout("/hung", Duration.ofMillis(20)));
        assertEquals(504, app.status("/hung"));
        assertEquals(List.of(0, 0, 1, 0), outcomes(app.guard("/hung")));
    }

    @Override
    void register(String route, Handler handler) throws Exception {
        app.context().getBean("requestMappingHandlerMapping", RequestMappingHandlerMapping.class)
                .registerMapping(RequestMappingInfo.paths(route).build(), handler,
                        Handler.class.getDeclaredMethod("handle"));
    }
}

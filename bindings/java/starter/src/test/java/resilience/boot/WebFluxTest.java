package resilience.boot;

import java.util.function.UnaryOperator;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.reactive.result.method.RequestMappingInfo;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerMapping;
import org.springframework.web.server.ServerWebExchange;
import resilience.Priority;

class WebFluxTest extends WebTest {
    @RestController
    static class Extras {
        @GetMapping("/charge")
        void charge(ServerWebExchange exchange) {
            GuardWebFilter.permit(exchange).orElseThrow().charge(6);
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

    @Override
    void register(String route, Handler handler) throws Exception {
        app.context().getBean("requestMappingHandlerMapping", RequestMappingHandlerMapping.class)
                .registerMapping(RequestMappingInfo.paths(route).build(), handler,
                        Handler.class.getDeclaredMethod("handle"));
    }
}

package resilience.boot;

import java.util.function.UnaryOperator;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.web.reactive.result.method.RequestMappingInfo;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerMapping;
import resilience.Priority;

class WebFluxTest extends WebTest {
    static class Extras {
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

package resilience.boot;

import java.util.List;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.Ordered;
import org.springframework.core.env.Environment;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.reactive.DispatcherHandler;
import org.springframework.web.reactive.HandlerAdapter;
import org.springframework.web.reactive.HandlerMapping;
import org.springframework.web.reactive.HandlerResult;
import org.springframework.web.reactive.result.method.RequestMappingInfoHandlerMapping;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;
import resilience.Engine;
import resilience.Scope;

/**
 * Guards WebFlux's requests. It has no interceptors, so an adapter that stands before all others
 * admits each request once its route is known, and a filter ends it.
 */
@Configuration(proxyBeanMethods = false)
@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.REACTIVE)
@ConditionalOnClass(DispatcherHandler.class)
@ConditionalOnProperty(name = "resilience.web.enabled", matchIfMissing = true)
class WebFluxConfiguration {
    @Bean
    GuardWebFilter resilienceWebFilter(Engine engine, WebProperties properties,
            ObjectProvider<UnaryOperator<GuardWebFilter>> changes) {
        GuardWebFilter filter = new GuardWebFilter(engine, properties);
        for (UnaryOperator<GuardWebFilter> change : changes.orderedStream().toList()) {
            filter = change.apply(filter);
        }
        return filter;
    }

    @Bean
    HandlerAdapter resilienceHandlerAdapter(GuardWebFilter filter, WebProperties properties,
            Engine engine, Environment environment, ObjectProvider<HandlerAdapter> all,
            ObjectProvider<RequestMappingInfoHandlerMapping> mappings) {
        Routes routes = new Routes(engine, properties, environment, () -> mappings.stream()
                .flatMap(mapping -> mapping.getHandlerMethods().keySet().stream())
                .flatMap(mapped -> mapped.getPatternsCondition().getPatterns().stream())
                .map(Object::toString));
        return new Admission(filter, routes,
                SingletonSupplier.of(() -> all.orderedStream()
                        .filter(adapter -> !(adapter instanceof Admission)).toList()));
    }

    @Bean
    static ErrorWatch resilienceErrorWatch() {
        return new ErrorWatch();
    }

    private record Admission(GuardWebFilter filter, Routes routes,
            Supplier<List<HandlerAdapter>> others) implements HandlerAdapter, Ordered {
        @Override
        public boolean supports(Object handler) {
            return adapterOf(handler) != null;
        }

        private HandlerAdapter adapterOf(Object handler) {
            for (HandlerAdapter adapter : others.get()) {
                if (adapter.supports(handler)) {
                    return adapter;
                }
            }
            return null;
        }

        @Override
        public Mono<HandlerResult> handle(ServerWebExchange exchange, Object handler) {
            List<String> resources = routes.resourcesOf(exchange.getRequest().getMethod().name(),
                    exchange.getAttribute(HandlerMapping.BEST_MATCHING_PATTERN_ATTRIBUTE), handler);
            return resources.isEmpty()
                    ? adapterOf(handler).handle(exchange, handler)
                    : filter.admit(exchange, resources).filter(isAdmitted -> isAdmitted)
                            .flatMap(admitted -> serve(exchange, handler));
        }

        /**
         * A handler's method mostly runs at the subscription, so it finds the scope on its thread.
         */
        @SuppressWarnings("try")
        private Mono<HandlerResult> serve(ServerWebExchange exchange, Object handler) {
            WebExchange state = WebExchange.of(exchange);
            Scope scope = state == null ? Scope.NONE : state.scope;
            Mono<HandlerResult> result =
                    Mono.defer(() -> adapterOf(handler).handle(exchange, handler));
            return Mono.create(sink -> {
                try (Scope.Opened opened = scope.open()) {
                    sink.onCancel(result.contextWrite(sink.contextView())
                            .subscribe(sink::success, sink::error, sink::success));
                }
            });
        }

        @Override
        public int getOrder() {
            return HIGHEST_PRECEDENCE;
        }
    }
}

package resilience.boot;

import java.util.List;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.ConfigurationCondition;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotatedTypeMetadata;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.reactive.DispatchExceptionHandler;
import org.springframework.web.reactive.DispatcherHandler;
import org.springframework.web.reactive.HandlerAdapter;
import org.springframework.web.reactive.HandlerMapping;
import org.springframework.web.reactive.HandlerResult;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;
import resilience.Engine;
import resilience.RejectedException;
import resilience.Scope;
import resilience.TimedOutException;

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
            Environment environment, ObjectProvider<HandlerAdapter> all) {
        return new Admission(filter, new Routes(properties, environment),
                SingletonSupplier.of(() -> all.orderedStream()
                        .filter(adapter -> !(adapter instanceof Admission)).toList()));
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
            String resource = routes.resourceOf(exchange.getRequest().getMethod().name(),
                    exchange.getAttribute(HandlerMapping.BEST_MATCHING_PATTERN_ATTRIBUTE), handler);
            return resource == null
                    ? adapterOf(handler).handle(exchange, handler)
                    : filter.admit(exchange, resource).filter(isAdmitted -> isAdmitted)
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
                    Mono.defer(() -> adapterOf(handler).handle(exchange, handler))
                            .doOnNext(Admission::noteErrors);
            return Mono.create(sink -> {
                try (Scope.Opened opened = scope.open()) {
                    sink.onCancel(result.contextWrite(sink.contextView())
                            .subscribe(sink::success, sink::error, sink::success));
                }
            });
        }

        /** A refusal is no failure of the route, whatever the application answers it with. */
        private static void noteErrors(HandlerResult result) {
            DispatchExceptionHandler own = result.getExceptionHandler();
            if (own != null) {
                result.setExceptionHandler((exchange, error) -> {
                    WebExchange.note(exchange, error);
                    return own.handleError(exchange, error);
                });
            }
        }

        @Override
        public int getOrder() {
            return HIGHEST_PRECEDENCE;
        }
    }

    /** Comes before an application's handler of every exception. */
    @ControllerAdvice
    @Order(Ordered.HIGHEST_PRECEDENCE)
    @Conditional(NoOwnHandler.class)
    static final class Refusals {
        private final GuardWebFilter filter;

        Refusals(GuardWebFilter filter) {
            this.filter = filter;
        }

        @ExceptionHandler({RejectedException.class, TimedOutException.class})
        Mono<Void> answer(ServerWebExchange exchange, Exception error) {
            return filter.answer(exchange, error);
        }
    }

    static final class NoOwnHandler implements ConfigurationCondition {
        @Override
        public ConfigurationPhase getConfigurationPhase() {
            return ConfigurationPhase.REGISTER_BEAN;
        }

        @Override
        public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
            return OwnHandlers.adviceIn(context.getBeanFactory())
                    .noneMatch(type -> OwnHandlers.handles(type, RejectedException.class)
                            || OwnHandlers.handles(type, TimedOutException.class));
        }
    }
}

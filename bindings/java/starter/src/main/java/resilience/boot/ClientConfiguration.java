package resilience.boot;

import java.util.function.Supplier;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;
import resilience.Engine;
import resilience.spring.GuardExchangeFilter;
import resilience.spring.GuardInterceptor;

/**
 * Guards, by host, the clients that are made from the context's builders. The guard comes before a
 * load balancer, so that it sees the service's name and a retry can go to another instance.
 */
@Configuration(proxyBeanMethods = false)
class ClientConfiguration {
    private static final String ENABLED = "resilience.clients.enabled";

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(RestClient.class)
    static class Blocking {
        @Bean
        static BeanPostProcessor resilienceRestClients(ConfigurableApplicationContext context) {
            return new Builders<>(context, RestClient.Builder.class,
                    (builder, engine, calls) -> builder.requestInterceptors(
                            all -> all.add(0, new GuardInterceptor(engine).calls(calls))));
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(WebClient.class)
    static class Reactive {
        @Bean
        static BeanPostProcessor resilienceWebClients(ConfigurableApplicationContext context) {
            return new Builders<>(context, WebClient.Builder.class,
                    (builder, engine, calls) -> builder.filters(
                            all -> all.add(0, new GuardExchangeFilter(engine).calls(calls))));
        }
    }

    /** Boot's own customizers of these builders moved between Boot 3 and 4. */
    private static final class Builders<B> implements BeanPostProcessor {
        private final ConfigurableApplicationContext context;
        private final Class<B> type;
        private final Guarding<B> guarding;
        /** One for all builders, since a program may ask for a new builder for each request. */
        private final Supplier<HostCalls> calls = SingletonSupplier.of(this::newCalls);

        Builders(ConfigurableApplicationContext context, Class<B> type, Guarding<B> guarding) {
            this.context = context;
            this.type = type;
            this.guarding = guarding;
        }

        @Override
        public Object postProcessAfterInitialization(Object bean, String name) {
            if (type.isInstance(bean) && !Boolean.FALSE.equals(asked())) {
                guarding.guard(type.cast(bean), context.getBean(Engine.class), calls.get());
            }
            return bean;
        }

        private Boolean asked() {
            return context.getEnvironment().getProperty(ENABLED, Boolean.class);
        }

        /** Whoever turns the guards on by name asks for Hystrix's defaults too. */
        private HostCalls newCalls() {
            HystrixProperties hystrix = new HystrixProperties(context.getEnvironment(), context);
            // An application with an engine of its own has no reloader.
            RuleReloader rules = context.getBeanProvider(RuleReloader.class).getIfAvailable();
            return new HostCalls(context.getBean(Engine.class), () -> asked() == null
                    && (hystrix.hasDefaults() || rules != null && rules.hasHystrixDefaults()));
        }
    }

    private interface Guarding<B> {
        void guard(B builder, Engine engine, HostCalls calls);
    }
}

package resilience.boot;

import java.util.function.BiConsumer;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;
import resilience.Call;
import resilience.Engine;
import resilience.spring.GuardExchangeFilter;
import resilience.spring.GuardInterceptor;

/**
 * Guards, by host, the clients that are made from the context's builders. The guard comes before a
 * load balancer, so that it sees the service's name and a retry can go to another instance.
 * A guard that the application adds takes its place.
 */
@Configuration(proxyBeanMethods = false)
class ClientConfiguration {
    private static final String ENABLED = "resilience.clients.enabled";
    /** Hystrix's defaults would give each host a command's pool and timeout. */
    private static final Call HOST = Call.DEFAULT.withAutomatic();

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(RestClient.class)
    static class Blocking {
        @Bean
        static BeanPostProcessor resilienceRestClients(ConfigurableApplicationContext context) {
            return new Builders<>(context, RestClient.Builder.class,
                    (builder, engine) -> builder.requestInterceptors(all ->
                            all.add(0, new GuardInterceptor(engine).as(HOST).unlessReplaced())));
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(WebClient.class)
    static class Reactive {
        @Bean
        static BeanPostProcessor resilienceWebClients(ConfigurableApplicationContext context) {
            return new Builders<>(context, WebClient.Builder.class,
                    (builder, engine) -> builder.filters(all ->
                            all.add(0, new GuardExchangeFilter(engine).as(HOST).unlessReplaced())));
        }
    }

    /** Boot's own customizers of these builders moved between Boot 3 and 4. */
    private static final class Builders<B> implements BeanPostProcessor {
        private final ConfigurableApplicationContext context;
        private final Class<B> type;
        private final BiConsumer<B, Engine> guarding;

        Builders(ConfigurableApplicationContext context, Class<B> type,
                BiConsumer<B, Engine> guarding) {
            this.context = context;
            this.type = type;
            this.guarding = guarding;
        }

        @Override
        public Object postProcessAfterInitialization(Object bean, String name) {
            if (type.isInstance(bean)
                    && context.getEnvironment().getProperty(ENABLED, Boolean.class, true)) {
                guarding.accept(type.cast(bean), context.getBean(Engine.class));
            }
            return bean;
        }
    }
}

package resilience.boot;

import java.util.function.BiConsumer;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.ConfigurableEnvironment;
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
                    (builder, engine) -> builder.requestInterceptors(
                            all -> all.add(0, new GuardInterceptor(engine))));
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(WebClient.class)
    static class Reactive {
        @Bean
        static BeanPostProcessor resilienceWebClients(ConfigurableApplicationContext context) {
            return new Builders<>(context, WebClient.Builder.class,
                    (builder, engine) -> builder.filters(
                            all -> all.add(0, new GuardExchangeFilter(engine))));
        }
    }

    /** Boot's own customizers of these builders moved between Boot 3 and 4. */
    private record Builders<B>(ConfigurableApplicationContext context, Class<B> type,
            BiConsumer<B, Engine> guard) implements BeanPostProcessor {
        @Override
        public Object postProcessAfterInitialization(Object bean, String name) {
            if (type.isInstance(bean) && isEnabled()) {
                guard.accept(type.cast(bean), context.getBean(Engine.class));
            }
            return bean;
        }

        /**
         * Hystrix's defaults are meant for commands, and would give each host a command's limits.
         */
        private boolean isEnabled() {
            ConfigurableEnvironment environment = context.getEnvironment();
            Boolean asked = environment.getProperty(ENABLED, Boolean.class);
            if (asked == null && new HystrixProperties(environment, context).hasDefaults()) {
                LogFactory.getLog("resilience").info("HTTP clients are not guarded by host, since"
                        + " Hystrix's defaults would cover them. " + ENABLED + " decides this");
                return false;
            }
            return asked == null || asked;
        }
    }
}

package resilience.boot;

import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.List;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.task.TaskDecorator;
import resilience.Engine;
import resilience.Options;
import resilience.Scope;
import resilience.micrometer.EngineMeters;
import resilience.spring.EnableGuards;

/** Gives an application an {@link Engine}, unless it has its own, and puts that to use. */
@AutoConfiguration(
        beforeName = "org.springframework.boot.autoconfigure.task.TaskExecutionAutoConfiguration")
@EnableGuards
@EnableConfigurationProperties({EngineProperties.class, WebProperties.class})
@Import({MvcConfiguration.class, WebFluxConfiguration.class, ClientConfiguration.class,
        HealthConfiguration.class})
public class ResilienceAutoConfiguration {
    ResilienceAutoConfiguration() {}

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnMissingBean(Engine.class)
    static class OwnEngine {
        @Bean
        RuleReloader resilienceRules(EngineProperties properties,
                ConfigurableEnvironment environment, ApplicationContext context) {
            Options options = Engine.options();
            properties.capacities().forEach(options::capacity);
            if (properties.shared() != null && !properties.shared().isEmpty()) {
                options.shared(properties.shared());
            }
            return new RuleReloader(new RuleSources(environment, context), options);
        }

        @Bean
        Engine resilienceEngine(RuleReloader rules) {
            return rules.engine;
        }
    }

    /** An application's own engine does not read these settings, so they would be lost. */
    @Bean
    SmartInitializingSingleton resilienceSettingsCheck(ObjectProvider<RuleReloader> rules,
            ConfigurableEnvironment environment) {
        return () -> {
            if (rules.getIfAvailable() != null) {
                return;
            }
            for (String setting : List.of("rules", "files", "text", "shared", "capacities")) {
                if (RuleSources.isSet(environment, "resilience." + setting)) {
                    throw new IllegalStateException("resilience." + setting + " is not read, since"
                            + " the application has an Engine bean of its own. Remove either");
                }
            }
        };
    }

    /** Carries the scope into Boot's executor, and so to the calls that an @Async method makes. */
    @Bean
    @ConditionalOnMissingBean
    @SuppressWarnings("try")
    TaskDecorator resilienceTaskDecorator() {
        return task -> {
            Scope scope = Scope.current();
            return () -> {
                try (Scope.Opened opened = scope.open()) {
                    task.run();
                }
            };
        };
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(MeterBinder.class)
    static class Meters {
        @Bean
        @ConditionalOnMissingBean
        EngineMeters resilienceMeters(Engine engine) {
            return new EngineMeters(engine);
        }
    }
}

package resilience.boot;

import java.lang.reflect.Method;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.type.AnnotationMetadata;
import org.springframework.util.ClassUtils;
import resilience.BreakerState;
import resilience.Engine;
import resilience.Guard;

/**
 * Adds "resilience" to Actuator's health. It stays UP while a breaker is open: restarting a service
 * does not mend its dependency. Boot 3 and 4 have the same types in different packages, so they are
 * reached by name.
 */
final class HealthConfiguration implements ImportBeanDefinitionRegistrar {
    private static final List<String> PACKAGES = List.of(
            "org.springframework.boot.health.contributor.",
            "org.springframework.boot.actuate.health.");

    private final BeanFactory beans;
    private final ClassLoader loader;

    HealthConfiguration(BeanFactory beans, ClassLoader loader) {
        this.beans = beans;
        this.loader = loader;
    }

    @Override
    public void registerBeanDefinitions(AnnotationMetadata metadata,
            BeanDefinitionRegistry registry) {
        PACKAGES.stream().filter(name -> ClassUtils.isPresent(name + "HealthIndicator", loader))
                .findFirst().ifPresent(name -> {
                    Class<?> type = ClassUtils.resolveClassName(name + "HealthIndicator", loader);
                    RootBeanDefinition definition = new RootBeanDefinition(type);
                    definition.setInstanceSupplier(() -> indicator(
                            type, ClassUtils.resolveClassName(name + "Health", loader)));
                    registry.registerBeanDefinition("resilienceHealthIndicator", definition);
                });
    }

    private Object indicator(Class<?> type, Class<?> health) {
        Supplier<Map<String, Object>> details = details();
        MethodInterceptor answer = call -> {
            Method method = call.getMethod();
            if (method.getDeclaringClass() == Object.class) {
                return method.invoke(this, call.getArguments());
            }
            Object builder = health.getMethod("up").invoke(null);
            if (method.getParameterCount() == 0 || (boolean) call.getArguments()[0]) {
                builder.getClass().getMethod("withDetails", Map.class)
                        .invoke(builder, details.get());
            }
            return builder.getClass().getMethod("build").invoke(builder);
        };
        return new ProxyFactory(type, answer).getProxy(loader);
    }

    private Supplier<Map<String, Object>> details() {
        Engine engine = beans.getBean(Engine.class);
        RuleReloader rules = beans.getBeanProvider(RuleReloader.class).getIfAvailable();
        return () -> {
            Map<String, BreakerState> breakers = new TreeMap<>();
            for (Guard guard : engine.guards()) {
                BreakerState state = guard.stats().breaker();
                if (state == BreakerState.OPEN || state == BreakerState.HALF_OPEN) {
                    breakers.put(guard.resource(), state);
                }
            }
            Map<String, Object> found = new LinkedHashMap<>();
            found.put("rulesVersion", engine.version());
            found.put("openBreakers", breakers);
            String problem = rules == null ? null : rules.problem();
            if (problem != null) {
                found.put("refusedRules", problem);
            }
            return found;
        };
    }
}

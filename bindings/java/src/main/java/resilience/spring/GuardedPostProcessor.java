package resilience.spring;

import java.lang.reflect.Method;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.AbstractBeanFactoryAwareAdvisingPostProcessor;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.core.MethodClassKey;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.util.ReflectionUtils;
import resilience.Engine;

/** Puts a proxy round each bean that has a {@link Guarded} method. */
@SuppressWarnings("serial") // Spring's base class is Serializable, but this is never serialized.
final class GuardedPostProcessor extends AbstractBeanFactoryAwareAdvisingPostProcessor {
    private final Map<MethodClassKey, GuardedMethod> methods = new ConcurrentHashMap<>();
    private Supplier<Engine> engine;

    GuardedPostProcessor() {
        // Outside a transaction: a refused call opens none, and each attempt has its own.
        setBeforeExistingAdvisors(true);
        setProxyTargetClass(true);
        MethodInterceptor interceptor = invocation -> {
            Class<?> type = AopProxyUtils.ultimateTargetClass(invocation.getThis());
            return describe(invocation.getMethod(), type)
                    .invoke((ProxyMethodInvocation) invocation);
        };
        advisor = new DefaultPointcutAdvisor(
                new AnnotationMatchingPointcut(null, Guarded.class, true), interceptor);
    }

    @Override
    public void setBeanFactory(BeanFactory beans) {
        super.setBeanFactory(beans);
        // Asking for it now would make it before the other post-processors exist.
        engine = () -> beans.getBean(Engine.class);
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        Class<?> type = AopProxyUtils.ultimateTargetClass(bean);
        // A mistyped fallback must stop the start, and not wait for the first outage.
        if (isEligible(type)) {
            ReflectionUtils.doWithMethods(type, method -> describe(method, type),
                    ReflectionUtils.USER_DECLARED_METHODS.and(
                            method -> AnnotatedElementUtils.hasAnnotation(method, Guarded.class)));
        }
        return super.postProcessAfterInitialization(bean, name);
    }

    private GuardedMethod describe(Method method, Class<?> type) {
        return methods.computeIfAbsent(new MethodClassKey(method, type),
                key -> new GuardedMethod(AopUtils.getMostSpecificMethod(method, type), type,
                        engine));
    }
}

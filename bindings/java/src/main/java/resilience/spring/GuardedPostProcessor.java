package resilience.spring;

import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.framework.AopInfrastructureBean;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.BeanClassLoaderAware;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.BeanFactoryAware;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.util.ClassUtils;

/**
 * Guards each bean that has a {@link Guarded} method. It has no order, so it runs after Spring's
 * own post-processors, and sees the advice that they have added.
 */
final class GuardedPostProcessor implements BeanPostProcessor, BeanFactoryAware,
        BeanClassLoaderAware, SmartInitializingSingleton {
    /** A guarded method, and the type that gives its resource a name and has its fallbacks. */
    record Site(Method method, Class<?> type) {}

    private final Map<Class<?>, List<Site>> sites = new ConcurrentHashMap<>();
    private final Map<Site, GuardedMethod> methods = new ConcurrentHashMap<>();
    private BeanFactory beans;
    private ClassLoader loader;

    @Override
    public void setBeanFactory(BeanFactory factory) {
        beans = factory;
    }

    @Override
    public void setBeanClassLoader(ClassLoader classLoader) {
        loader = classLoader;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        // A scoped proxy is one of these, and its target is guarded in its own right.
        if (bean instanceof AopInfrastructureBean) {
            return bean;
        }
        if (bean instanceof Advised advised && isImplementedByTarget(advised)) {
            List<Site> found = sitesOf(AopProxyUtils.ultimateTargetClass(bean));
            if (!found.isEmpty()) {
                advised.addAdvisor(0, new GuardedAdvisor(advised, found, this));
                return bean;
            }
        }
        List<Site> found = sitesOf(bean.getClass());
        if (found.isEmpty()) {
            return bean;
        }
        ProxyFactory proxy = new ProxyFactory();
        proxy.setTarget(bean);
        proxy.setProxyTargetClass(true);
        proxy.addAdvisor(new GuardedAdvisor(proxy, found, this));
        return proxy.getProxy(loader);
    }

    @Override
    public void afterSingletonsInstantiated() {
        methods.values().forEach(GuardedMethod::checkFallbackBean);
    }

    /** The advice of a generated client answers by itself, so no guard can stand inside it. */
    private static boolean isImplementedByTarget(Advised advised) {
        Class<?> target = advised.getTargetClass();
        return target != null && !target.isInterface();
    }

    private List<Site> sitesOf(Class<?> beanType) {
        return sites.computeIfAbsent(beanType, key -> {
            List<Class<?>> types = Proxy.isProxyClass(key)
                    ? List.of(key.getInterfaces())
                    : List.of(ClassUtils.getUserClass(key));
            return types.stream()
                    .filter(type -> AnnotationUtils.isCandidateClass(type, Guarded.class))
                    .flatMap(type -> Types.methodsOf(type).stream()
                            .filter(method -> GuardedMethod.settingsOf(method, type) != null)
                            .map(method -> new Site(method, type)))
                    .toList();
        });
    }

    GuardedMethod describe(Site site, boolean isAsync) {
        return methods.computeIfAbsent(
                site, key -> new GuardedMethod(site.method, site.type, isAsync, beans));
    }
}

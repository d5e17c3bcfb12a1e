package resilience.spring;

import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.Advisor;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.framework.AdvisedSupport;
import org.springframework.aop.framework.ReflectiveMethodInvocation;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import resilience.spring.GuardedPostProcessor.Site;

/**
 * The first advisor of a guarded bean. It runs the others for a guarded method itself, in {@link
 * AdviceOrder}, and leaves their order alone for the bean's other methods.
 */
@SuppressWarnings("serial") // Spring's base class is Serializable, but this is never serialized.
final class GuardedAdvisor extends StaticMethodMatcherPointcutAdvisor {
    private final Advised proxy;
    private final List<Site> sites;
    private final GuardedPostProcessor processor;
    private final Map<Method, List<Object>> chains = new ConcurrentHashMap<>();

    /** Spring keeps this constructor for subclasses. */
    private static final class Invocation extends ReflectiveMethodInvocation {
        Invocation(ProxyMethodInvocation call, Class<?> targetClass, List<Object> chain) {
            super(call.getProxy(), call.getThis(), call.getMethod(), call.getArguments(),
                    targetClass, chain);
        }
    }

    GuardedAdvisor(Advised proxy, List<Site> sites, GuardedPostProcessor processor) {
        this.proxy = proxy;
        this.sites = sites;
        this.processor = processor;
        setAdvice((MethodInterceptor) this::invoke);
        // A mistyped fallback must stop the start, and not wait for the first outage.
        sites.forEach(site -> chainOf(site.method(), site));
    }

    @Override
    public boolean matches(Method method, Class<?> targetClass) {
        return siteOf(method) != null;
    }

    private Site siteOf(Method method) {
        return sites.stream().filter(site -> site.method().equals(method)
                || site.method().equals(
                        AopUtils.getMostSpecificMethod(method, site.type())))
                .findFirst().orElse(null);
    }

    private Object invoke(MethodInvocation call) throws Throwable {
        List<Object> chain =
                chains.computeIfAbsent(call.getMethod(), method -> chainOf(method, siteOf(method)));
        return new Invocation((ProxyMethodInvocation) call, call.getThis().getClass(), chain)
                .proceed();
    }

    private List<Object> chainOf(Method method, Site site) {
        AdvisedSupport others = new AdvisedSupport();
        List<Advisor> advisors = List.of(proxy.getAdvisors());
        others.addAdvisors(advisors.subList(advisors.indexOf(this) + 1, advisors.size()));
        List<Object> chain =
                others.getInterceptorsAndDynamicInterceptionAdvice(method, proxy.getTargetClass());
        return AdviceOrder.arrange(
                chain, processor.describe(site, chain.stream().anyMatch(AdviceOrder::isAsync)));
    }
}

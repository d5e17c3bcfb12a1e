package resilience.boot;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.aop.support.NameMatchMethodPointcutAdvisor;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.util.ClassUtils;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerAdapter;
import org.springframework.web.server.ServerWebExchange;

/**
 * Sees each error of a WebFlux handler before the application's exception handlers do. WebFlux has
 * no hook for that: its adapter answers a bad parameter itself, and shows nobody else the error. So
 * this stands in front of the private part of the adapter that chooses the exception handler.
 */
final class ErrorWatch implements BeanPostProcessor {
    private static final String FIELD = "methodResolver";
    private static final String METHOD = "getExceptionHandlerMethod";

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof RequestMappingHandlerAdapter) {
            watch(new DirectFieldAccessor(bean));
        }
        return bean;
    }

    private static void watch(DirectFieldAccessor adapter) {
        Class<?> type = adapter.getPropertyType(FIELD);
        if (type == null || !canStandIn(type)) {
            LogFactory.getLog("resilience").warn("this version of Spring WebFlux is not supported:"
                    + " an error that an @ExceptionHandler answers counts by the status it gets");
            return;
        }
        NameMatchMethodPointcutAdvisor advisor =
                new NameMatchMethodPointcutAdvisor((MethodInterceptor) ErrorWatch::choose);
        advisor.setMappedName(METHOD);
        ProxyFactory proxy = new ProxyFactory();
        proxy.setTarget(adapter.getPropertyValue(FIELD));
        proxy.addAdvisor(advisor);
        // The other methods, which every request calls, then go straight to the target.
        proxy.setFrozen(true);
        adapter.setPropertyValue(FIELD, proxy.getProxy(type.getClassLoader()));
    }

    private static boolean canStandIn(Class<?> type) {
        Method method = ClassUtils.getMethodIfAvailable(
                type, METHOD, Throwable.class, ServerWebExchange.class, HandlerMethod.class);
        return method != null && HandlerMethod.class.isAssignableFrom(method.getReturnType())
                && !Modifier.isFinal(type.getModifiers() | method.getModifiers());
    }

    /** With no exception handler, the error goes on to the filter. */
    private static Object choose(MethodInvocation call) throws Throwable {
        HandlerMethod chosen = (HandlerMethod) call.proceed();
        Throwable error = (Throwable) call.getArguments()[0];
        WebExchange state = WebExchange.of((ServerWebExchange) call.getArguments()[1]);
        if (state == null || chosen == null) {
            return chosen;
        }
        state.noteAnswered(error);
        return OwnHandlers.isForTheFilter(error, chosen.getBeanType()) ? null : chosen;
    }
}

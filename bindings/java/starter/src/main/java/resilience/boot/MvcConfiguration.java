package resilience.boot;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.List;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.web.servlet.FilterRegistrationBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.Ordered;
import org.springframework.core.env.Environment;
import org.springframework.http.HttpStatusCode;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.cors.CorsUtils;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.servlet.DispatcherServlet;
import org.springframework.web.servlet.HandlerExceptionResolver;
import org.springframework.web.servlet.HandlerInterceptor;
import org.springframework.web.servlet.HandlerMapping;
import org.springframework.web.servlet.ModelAndView;
import org.springframework.web.servlet.handler.MappedInterceptor;
import org.springframework.web.servlet.mvc.method.RequestMappingInfoHandlerMapping;
import resilience.Engine;
import resilience.Quota;
import resilience.servlet.GuardFilter;

/** Guards Spring MVC's requests: an interceptor admits each by its route, and a filter ends it. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
@ConditionalOnClass(DispatcherServlet.class)
@ConditionalOnProperty(name = "resilience.web.enabled", matchIfMissing = true)
class MvcConfiguration {
    /** Inside Spring Security's filters, so that a request which they turn away costs nothing. */
    private static final int FILTER_ORDER = 0;

    @Bean
    @ConditionalOnMissingBean
    GuardFilter resilienceFilter(Engine engine, WebProperties properties,
            ObjectProvider<UnaryOperator<GuardFilter>> changes) {
        String originHeader = properties.originHeader();
        GuardFilter filter = new GuardFilter(engine).resource(request -> null)
                .clients(properties.clients())
                .quotaHeaders(properties.quotaHeaders().toArray(Quota.Headers[]::new))
                .origin(request -> originHeader == null ? null : request.getHeader(originHeader));
        for (UnaryOperator<GuardFilter> change : changes.orderedStream().toList()) {
            filter = change.apply(filter);
        }
        return filter;
    }

    @Bean
    FilterRegistrationBean<GuardFilter> resilienceFilterRegistration(GuardFilter filter) {
        FilterRegistrationBean<GuardFilter> registration = new FilterRegistrationBean<>(filter);
        registration.setDispatcherTypes(DispatcherType.REQUEST, DispatcherType.ASYNC);
        registration.setOrder(FILTER_ORDER);
        return registration;
    }

    /** Every handler mapping takes up a bean of this type, whoever has configured MVC. */
    @Bean
    MappedInterceptor resilienceInterceptor(GuardFilter filter, WebProperties properties,
            Engine engine, Environment environment,
            ObjectProvider<RequestMappingInfoHandlerMapping> mappings) {
        Routes routes = new Routes(engine, properties, environment, () -> mappings.stream()
                .flatMap(mapping -> mapping.getHandlerMethods().keySet().stream())
                .flatMap(mapped -> mapped.getPatternValues().stream()));
        return new MappedInterceptor(null, new Admission(filter, routes));
    }

    @Bean
    HandlerExceptionResolver resilienceExceptionResolver(GuardFilter filter,
            ListableBeanFactory beans) {
        String[] advice = beans.getBeanNamesForAnnotation(ControllerAdvice.class);
        return new Refusals(filter,
                Stream.of(advice).<Class<?>>map(name -> beans.getType(name, false)).toList());
    }

    private record Admission(GuardFilter filter, Routes routes) implements HandlerInterceptor {
        @Override
        public boolean preHandle(HttpServletRequest request, HttpServletResponse response,
                Object handler) throws IOException, ServletException {
            if (request.getDispatcherType() == DispatcherType.ERROR
                    || CorsUtils.isPreFlightRequest(request)) {
                return true;
            }
            List<String> resources = routes.resourcesOf(request.getMethod(),
                    request.getAttribute(HandlerMapping.BEST_MATCHING_PATTERN_ATTRIBUTE), handler);
            return filter.admit(request, response, resources);
        }
    }

    /** Sees each error of a handler before the application's own handlers do. */
    private record Refusals(GuardFilter filter, List<Class<?>> advice)
            implements HandlerExceptionResolver, Ordered {
        @Override
        public ModelAndView resolveException(HttpServletRequest request,
                HttpServletResponse response, Object handler, Exception error) {
            GuardFilter.noteAnswered(request, error);
            HttpStatusCode mistake = ErrorStatus.ofMistake(error);
            if (mistake != null) {
                GuardFilter.countAs(request, mistake.value());
            }
            Class<?> controller =
                    handler instanceof HandlerMethod method ? method.getBeanType() : Object.class;
            boolean isOurs = OwnHandlers.isForTheFilter(error, controller)
                    && advice.stream().allMatch(type -> OwnHandlers.isForTheFilter(error, type));
            try {
                return isOurs && filter.answer(request, response, error)
                        ? new ModelAndView()
                        : null;
            } catch (IOException | ServletException unsent) {
                return null;
            }
        }

        @Override
        public int getOrder() {
            return HIGHEST_PRECEDENCE;
        }
    }
}

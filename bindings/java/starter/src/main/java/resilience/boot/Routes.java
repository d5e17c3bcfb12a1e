package resilience.boot;

import org.springframework.core.env.Environment;
import org.springframework.util.AntPathMatcher;
import org.springframework.web.method.HandlerMethod;

/** Names a request's resource after the route that Spring has matched, as Sentinel does. */
final class Routes {
    private static final AntPathMatcher PATTERNS = new AntPathMatcher();

    private final WebProperties settings;
    private final boolean hasMethod;

    Routes(WebProperties settings, Environment environment) {
        this.settings = settings;
        hasMethod = settings.methodInName() != null
                ? settings.methodInName()
                : environment.getProperty(
                        "spring.cloud.sentinel.http-method-specify", Boolean.class, false);
    }

    /** Null if the request is exempt. {@code pattern} is null for a handler that has no route. */
    String resourceOf(String method, Object pattern, Object handler) {
        if (isActuators(handler)) {
            return null;
        }
        if (pattern == null) {
            return "http";
        }
        String route = pattern.toString().isEmpty() ? "/" : pattern.toString();
        for (String exempt : settings.exempt()) {
            if (exempt.equals(route) || !exempt.contains("{") && PATTERNS.match(exempt, route)) {
                return null;
            }
        }
        return hasMethod ? methodName(method) + ":" + route : route;
    }

    /** Spring gives HEAD to the handler of GET. A client can invent methods without number. */
    private static String methodName(String method) {
        return switch (method) {
            case "POST", "PUT", "PATCH", "DELETE", "OPTIONS" -> method;
            default -> "GET";
        };
    }

    private static boolean isActuators(Object handler) {
        String type = handler instanceof HandlerMethod method ? method.getBeanType().getName() : "";
        return type.startsWith("org.springframework.boot.") && type.contains(".actuate.");
    }
}

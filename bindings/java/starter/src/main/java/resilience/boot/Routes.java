package resilience.boot;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.core.env.Environment;
import org.springframework.util.AntPathMatcher;
import org.springframework.web.method.HandlerMethod;
import resilience.Engine;
import resilience.EngineException;
import resilience.RouteResources;

/** Names a request's resources after the route that Spring has matched. */
final class Routes {
    private static final AntPathMatcher PATTERNS = new AntPathMatcher();
    /** A client can invent others without number. */
    private static final Set<String> METHODS =
            Set.of("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE");

    private record Request(String method, String route) {}

    private record Known(long rulesVersion, List<String> resources) {}

    private final Engine engine;
    private final RouteResources names;
    private final WebProperties settings;
    private final boolean hasMethod;
    private final Supplier<Stream<String>> mapped;
    private final Map<Request, Known> known = new ConcurrentHashMap<>();

    /** {@code mapped} gives the application's routes. */
    Routes(Engine engine, WebProperties settings, Environment environment,
            Supplier<Stream<String>> mapped) {
        this.engine = engine;
        this.settings = settings;
        this.mapped = mapped;
        names = new RouteResources(engine);
        hasMethod = settings.methodInName() != null
                ? settings.methodInName()
                : environment.getProperty(
                        "spring.cloud.sentinel.http-method-specify", Boolean.class, false);
    }

    /**
     * The entrance is the last, and an exempt request has none. {@code pattern} is null for a
     * handler that has no route.
     */
    List<String> resourcesOf(String method, Object pattern, Object handler) {
        if (isActuators(handler)) {
            return List.of();
        }
        if (pattern == null) {
            return List.of("http");
        }
        String route = pattern.toString().isEmpty() ? "/" : pattern.toString();
        Request request = new Request(method, route);
        try {
            long version = engine.version();
            Known answer = known.get(request);
            if (answer == null || answer.rulesVersion != version) {
                answer = new Known(version, isExempt(request) ? List.of() : find(request));
                if (METHODS.contains(method)) {
                    known.put(request, answer);
                }
            }
            return answer.resources;
        } catch (EngineException closed) {
            // The filter gets the same error, and answers it.
            return isExempt(request) ? List.of() : List.of(ownName(request));
        }
    }

    private List<String> find(Request request) {
        List<String> found = new ArrayList<>();
        for (String name : names.of(request.method, request.route)) {
            String path = pathOf(name);
            // A name that is itself one of the routes means only that one, and is no subtree.
            if (path.equals(request.route) || mapped.get().noneMatch(path::equals)) {
                found.add(0, name.equals(request.route) ? ownName(request) : name);
            }
        }
        return List.copyOf(found);
    }

    private boolean isExempt(Request request) {
        for (String exempt : settings.exempt()) {
            String path = pathOf(exempt);
            boolean isForMethod = path.equals(exempt) || exempt.startsWith(request.method + " ")
                    || exempt.startsWith("GET ") && request.method.equals("HEAD");
            if (isForMethod && (path.equals(request.route)
                    || !path.contains("{") && PATTERNS.match(path, request.route))) {
                return true;
            }
        }
        return false;
    }

    /** Gives "/login" for "POST /login". */
    private static String pathOf(String name) {
        return name.replaceFirst("^[A-Z]+ +", "");
    }

    /** As Sentinel names it. Spring gives HEAD to the handler of GET. */
    private String ownName(Request request) {
        String method = switch (request.method) {
            case "POST", "PUT", "PATCH", "DELETE", "OPTIONS" -> request.method;
            default -> "GET";
        };
        return hasMethod ? method + ":" + request.route : request.route;
    }

    private static boolean isActuators(Object handler) {
        String type = handler instanceof HandlerMethod method ? method.getBeanType().getName() : "";
        return type.startsWith("org.springframework.boot.") && type.contains(".actuate.");
    }
}

package resilience.servlet;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.nio.file.Path;
import java.util.EnumSet;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import org.apache.catalina.startup.Tomcat;
import resilience.Engine;

/** The server that tests/http/README.md describes, on Tomcat alone. Its argument is a folder. */
@SuppressWarnings("serial")
final class TableServer extends HttpServlet {
    private static final Engine ENGINE = Engine.open(Path.of(System.getenv("RULES")));
    private static final Set<String> EXEMPT = Set.of("/items/free", "/metrics");

    public static void main(String[] arguments) throws Exception {
        GuardFilter filter = new GuardFilter(ENGINE).trustedProxies("127.0.0.1")
                .resource(request -> EXEMPT.contains(route(request)) ? null : route(request));
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir(arguments[0]);
        tomcat.setPort(Integer.parseInt(System.getenv("PORT")));
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        tomcat.addContext("", null).addServletContainerInitializer((classes, context) -> {
            context.addServlet("table", new TableServer()).addMapping("/limited", "/items/*",
                    "/items/free", "/status/*", "/broken", "/raise", "/inner", "/stream", "/slow",
                    "/metrics");
            context.addFilter("guard", filter)
                    .addMappingForUrlPatterns(EnumSet.allOf(DispatcherType.class), false, "/*");
        }, null);
        tomcat.start();
        tomcat.getServer().await();
    }

    private static String route(HttpServletRequest request) {
        return request.getHttpServletMapping().getPattern();
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response)
            throws IOException {
        switch (route(request)) {
            case "/items/*" -> response.getWriter().print("item");
            case "/items/free" -> response.getWriter().print("free");
            case "/status/*" ->
                    response.setStatus(Integer.parseInt(request.getPathInfo().substring(1)));
            case "/broken" -> response.setStatus(500);
            case "/raise" -> throw new IllegalStateException("thrown on purpose");
            case "/inner" -> ENGINE.guard("inner").enter().succeed();
            case "/stream" -> {
                for (int chunk = 0; chunk < 500; chunk++) {
                    response.getOutputStream().print("chunk");
                    response.flushBuffer();
                    LockSupport.parkNanos(20_000_000);
                }
            }
            case "/slow" -> {
                LockSupport.parkNanos(300_000_000);
                response.getWriter().print("slow");
            }
            case "/metrics" -> response.getWriter().print(ENGINE.prometheus());
            default -> response.getWriter().print("limited");
        }
    }
}

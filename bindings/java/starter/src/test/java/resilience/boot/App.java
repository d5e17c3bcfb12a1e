package resilience.boot;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import resilience.Engine;
import resilience.Guard;
import resilience.Rule;
import resilience.Rules;

/** A real Boot application on loopback, and a client of it. */
record App(ConfigurableApplicationContext context) implements AutoCloseable {
    private static final HttpClient CLIENT =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    static App start(WebApplicationType type, Map<String, Object> properties, Class<?>... sources) {
        return new App(new SpringApplicationBuilder(sources).web(type).properties(properties)
                .run());
    }

    Engine engine() {
        return context.getBean(Engine.class);
    }

    Guard guard(String resource) {
        return engine().guard(resource);
    }

    void load(Rule... rules) {
        engine().load(Rules.of(rules).source("test"));
    }

    String host() {
        return "127.0.0.1:" + context.getEnvironment().getProperty("local.server.port");
    }

    CompletableFuture<HttpResponse<String>> send(String path, String... headers) {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create("http://" + host() + path));
        return CLIENT.sendAsync((headers.length == 0 ? request : request.headers(headers)).build(),
                HttpResponse.BodyHandlers.ofString()).orTimeout(1, TimeUnit.MINUTES);
    }

    int status(String path, String... headers) {
        return send(path, headers).join().statusCode();
    }

    int status(String method, URI path) {
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://" + host() + path))
                .method(method, HttpRequest.BodyPublishers.noBody()).build();
        return CLIENT.sendAsync(request, HttpResponse.BodyHandlers.discarding())
                .orTimeout(1, TimeUnit.MINUTES).join().statusCode();
    }

    String body(String path, String... headers) {
        return send(path, headers).join().body();
    }

    @Override
    public void close() {
        context.close();
    }
}

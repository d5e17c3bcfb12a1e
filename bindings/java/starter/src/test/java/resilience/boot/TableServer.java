package resilience.boot;

import java.time.Duration;
import java.util.Map;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.reactor.netty.NettyReactiveWebServerFactory;
import org.springframework.context.annotation.Bean;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import resilience.Engine;

/** The server that tests/http/README.md describes, on Spring MVC or on WebFlux. */
@RestController
class TableServer {
    private final Engine engine;

    @EnableAutoConfiguration
    static class Setup {
        /** Boot would choose Tomcat, which is on the class path too. */
        @Bean
        @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.REACTIVE)
        NettyReactiveWebServerFactory netty() {
            return new NettyReactiveWebServerFactory();
        }
    }

    TableServer(Engine engine) {
        this.engine = engine;
    }

    public static void main(String[] arguments) {
        App.start(WebApplicationType.valueOf(arguments[0]), Map.of(
                "resilience.files", System.getenv("RULES"),
                "resilience.web.trusted-proxies", "127.0.0.1",
                "resilience.web.exempt", "/items/free, /metrics"), Setup.class, TableServer.class);
    }

    @GetMapping("/limited")
    String limited() {
        return "limited";
    }

    @GetMapping("/items/{id}")
    String item() {
        return "item";
    }

    @GetMapping("/items/free")
    String free() {
        return "free";
    }

    @GetMapping("/status/{code}")
    ResponseEntity<Void> status(@PathVariable int code) {
        return ResponseEntity.status(code).build();
    }

    @GetMapping("/broken")
    ResponseEntity<Void> broken() {
        return status(500);
    }

    @GetMapping("/raise")
    String raise() {
        throw new IllegalStateException("thrown on purpose");
    }

    @GetMapping("/inner")
    void inner() {
        engine.guard("inner").enter().succeed();
    }

    @GetMapping(value = "/stream", produces = "text/event-stream")
    Flux<Long> stream() {
        return Flux.interval(Duration.ofMillis(20)).onBackpressureDrop().take(500);
    }

    @GetMapping("/slow")
    Mono<String> slow() {
        return Mono.just("slow").delayElement(Duration.ofMillis(300));
    }

    @GetMapping("/metrics")
    String metrics() {
        return engine.prometheus();
    }
}

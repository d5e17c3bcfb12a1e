package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static resilience.boot.Waits.eventually;
import static resilience.boot.Waits.outcomes;

import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Test;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.web.servlet.ServletRegistrationBean;
import org.springframework.context.annotation.Bean;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.context.request.async.DeferredResult;
import org.springframework.web.servlet.ModelAndView;
import org.springframework.web.servlet.function.RouterFunction;
import org.springframework.web.servlet.function.RouterFunctions;
import org.springframework.web.servlet.function.ServerResponse;
import org.springframework.web.servlet.mvc.method.RequestMappingInfo;
import org.springframework.web.servlet.mvc.method.annotation.RequestMappingHandlerMapping;
import resilience.Priority;
import resilience.RejectedException;
import resilience.Rule;
import resilience.servlet.GuardFilter;
import resilience.spring.Guarded;

class MvcTest extends WebTest {
    private static final BlockingQueue<DeferredResult<String>> DEFERRED =
            new LinkedBlockingQueue<>();
    private static final Semaphore RELEASE = new Semaphore(0);
    private static final Semaphore COMPLETED = new Semaphore(0);

    @RestController
    static class Extras {
        @Bean
        static UnaryOperator<GuardFilter> batchesComeLast() {
            return filter -> filter.priority(
                    request -> request.getHeader("Caller") == null ? null : Priority.LOW);
        }

        @Bean
        static RouterFunction<ServerResponse> functions() {
            return RouterFunctions.route()
                    .GET("/function/{id}", request -> ServerResponse.ok().build()).build();
        }

        @GetMapping("/charge")
        public void charge(HttpServletRequest request) {
            GuardFilter.permit(request).orElseThrow().charge(6);
        }

        @Bean
        static ServletRegistrationBean<HttpServlet> brokenOff() {
            return new ServletRegistrationBean<>(new HttpServlet() {
                private static final long serialVersionUID = 1;

                @Override
                protected void doGet(HttpServletRequest request, HttpServletResponse response)
                        throws IOException {
                    response.getOutputStream().write(new byte[20_000]);
                    throw new IllegalStateException("after the response has begun");
                }
            }, "/broken-off");
        }

        @GetMapping("/forward")
        public ModelAndView forward() {
            return new ModelAndView("forward:/order/1");
        }

        @GetMapping("/deferred")
        @Guarded("deferred")
        public DeferredResult<String> deferred() {
            DeferredResult<String> result = new DeferredResult<>();
            DEFERRED.add(result);
            return result;
        }

        @GetMapping("/poll")
        @Guarded("poll")
        public DeferredResult<String> poll() {
            DeferredResult<String> result = new DeferredResult<>(1L, "no news") {
                final String timeoutValue = "a subclass's own field, with the name of Spring's";
            };
            result.onCompletion(COMPLETED::release);
            return result;
        }

        @GetMapping("/callable")
        @Guarded("callable")
        public Callable<String> callable() {
            return () -> {
                RELEASE.acquire();
                throw new IOException();
            };
        }

        @ExceptionHandler
        public ResponseEntity<String> busy(RejectedException refusal) {
            return ResponseEntity.status(503).body("busy");
        }
    }

    MvcTest() {
        super(WebApplicationType.SERVLET, Extras.class);
    }

    @Override
    void register(String route, Handler handler) throws Exception {
        var mapping = app.context()
                .getBean("requestMappingHandlerMapping", RequestMappingHandlerMapping.class);
        mapping.registerMapping(
                RequestMappingInfo.paths(route).options(mapping.getBuilderConfiguration()).build(),
                handler, Handler.class.getDeclaredMethod("handle"));
    }

    @Test
    void anErrorPageThatIsIncludedInABrokenResponseTakesNoPermit() {
        app.load(Rule.bulkhead("/error", 1));
        // The server breaks the connection only after it has included that page.
        assertThrows(CompletionException.class, () -> app.send("/broken-off").join());
        assertEquals(0, app.guard("/error").stats().admitted());
    }

    @Test
    void functionsAndForwardsPassTheirRoutesRules() {
        app.load(Rule.limit("/function/{id}", "1/h"));
        assertEquals(List.of(200, 429, 429),
                List.of(app.status("/function/1"), app.status("/function/2"),
                        app.status("/forward")));
        assertEquals(List.of(0, 0, 0, 1), outcomes(app.guard("/forward")));
    }

    @Test
    void aDeferredResultIsGuardedUntilItIsSet() throws Exception {
        app.load(Rule.bulkhead("deferred", 1));
        CompletableFuture<HttpResponse<String>> first = app.send("/deferred");
        DeferredResult<String> pending = DEFERRED.take();
        assertEquals("busy", app.body("/deferred"));
        pending.setErrorResult(new IOException());
        assertEquals("sorry", first.join().body());
        CompletableFuture<HttpResponse<String>> second = app.send("/deferred");
        DEFERRED.take().setResult("set");
        assertEquals("set", second.join().body());
        assertEquals(List.of(1, 1, 0, 0), outcomes(app.guard("deferred")));
        assertEquals(List.of(1, 1, 0, 1), outcomes(app.guard("/deferred")));

        app.load(Rule.bulkhead("deferred", 1), Rule.timeout("deferred", Duration.ofMillis(20)));
        assertEquals(List.of(504, 503), List.of(app.status("/deferred"), app.status("/deferred")));
        DEFERRED.take().setResult("late");
        assertEquals(List.of(1, 1, 1, 0), outcomes(app.guard("deferred")));
    }

    @Test
    void aDeferredResultKeepsItsOwnTimeoutAndCallbacks() throws Exception {
        assertEquals("no news", app.body("/poll"));
        COMPLETED.acquire();
        assertEquals(List.of(0, 0, 0, 1), outcomes(app.guard("poll")));
    }

    @Test
    void aCallableIsGuardedWhileItRuns() {
        app.load(Rule.bulkhead("callable", 1));
        CompletableFuture<HttpResponse<String>> first = app.send("/callable");
        eventually(RELEASE::hasQueuedThreads);
        assertEquals("busy", app.body("/callable"));
        RELEASE.release();
        assertEquals("sorry", first.join().body());
        assertEquals(List.of(0, 1, 0, 0), outcomes(app.guard("callable")));
    }
}

package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.eventually;
import static resilience.boot.Waits.outcomes;

import io.netty.channel.Channel;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.http.ZeroCopyHttpOutputMessage;
import org.springframework.http.codec.multipart.FormFieldPart;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.http.server.reactive.ServerHttpResponseDecorator;
import org.springframework.web.bind.annotation.ModelAttribute;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.netty.Connection;
import resilience.Engine;
import resilience.ManualClock;
import resilience.Rule;

/** A client that is slow to send or to read, on a real Netty, under a timeout of 1 s. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class SlowClientsTest {
    private static final int PART = 128 << 10;
    /** More than the sockets hold, in more parts than Netty asks for at once. */
    private static final int LARGE = 160 * PART;
    private static final List<Integer> SUCCESS = List.of(1, 0, 0, 0);
    private static final String FORM = "application/x-www-form-urlencoded";

    private final App app =
            App.start(WebApplicationType.REACTIVE, Map.of(), TableServer.Setup.class, Pages.class);
    private final Pages pages = app.context().getBean(Pages.class);
    private Socket client;
    private String route;

    @RestController
    static class Pages {
        static final ManualClock CLOCK = new ManualClock();

        final BlockingQueue<Channel> served = new LinkedBlockingQueue<>();
        volatile Path file;

        @Bean
        static Engine engine() {
            return Engine.options().clock(CLOCK).open();
        }

        @ModelAttribute
        void note(ServerHttpResponse response) {
            served.add(ServerHttpResponseDecorator.<Connection>getNativeResponse(response).channel());
        }

        @RequestMapping({"/body", "/stalled"})
        String body(@RequestBody String body) {
            return body;
        }

        @RequestMapping("/form")
        Mono<String> form(ServerWebExchange exchange) {
            return exchange.getFormData().map(form -> "q=" + form.getFirst("q"));
        }

        @RequestMapping("/parts")
        Mono<String> parts(ServerWebExchange exchange) {
            return exchange.getMultipartData()
                    .map(parts -> ((FormFieldPart) parts.getFirst("q")).value());
        }

        @RequestMapping("/hung")
        Mono<String> hung(@RequestBody String body, ServerHttpResponse response) {
            note(response);
            return Mono.never();
        }

        @RequestMapping("/flux")
        Mono<Void> flux(ServerHttpResponse response) {
            return response.writeWith(buffers(response));
        }

        @RequestMapping("/flushed")
        Mono<Void> flushed(ServerHttpResponse response) {
            return response.writeAndFlushWith(buffers(response).map(Mono::just));
        }

        @RequestMapping("/file")
        Mono<Void> file(ServerHttpResponse response) {
            return ((ZeroCopyHttpOutputMessage) response).writeWith(file, 0, LARGE);
        }

        @RequestMapping("/dry")
        Mono<Void> dry(ServerHttpResponse response) {
            return response.writeWith(buffers(response).take(1).concatWith(Mono.never()));
        }

        private static Flux<DataBuffer> buffers(ServerHttpResponse response) {
            response.getHeaders().setContentLength(LARGE);
            byte[] part = new byte[PART];
            return Flux.range(0, LARGE / PART).map(any -> response.bufferFactory().wrap(part));
        }
    }

    @BeforeEach
    void connect() throws IOException {
        pages.served.clear();
        client = new Socket();
        client.setReceiveBufferSize(65536);
        client.setSoTimeout(20_000);
        client.connect(
                new InetSocketAddress("127.0.0.1", URI.create("http://" + app.host()).getPort()));
    }

    @AfterEach
    void disconnect() throws IOException {
        client.close();
    }

    @AfterAll
    void stop() {
        app.close();
    }

    private void send(String text) throws IOException {
        client.getOutputStream().write(text.getBytes());
    }

    private void begin(String method, String path, String rest) throws IOException {
        route = path;
        app.load(Rule.timeout(path, Duration.ofSeconds(1)));
        send(method + " " + path + " HTTP/1.1\r\nHost: h\r\nConnection: close\r\n" + rest);
    }

    private void beginUpload(String path, String type, String body) throws IOException {
        begin("POST", path, "Content-Type: " + type + "\r\nContent-Length: " + body.length()
                + "\r\n\r\n" + body.substring(0, 3));
    }

    /** Lets time pass once the handler has done all that it can. */
    private static void pass(Channel channel, long millis) {
        IntStream.range(0, 3).forEach(
                turn -> channel.eventLoop().submit(() -> {}).syncUninterruptibly());
        Pages.CLOCK.advance(Duration.ofMillis(millis));
    }

    private String response(int status) throws IOException {
        String response = new String(client.getInputStream().readAllBytes());
        assertEquals("HTTP/1.1 " + status, response.substring(0, 12));
        return response.substring(response.indexOf("\r\n\r\n") + 4);
    }

    private void assertCounted(List<Integer> expected) {
        assertEquals(expected, outcomes(app.guard(route)));
    }

    @ParameterizedTest
    @ValueSource(strings = {"/body", "/form"})
    void aSlowUploadIsNotTheHandlersTime(String path) throws Exception {
        beginUpload(path, path.equals("/form") ? FORM : "text/plain", "q=slow");
        pass(pages.served.take(), 1900);
        send("low");
        assertEquals("q=slow", response(200));
        assertCounted(SUCCESS);
    }

    @Test
    void norIsASlowMultipartUpload() throws Exception {
        String body = "--b\r\nContent-Disposition: form-data; name=\"q\"\r\n\r\nslow\r\n--b--\r\n";
        beginUpload("/parts", "multipart/form-data; boundary=b", body);
        pass(pages.served.take(), 1900);
        send(body.substring(3));
        assertEquals("slow", response(200));
        assertCounted(SUCCESS);
    }

    @ParameterizedTest
    @ValueSource(strings = {"/flux", "/flushed", "/file"})
    void aSlowDownloadIsNotTheHandlersTime(String path, @TempDir Path folder) throws Exception {
        pages.file = Files.write(folder.resolve("large"), new byte[LARGE]);
        begin("GET", path, "\r\n");
        Channel channel = pages.served.take();
        eventually(() -> path.equals("/file") || !channel.isWritable());
        pass(channel, 1900);
        assertTrue(response(200).length() >= LARGE);
        assertCounted(SUCCESS);
    }

    @Test
    void aClientThatStallsIsCutAfterTwoTimeoutsAndIsNeutral() throws Exception {
        beginUpload("/stalled", "text/plain", "q=slow");
        pass(pages.served.take(), 2000);
        assertEquals("HTTP/1.1 504", new String(client.getInputStream().readNBytes(12)));
        assertCounted(List.of(0, 0, 0, 1));
    }

    @Test
    void aHandlerThatHangsAfterASlowUploadTimesOut() throws Exception {
        beginUpload("/hung", "text/plain", "q=slow");
        pass(pages.served.take(), 600);
        send("low");
        pass(pages.served.take(), 1000);
        response(504);
        assertCounted(List.of(0, 0, 1, 0));
    }

    @Test
    void aResponseThatWaitsForItsOwnSourceTimesOut() throws Exception {
        begin("GET", "/dry", "\r\n");
        assertEquals(PART, client.getInputStream().readNBytes(PART).length);
        pass(pages.served.take(), 1000);
        assertCounted(List.of(0, 0, 1, 0));
    }
}

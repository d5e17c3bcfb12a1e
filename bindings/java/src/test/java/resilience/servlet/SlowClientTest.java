package resilience.servlet;

import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.servlet.AsyncContext;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.MultipartConfigElement;
import jakarta.servlet.ReadListener;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletInputStream;
import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.ServletRequestWrapper;
import jakarta.servlet.WriteListener;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.EnumSet;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.apache.catalina.Globals;
import org.apache.catalina.servlets.DefaultServlet;
import org.apache.catalina.startup.Tomcat;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import resilience.Rig;
import resilience.Rule;

/** A client that is slow to send or to read, on a real Tomcat, under a timeout of 1 s. */
class SlowClientTest extends Rig {
    /** More than the sockets hold. */
    private static final int LARGE = 8 << 20;
    private static final List<Long> SUCCESS = List.of(1L, 0L, 0L, 0L);
    private static final String FORM = "application/x-www-form-urlencoded";

    private final Tomcat tomcat = new Tomcat();
    private final Socket client = new Socket();
    private final CompletableFuture<Object> sendfile = new CompletableFuture<>();
    private volatile Thread handler;
    private volatile boolean isNotReady;

    @TempDir
    Path folder;

    @SuppressWarnings("serial")
    private final class Application extends HttpServlet {
        @Override
        protected void service(HttpServletRequest request, HttpServletResponse response)
                throws IOException, ServletException {
            handler = Thread.currentThread();
            switch (request.getRequestURI()) {
                case "/stream" -> response.getOutputStream()
                        .write(request.getInputStream().readAllBytes());
                case "/byte" -> {
                    for (int next; (next = request.getInputStream().read()) >= 0;) {
                        response.getOutputStream().write(next);
                    }
                }
                case "/reader" -> response.getWriter().print(request.getReader().readLine());
                case "/form" -> response.getWriter().print("q=" + request.getParameter("q"));
                case "/parts" -> request.getPart("q").getInputStream()
                        .transferTo(response.getOutputStream());
                case "/listen" -> listen(request.startAsync(request, response));
                case "/large" -> response.getOutputStream().write(new byte[LARGE]);
                case "/small" -> {
                    for (int sent = 0; sent < LARGE; sent += 64) {
                        response.getOutputStream().write(new byte[64]);
                    }
                }
                case "/printed" -> {
                    for (int sent = 0; sent < LARGE; sent += 16) {
                        response.getWriter().print("0123456789abcdef");
                    }
                }
                case "/flushed" -> {
                    for (int sent = 0; sent < LARGE; sent += 1024) {
                        response.getOutputStream().write(new byte[1024]);
                        response.flushBuffer();
                    }
                }
                case "/offer" -> offer(request.startAsync(request, response));
                default -> {
                    response.getWriter().print(request instanceof ServletRequestWrapper);
                    response.getWriter().print(" " + response.isCommitted());
                }
            }
            if (request.getQueryString() != null) {
                clock.advance(millis(2000));
            }
        }
    }

    private void listen(AsyncContext async) throws IOException {
        ServletInputStream body = async.getRequest().getInputStream();
        body.setReadListener(new ReadListener() {
            @Override
            public void onDataAvailable() throws IOException {
                while (body.isReady() && !body.isFinished()) {
                    async.getResponse().getOutputStream().write(body.read());
                }
                isNotReady = true;
            }

            @Override
            public void onAllDataRead() {
                async.complete();
            }

            @Override
            public void onError(Throwable error) {
                async.complete();
            }
        });
    }

    private void offer(AsyncContext async) throws IOException {
        ServletOutputStream body = async.getResponse().getOutputStream();
        body.setWriteListener(new WriteListener() {
            private boolean isSent;

            @Override
            public void onWritePossible() throws IOException {
                if (!isSent) {
                    isSent = true;
                    body.write(new byte[LARGE]);
                }
                if (body.isReady()) {
                    async.complete();
                }
                isNotReady = true;
            }

            @Override
            public void onError(Throwable error) {
                async.complete();
            }
        });
    }

    @BeforeEach
    void serve() throws Exception {
        guard(Rule.timeout("http", millis(1000)));
        tomcat.setSilent(true);
        tomcat.setBaseDir(folder.toString());
        tomcat.setPort(0);
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        tomcat.getConnector().setProperty("socket.txBufSize", "65536");
        Filter watch = (request, response, chain) -> {
            chain.doFilter(request, response);
            sendfile.complete(request.getAttribute(Globals.SENDFILE_FILE_END_ATTR));
        };
        tomcat.addContext("", folder.toString()).addServletContainerInitializer((any, context) -> {
            var servlet = context.addServlet("application", new Application());
            servlet.setAsyncSupported(true);
            servlet.setMultipartConfig(new MultipartConfigElement(folder.toString()));
            servlet.addMapping("/");
            context.addServlet("files", new DefaultServlet()).addMapping("*.bin");
            for (Filter filter : List.of(watch, new GuardFilter(engine))) {
                var registration = context.addFilter(filter.getClass().getName(), filter);
                registration.setAsyncSupported(true);
                registration.addMappingForUrlPatterns(
                        EnumSet.allOf(DispatcherType.class), true, "/*");
            }
        }, null);
        tomcat.start();
        client.setReceiveBufferSize(65536);
        client.setSoTimeout(60_000);
        client.connect(new InetSocketAddress("127.0.0.1", tomcat.getConnector().getLocalPort()));
    }

    @AfterEach
    void stop() throws Exception {
        client.close();
        tomcat.stop();
        tomcat.destroy();
    }

    private void send(String text) throws IOException {
        client.getOutputStream().write(text.getBytes());
    }

    private String response() throws IOException {
        String response = new String(client.getInputStream().readAllBytes());
        assertEquals("HTTP/1.1 200", response.substring(0, 12));
        return response.substring(response.indexOf("\r\n\r\n") + 4);
    }

    private void keepTheHandlerWaiting() {
        eventually(() -> isNotReady || handler != null && isOnSocket(handler.getStackTrace()));
        clock.advance(millis(5000));
    }

    /** Inside the handler, and not in the container's own write after it. */
    private static boolean isOnSocket(StackTraceElement[] stack) {
        return stack.length > 0 && stack[0].getMethodName().startsWith("wait") && Stream.of(stack)
                .anyMatch(frame -> frame.getClassName().equals(Application.class.getName()));
    }

    private String uploadSlowly(String path, String type, String body) throws IOException {
        send("POST " + path + " HTTP/1.0\r\nContent-Type: " + type + "\r\nContent-Length: "
                + body.length() + "\r\n\r\n" + body.substring(0, 3));
        keepTheHandlerWaiting();
        send(body.substring(3));
        return response();
    }

    @ParameterizedTest
    @ValueSource(strings = {"/stream", "/byte", "/reader", "/form", "/listen"})
    void aSlowUploadIsNotTheHandlersTime(String path) throws IOException {
        assertEquals("q=slow", uploadSlowly(path, FORM, "q=slow"));
        assertEquals(SUCCESS, outcomes(engine.guard("http")));
    }

    @Test
    void norIsASlowMultipartUpload() throws IOException {
        assertEquals("slow", uploadSlowly("/parts", "multipart/form-data; boundary=b",
                "--b\r\nContent-Disposition: form-data; name=\"q\"\r\n\r\nslow\r\n--b--\r\n"));
        assertEquals(SUCCESS, outcomes(engine.guard("http")));
    }

    @ParameterizedTest
    @ValueSource(strings = {"/large", "/small", "/printed", "/flushed", "/offer"})
    void aSlowDownloadIsNotTheHandlersTime(String path) throws Exception {
        send("GET " + path + " HTTP/1.0\r\n\r\n");
        // Until the client's socket is full, a write that waits may go on at any moment.
        eventually(() -> handler != null);
        for (int seen = -1; seen != client.getInputStream().available(); Thread.sleep(250)) {
            seen = client.getInputStream().available();
        }
        keepTheHandlerWaiting();
        assertEquals(LARGE, response().length());
        assertEquals(SUCCESS, outcomes(engine.guard("http")));
    }

    @Test
    void theHandlersOwnTimeStillCounts() throws IOException {
        assertEquals("q=slow", uploadSlowly("/stream?late", FORM, "q=slow"));
        assertEquals(List.of(0L, 0L, 1L, 0L), outcomes(engine.guard("http")));
    }

    @Test
    void aRequestWithNoBodyIsNotWrappedAndSmallWritesCommitNothing() throws IOException {
        send("GET / HTTP/1.0\r\n\r\n");
        assertEquals("false false", response());
    }

    @Test
    void theContainerStillUsesSendfile() throws IOException {
        Files.write(folder.resolve("large.bin"), new byte[LARGE]);
        send("GET /large.bin HTTP/1.0\r\n\r\n");
        assertEquals(LARGE, response().length());
        assertEquals((long) LARGE, sendfile.join());
    }
}

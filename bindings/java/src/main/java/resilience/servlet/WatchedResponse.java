package resilience.servlet;

import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.ServletRegistration;
import jakarta.servlet.http.HttpServletMapping;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.IOException;
import java.io.PrintWriter;
import resilience.ClientWaits;

/** A response whose handler is not charged with the time that its client takes to read it. */
final class WatchedResponse extends HttpServletResponseWrapper {
    private final ClientWaits waits;
    private final Writes writes;
    private WatchedOutput output;
    private WatchedWriter writer;

    private WatchedResponse(HttpServletResponse response, ClientWaits waits) {
        super(response);
        this.waits = waits;
        writes = new Writes(this, waits);
    }

    /** The response itself, if it is already watched or the container serves a file with it. */
    static HttpServletResponse of(HttpServletRequest request, HttpServletResponse response,
            ClientWaits waits) {
        boolean isWatched = response instanceof WatchedResponse
                || response instanceof HttpServletResponseWrapper wrapper
                        && wrapper.isWrapperFor(WatchedResponse.class);
        return isWatched || isForFile(request) ? response : new WatchedResponse(response, waits);
    }

    /** Tomcat's servlet for files uses sendfile only for a response that nobody has wrapped. */
    private static boolean isForFile(HttpServletRequest request) {
        HttpServletMapping mapping = request.getHttpServletMapping();
        String name = mapping == null ? null : mapping.getServletName();
        ServletRegistration servlet =
                name == null ? null : request.getServletContext().getServletRegistration(name);
        String type = servlet == null ? null : servlet.getClassName();
        return type != null && (type.endsWith(".DefaultServlet") || type.endsWith(".WebdavServlet"));
    }

    @Override
    public ServletOutputStream getOutputStream() throws IOException {
        ServletOutputStream own = super.getOutputStream();
        if (output == null || output.own != own) {
            output = new WatchedOutput(own, writes, new Unready(waits));
        }
        return output;
    }

    @Override
    public PrintWriter getWriter() throws IOException {
        PrintWriter own = super.getWriter();
        if (writer == null || writer.own != own) {
            writer = new WatchedWriter(own, writes);
        }
        return writer;
    }

    @Override
    public void flushBuffer() throws IOException {
        writes.flush(super::flushBuffer);
    }
}

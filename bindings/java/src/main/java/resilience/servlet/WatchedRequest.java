package resilience.servlet;

import jakarta.servlet.ServletException;
import jakarta.servlet.ServletInputStream;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.Part;
import java.io.BufferedReader;
import java.io.IOException;
import java.util.Collection;
import java.util.Enumeration;
import java.util.Map;
import resilience.ClientWaits;

/** A request whose handler is not charged with the time that its body takes to arrive. */
final class WatchedRequest extends HttpServletRequestWrapper {
    private final ClientWaits waits;
    private WatchedInput input;
    private WatchedReader reader;

    private WatchedRequest(HttpServletRequest request, ClientWaits waits) {
        super(request);
        this.waits = waits;
    }

    /** The request itself, if it has no body or is already watched. */
    static HttpServletRequest of(HttpServletRequest request, ClientWaits waits) {
        boolean isWatched = request instanceof WatchedRequest
                || request instanceof HttpServletRequestWrapper wrapper
                        && wrapper.isWrapperFor(WatchedRequest.class);
        return isWatched || !hasBody(request) ? request : new WatchedRequest(request, waits);
    }

    private static boolean hasBody(HttpServletRequest request) {
        long length = request.getContentLengthLong();
        // From HTTP/2 on, a body needs no header to announce it.
        return length > 0 || length < 0 && (request.getHeader("Transfer-Encoding") != null
                || !request.getProtocol().startsWith("HTTP/1")
                        && !request.getMethod().equals("GET")
                        && !request.getMethod().equals("HEAD"));
    }

    @Override
    public ServletInputStream getInputStream() throws IOException {
        ServletInputStream own = super.getInputStream();
        if (input == null || input.own != own) {
            input = new WatchedInput(own, waits);
        }
        return input;
    }

    @Override
    public BufferedReader getReader() throws IOException {
        BufferedReader own = super.getReader();
        if (reader == null || reader.own != own) {
            reader = new WatchedReader(own, waits);
        }
        return reader;
    }

    /** Any ask may read the form: after a forward, the first may be met from the query alone. */
    private <T> T parameters(Io<T, RuntimeException> ask) {
        return Io.get(waits, ask);
    }

    @Override
    public String getParameter(String name) {
        return parameters(() -> super.getParameter(name));
    }

    @Override
    public String[] getParameterValues(String name) {
        return parameters(() -> super.getParameterValues(name));
    }

    @Override
    public Enumeration<String> getParameterNames() {
        return parameters(super::getParameterNames);
    }

    @Override
    public Map<String, String[]> getParameterMap() {
        return parameters(super::getParameterMap);
    }

    @Override
    public Collection<Part> getParts() throws IOException, ServletException {
        waits.begin();
        try {
            return super.getParts();
        } finally {
            waits.end();
        }
    }

    @Override
    public Part getPart(String name) throws IOException, ServletException {
        waits.begin();
        try {
            return super.getPart(name);
        } finally {
            waits.end();
        }
    }
}

package resilience.servlet;

import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import resilience.Http;

/** Writes the filter's own responses. */
final class Answers {
    private static final Pattern ABOUT_THE_BODY = Pattern.compile(
            "Content-(?!Security).*|ETag|Last-Modified|Expires|Cache-Control|Location",
            Pattern.CASE_INSENSITIVE);

    private Answers() {}

    /** Drops what a handler had begun, and keeps other filters' headers, such as those of CORS. */
    static void clear(HttpServletResponse response) {
        Map<String, List<String>> kept = new LinkedHashMap<>();
        for (String name : response.getHeaderNames()) {
            if (!ABOUT_THE_BODY.matcher(name).matches()) {
                kept.put(name, List.copyOf(response.getHeaders(name)));
            }
        }
        response.reset();
        kept.forEach((name, lines) -> {
            // Some containers put their own headers back.
            if (!response.containsHeader(name)) {
                lines.forEach(line -> response.addHeader(name, line));
            }
        });
    }

    static void send(HttpServletResponse response, Http.Problem problem) throws IOException {
        byte[] body = problem.bytes();
        response.setStatus(problem.status());
        problem.headers().forEach(response::setHeader);
        response.setContentLength(body.length);
        response.getOutputStream().write(body);
    }
}

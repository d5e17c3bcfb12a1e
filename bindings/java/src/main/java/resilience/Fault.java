package resilience;

import java.io.IOException;
import java.util.Map;

/** Whose doing it is that an error came out of a request's handler, for adapters of servers. */
public enum Fault {
    /** The service failed. */
    SERVICE(500),
    /** A guard inside the handler refused a call. */
    INNER_REFUSAL(429),
    /** A guard inside the handler had no time left to begin a call. */
    INNER_DEADLINE(429),
    /** The request was malformed or denied. */
    BAD_REQUEST(400),
    /** The request ran out of time only because its client was slow. */
    SLOW_CLIENT(408),
    /** The client went away. */
    CLIENT_LEFT(499);

    /** No standard has such types, so each server and framework has its own. */
    private static final Map<String, Fault> BY_TYPE = Map.ofEntries(
            // A client's errors can be caused by the same types as a server's.
            Map.entry("org.springframework.web.client.RestClientException", SERVICE),
            Map.entry("org.springframework.web.reactive.function.client.WebClientException",
                    SERVICE),
            Map.entry("org.apache.catalina.connector.ClientAbortException", CLIENT_LEFT),
            Map.entry("reactor.netty.channel.AbortedException", CLIENT_LEFT),
            Map.entry("org.eclipse.jetty.io.EofException", CLIENT_LEFT),
            Map.entry(
                    "org.springframework.web.context.request.async.AsyncRequestNotUsableException",
                    CLIENT_LEFT),
            Map.entry("org.apache.coyote.BadRequestException", BAD_REQUEST),
            Map.entry("org.apache.tomcat.util.http.InvalidParameterException", BAD_REQUEST),
            Map.entry("org.apache.tomcat.util.http.fileupload.FileUploadException", BAD_REQUEST),
            Map.entry("org.eclipse.jetty.http.BadMessageException", BAD_REQUEST),
            Map.entry("io.undertow.server.RequestTooBigException", BAD_REQUEST),
            Map.entry("io.undertow.util.ParameterLimitException", BAD_REQUEST),
            Map.entry("java.io.UnsupportedEncodingException", BAD_REQUEST),
            Map.entry("org.springframework.web.multipart.MultipartException", BAD_REQUEST),
            Map.entry("jakarta.validation.ConstraintViolationException", BAD_REQUEST),
            Map.entry("org.springframework.validation.method.MethodValidationException",
                    BAD_REQUEST),
            Map.entry("org.springframework.security.access.AccessDeniedException", BAD_REQUEST),
            Map.entry("org.springframework.security.authentication.AuthenticationServiceException",
                    SERVICE),
            Map.entry("org.springframework.security.core.AuthenticationException", BAD_REQUEST));

    /** A status that counts as this does. */
    private final int status;

    Fault(int status) {
        this.status = status;
    }

    /** Ends the request's call accordingly. It never throws. */
    public void end(Permit permit) {
        if (this == CLIENT_LEFT) {
            permit.giveUp(Native.END_CLIENT_LEFT);
        } else if (this == INNER_REFUSAL) {
            permit.endRefusedInside();
        } else {
            Http.end(permit, status);
        }
    }

    /** Judges an error. {@code hasBegun} says whether part of the response has been sent. */
    public static Fault of(Throwable error, boolean hasBegun) {
        if (RejectedException.in(error).isPresent()) {
            return INNER_REFUSAL;
        }
        if (TimedOutException.isUnstartedIn(error)) {
            return INNER_DEADLINE;
        }
        Throwable cause = error;
        for (int depth = 0; cause != null && depth < Wrappers.MAX_DEPTH; depth++) {
            for (Class<?> type = cause.getClass(); type != null; type = type.getSuperclass()) {
                Fault known = BY_TYPE.get(type.getName());
                if (known != null) {
                    return known;
                }
            }
            cause = cause.getCause();
        }
        return hasBegun && error instanceof IOException ? CLIENT_LEFT : SERVICE;
    }
}

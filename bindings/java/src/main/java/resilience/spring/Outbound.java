package resilience.spring;

import java.io.IOException;
import java.net.URI;
import java.util.List;
import java.util.function.Function;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpMethod;
import resilience.BadResultException;
import resilience.Guard;
import resilience.Http;
import resilience.Protection;
import resilience.TimedOutException;

/** What the guards of Spring's HTTP clients share. */
final class Outbound {
    private static final List<String> ENCODING = List.of(
            "org.springframework.core.codec.EncodingException",
            "org.springframework.web.reactive.function.UnsupportedMediaTypeException");

    private Outbound() {}

    /** Null for an address with no host, which the client will refuse in its own words. */
    static String hostOf(URI address) {
        return address.getRawAuthority() == null
                ? null
                : Http.host(address.getScheme(), address.getRawAuthority());
    }

    static Http.Reply reply(int status, HttpHeaders headers) {
        return new Http.Reply(status, headers.getFirst(HttpHeaders.RETRY_AFTER),
                headers.getFirst(HttpHeaders.DATE));
    }

    static <T> Protection<T> protect(Guard guard, HttpMethod method,
            Function<Object, Http.Reply> read) {
        Protection<T> protection = guard.<T>protect().readHttp(read).ignoreIf(Outbound::isUnsent);
        return protection.retryIf(error -> Http.isIdempotent(method.name())
                && (error instanceof BadResultException bad
                        ? Http.isRetryable(read.apply(bad.result()).status())
                        : error instanceof TimedOutException || error instanceof IOException
                                || error.getCause() instanceof IOException));
    }

    /** Whether the client would not send the request, for a bad header or a body of no use. */
    private static boolean isUnsent(Exception error) {
        return error instanceof IllegalArgumentException || Types.isAny(error.getClass(), ENCODING)
                || error.getCause() != null && Types.isAny(error.getCause().getClass(), ENCODING);
    }
}

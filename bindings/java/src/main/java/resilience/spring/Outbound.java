package resilience.spring;

import java.io.IOException;
import java.net.URI;
import java.util.List;
import java.util.function.Function;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpMethod;
import resilience.BadResultException;
import resilience.Call;
import resilience.Guard;
import resilience.Http;
import resilience.Protection;
import resilience.TimedOutException;

/** What the guards of Spring's HTTP clients share. */
final class Outbound {
    /** How Reactor Netty and Apache's client say that their own pool has no connection free. */
    private static final List<String> POOL_IS_FULL = List.of(
            "reactor.netty.internal.shaded.reactor.pool.PoolAcquireTimeoutException",
            "reactor.netty.internal.shaded.reactor.pool.PoolAcquirePendingLimitException",
            "org.apache.hc.core5.http.ConnectionRequestTimeoutException");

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

    static <T> Protection<T> protect(Guard guard, Call call, HttpMethod method,
            Function<Object, Http.Reply> read) {
        Protection<T> protection = guard.<T>protect().with(call).readHttp(read)
                .ignoreIf(Outbound::isPoolFull).ignore(Dropped.class);
        return protection.retryIf(error -> Http.isIdempotent(method.name())
                && (error instanceof BadResultException bad
                        ? Http.isRetryable(read.apply(bad.result()).status())
                        : error instanceof TimedOutException || error instanceof IOException
                                || error.getCause() instanceof IOException));
    }

    private static boolean isPoolFull(Exception error) {
        return Types.isAny(error.getClass(), POOL_IS_FULL)
                || error.getCause() != null
                        && Types.isAny(error.getCause().getClass(), POOL_IS_FULL);
    }
}

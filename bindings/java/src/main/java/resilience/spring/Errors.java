package resilience.spring;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.http.HttpHeaders;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import org.springframework.web.ErrorResponse;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.client.RestClientResponseException;
import org.springframework.web.reactive.function.client.WebClientResponseException;
import resilience.Http;

/** What the errors of Spring and its clients say of a dependency. */
final class Errors {
    private static final List<String> BY_TYPE = List.of(
            "org.springframework.security.access.AccessDeniedException",
            "org.springframework.security.core.AuthenticationException",
            "org.springframework.validation.method.MethodValidationException",
            "jakarta.validation.ConstraintViolationException");
    private static final String AUTHENTICATION_OUTAGE =
            "org.springframework.security.authentication.AuthenticationServiceException";
    private static final String WEB_CLIENT_ERROR =
            "org.springframework.web.reactive.function.client.WebClientResponseException";
    private static final int FIRST_ERROR_STATUS = 400;
    private static final boolean HAS_WEB = ClassUtils.isPresent(
            "org.springframework.web.ErrorResponse", Errors.class.getClassLoader());

    private Errors() {}

    /** Whether it is a denial or an invalid argument, which is the caller's own doing. */
    static boolean isCallers(Exception error) {
        return Types.isAny(error.getClass(), BY_TYPE)
                && !Types.isA(error.getClass(), AUTHENTICATION_OUTAGE);
    }

    /** The HTTP response that an error stands for, or null. */
    static Http.Reply replyOf(Object source) {
        if (!(source instanceof Exception)) {
            return null;
        }
        Http.Reply reply = Types.isA(source.getClass(), "feign.FeignException")
                ? feignReplyOf(source)
                : HAS_WEB ? Web.replyOf(source) : null;
        // A client also raises errors about responses that came well, and could not be read.
        return reply != null && reply.status() >= FIRST_ERROR_STATUS ? reply : null;
    }

    private static Http.Reply feignReplyOf(Object error) {
        Map<?, ?> headers = (Map<?, ?>) get(error, "responseHeaders");
        return new Http.Reply((int) get(error, "status"), first(headers, "Retry-After"),
                first(headers, "Date"));
    }

    private static Object get(Object error, String getter) {
        return ReflectionUtils.invokeMethod(ClassUtils.getMethod(error.getClass(), getter), error);
    }

    private static String first(Map<?, ?> headers, String name) {
        return headers.get(name) instanceof Collection<?> lines && !lines.isEmpty()
                ? lines.iterator().next().toString()
                : null;
    }

    /** Apart, so that it is loaded only where spring-web is. */
    private static final class Web {
        static Http.Reply replyOf(Object error) {
            if (Types.isA(error.getClass(), WEB_CLIENT_ERROR)) {
                WebClientResponseException response = (WebClientResponseException) error;
                return Outbound.reply(response.getStatusCode().value(), response.getHeaders());
            }
            if (error instanceof RestClientResponseException response) {
                HttpHeaders headers = response.getResponseHeaders();
                return Outbound.reply(response.getStatusCode().value(),
                        headers == null ? HttpHeaders.EMPTY : headers);
            }
            if (error instanceof ErrorResponse response) {
                return Outbound.reply(response.getStatusCode().value(), response.getHeaders());
            }
            ResponseStatus mark = AnnotatedElementUtils.findMergedAnnotation(
                    error.getClass(), ResponseStatus.class);
            return mark == null ? null : new Http.Reply(mark.code().value(), null, null);
        }
    }
}

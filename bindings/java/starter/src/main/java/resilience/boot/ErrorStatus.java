package resilience.boot;

import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.http.HttpStatus;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.converter.HttpMessageNotReadableException;
import org.springframework.validation.BindException;
import org.springframework.web.ErrorResponse;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.method.annotation.MethodArgumentTypeMismatchException;
import resilience.Http;

/** The status that Spring gives a handler's error, where the application does not answer it. */
final class ErrorStatus {
    private ErrorStatus() {}

    /** Null if the error stands for none. */
    static HttpStatusCode of(Throwable error) {
        if (error instanceof ErrorResponse answer) {
            return answer.getStatusCode();
        }
        if (error instanceof MethodArgumentTypeMismatchException
                || error instanceof HttpMessageNotReadableException
                || error instanceof BindException) {
            return HttpStatus.BAD_REQUEST;
        }
        ResponseStatus mark =
                AnnotatedElementUtils.findMergedAnnotation(error.getClass(), ResponseStatus.class);
        return mark == null ? null : mark.code();
    }

    /**
     * Null unless it is a status that is no failure, such as 400. A handler of every exception
     * answers those with 500, and one client could then open the breaker for all.
     */
    static HttpStatusCode ofMistake(Throwable error) {
        HttpStatusCode status = of(error);
        return status != null && !Http.isFailure(status.value()) ? status : null;
    }
}

package resilience

// #include <resilience.h>
import "C"

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
)

// MetricsHandler serves [Engine.Prometheus].
func (e *Engine) MetricsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, err := e.Prometheus()
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		io.WriteString(w, text)
	})
}

// Refuse answers a request that was not served, as application/problem+json. A [RejectedError] gives
// its status, Retry-After, reason and message. Any other error gives 503, and is not shown.
func Refuse(w http.ResponseWriter, _ *http.Request, err error) {
	problem := struct {
		Status int    `json:"status"`
		Title  string `json:"title"`
		Reason string `json:"reason,omitempty"`
		Detail string `json:"detail,omitempty"`
	}{Status: http.StatusServiceUnavailable}
	var rejected *RejectedError
	if errors.As(err, &rejected) {
		problem.Status = rejected.StatusCode()
		problem.Reason, problem.Detail = rejected.reason, rejected.message
		if seconds := C.rsl_http_retry_after_seconds(rejected.retryAfterNs); seconds != 0 {
			w.Header().Set("Retry-After", strconv.FormatUint(uint64(seconds), 10))
		}
	}
	problem.Title = http.StatusText(problem.Status)
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(problem.Status)
	json.NewEncoder(w).Encode(problem)
}

func outcomeOfStatus(code int) outcome {
	if C.rsl_http_is_failure(C.int32_t(code)) != 0 {
		return failure
	}
	return success
}

func isRetryable(code int) bool { return C.rsl_http_is_retryable(C.int32_t(code)) != 0 }

func isIdempotent(method string) bool {
	var memory arena
	defer memory.free()
	return C.rsl_http_is_idempotent(memory.text(method)) != 0
}

// retryAfterOf reads a Retry-After header, which holds seconds or a date. It gives zero for neither.
func retryAfterOf(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	// A number that is out of range comes back as the largest, which is what it means.
	if seconds, err := strconv.ParseUint(text, 10, 32); !errors.Is(err, strconv.ErrSyntax) {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(text); err == nil {
		return time.Until(date)
	}
	return 0
}

package resilience

/*
#cgo noescape rsl_http_host
#cgo nocallback rsl_http_host
#cgo noescape rsl_http_refusal
#cgo nocallback rsl_http_refusal
#cgo noescape rsl_http_timed_out
#cgo nocallback rsl_http_timed_out
#include <resilience.h>
*/
import "C"

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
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
// its status, Retry-After, reason and message. A timeout gives 504. Any other error gives 503, and is
// not shown. A handler may call it with the error of a guard of its own.
func Refuse(w http.ResponseWriter, r *http.Request, err error) {
	var response C.rsl_http_response
	var rejected *RejectedError
	switch {
	case errors.As(err, &rejected):
		C.rsl_http_refusal(rejected.status, rejected.retryAfterNs,
			bytesOf(rejected.message), C.size_t(len(rejected.message)), &response)
		if r != nil {
			chainOf(r.Context()).noteRefusal(true)
		}
	case errors.Is(err, context.DeadlineExceeded):
		C.rsl_http_timed_out(&response)
	default:
		fault := status(C.RSL_ERROR_INTERNAL)
		errors.As(err, &fault)
		C.rsl_http_refusal(C.rsl_status(min(fault, C.RSL_ERROR_NULL)), C.RSL_NEVER, nil, 0, &response)
	}
	header := w.Header()
	if response.retry_after_seconds != 0 {
		header.Set("Retry-After", strconv.FormatUint(uint64(response.retry_after_seconds), 10))
	}
	// A handler may have set it for the body that it never sent.
	header.Del("Content-Length")
	header.Set("Content-Type", "application/problem+json")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(int(response.status))
	io.WriteString(w, stringOf(&response.body[0], response.body_length))
}

// outcomeOfOK spares most requests a call into the library.
var outcomeOfOK = C.rsl_http_outcome(http.StatusOK)

// outcomeOfStatus takes zero for a handler that has sent nothing, which the server answers with 200.
func outcomeOfStatus(code int) outcome {
	if code == http.StatusOK || code == 0 {
		return outcomeOfOK
	}
	return C.rsl_http_outcome(C.int32_t(code))
}

// reportOf is what a response tells of its server.
func reportOf(response *http.Response) report {
	code := C.int32_t(response.StatusCode)
	told := report{facts: endingOf[outcomeOfStatus(response.StatusCode)]}
	if told.facts == returned || C.rsl_http_is_retryable(code) == 0 {
		return told
	}
	told.facts |= safeToRetry | flag(C.rsl_http_is_overload(code) != 0, pushedBack)
	value, date := response.Header.Get("Retry-After"), response.Header.Get("Date")
	told.retryAfter = time.Duration(C.rsl_http_retry_after_ns(bytesOf(value), C.size_t(len(value)),
		bytesOf(date), C.size_t(len(date))))
	return told
}

func isIdempotent(method string) bool {
	var memory arena
	defer memory.free()
	return C.rsl_http_is_idempotent(memory.text(method)) != 0
}

// hostOf names a URL's server, the same for every spelling.
func hostOf(address *url.URL) string {
	var name [C.RSL_NAME_SIZE]byte
	length := C.rsl_http_host(bytesOf(address.Scheme), C.size_t(len(address.Scheme)),
		bytesOf(address.Host), C.size_t(len(address.Host)), bufferOf(name[:]))
	// After an error it is too long or not UTF-8, and asking for its guard gives an error that says so.
	if length < 0 || string(name[:length]) == address.Host {
		return address.Host
	}
	return string(name[:length])
}

package resilience

import (
	"bufio"
	"context"
	"io"
	"io/fs"
	"math"
	"net"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
)

// A recorder notes the status of a response. Streaming, WebSockets and sendfile work through it.
type recorder struct {
	http.ResponseWriter
	ctx    context.Context
	status int
	watch  stopwatch
	body   watchedBody
	// written counts the bytes of the response.
	written    int
	isHijacked atomic.Bool
	// isBehindTimeout holds if an http.TimeoutHandler has answered with 503.
	isBehindTimeout bool
}

// buffered is how much of a response the server takes without waiting for its client.
const buffered = 2048

// pauseFor excuses the time of a write, unless that is too small to wait for the client.
func (r *recorder) pauseFor(bytes int) (isPaused bool) {
	if r.written += bytes; r.written <= buffered && r.watch.attempt.stopTimer == nil {
		return false
	}
	r.watch.pause()
	return true
}

var maxBytesType = reflect.TypeOf(http.MaxBytesReader(nil, nil, 0))

func (r *recorder) watchBody(body io.ReadCloser) io.ReadCloser {
	r.body.ReadCloser, r.body.watch = body, &r.watch
	// ParseForm lifts its own bound only for a body of this type.
	if reflect.TypeOf(body) == maxBytesType {
		return http.MaxBytesReader(nil, &r.body, math.MaxInt64)
	}
	return &r.body
}

// timeoutUntilHijacked gives a context whose timeout covers a handshake, and not the connection after it.
func (r *recorder) timeoutUntilHijacked(a *attempt) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(a.caller)
	stop := context.AfterFunc(a.ctx, func() {
		if !r.isHijacked.Load() {
			cancel(context.Cause(a.ctx))
		}
	})
	return ctx, func() { stop(); cancel(nil) }
}

// writer gives a ResponseWriter that can hijack or push only if the server's own can.
func (r *recorder) writer() http.ResponseWriter {
	if _, canHijack := unwrapTo[http.Hijacker](r.ResponseWriter); canHijack {
		return hijackingRecorder{r}
	}
	if _, canPush := r.ResponseWriter.(http.Pusher); canPush {
		return pushingRecorder{r}
	}
	return r
}

func unwrapTo[T any](w http.ResponseWriter) (T, bool) {
	for {
		found, isFound := w.(T)
		wrapper, isWrapper := w.(interface{ Unwrap() http.ResponseWriter })
		if isFound || !isWrapper {
			return found, isFound
		}
		w = wrapper.Unwrap()
	}
}

func (r *recorder) note(status int) {
	if r.status == 0 {
		r.status = status
		if status >= http.StatusInternalServerError {
			r.watch.hasFailedInTime.Store(!r.watch.isOverdue())
		}
	}
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *recorder) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		r.note(status)
	}
	if status == http.StatusServiceUnavailable {
		r.isBehindTimeout = isCalledByTimeoutHandler()
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Write(bytes []byte) (int, error) {
	r.note(http.StatusOK)
	if r.pauseFor(len(bytes)) {
		defer r.watch.resume()
	}
	return r.ResponseWriter.Write(bytes)
}

func (r *recorder) WriteString(text string) (int, error) {
	r.note(http.StatusOK)
	if r.pauseFor(len(text)) {
		defer r.watch.resume()
	}
	return io.WriteString(r.ResponseWriter, text)
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (r *recorder) ReadFrom(source io.Reader) (int64, error) {
	if !isFile(source) {
		// The time that the source takes is the handler's, so only the writes are excused.
		buffer := copyBuffers.Get().(*[32 << 10]byte)
		defer copyBuffers.Put(buffer)
		return io.CopyBuffer(struct{ io.Writer }{r}, source, buffer[:])
	}
	r.watch.pause()
	defer r.watch.resume()
	written, err := io.Copy(r.ResponseWriter, source)
	if written > 0 {
		r.note(http.StatusOK)
	}
	return written, err
}

// isFile reports whether the source is for sendfile. A pipe or a socket is not, since it can hang.
func isFile(source io.Reader) bool {
	if limited, isLimited := source.(*io.LimitedReader); isLimited {
		source = limited.R
	}
	file, hasDescriptor := source.(interface {
		Fd() uintptr
		Stat() (fs.FileInfo, error)
	})
	if !hasDescriptor {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func (r *recorder) Flush() { _ = r.FlushError() }

func (r *recorder) FlushError() error {
	r.note(http.StatusOK)
	r.watch.pause()
	defer r.watch.resume()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

// CloseNotify is deprecated in net/http, but gin's Stream panics without it.
func (r *recorder) CloseNotify() <-chan bool {
	if notifier, canNotify := unwrapTo[interface{ CloseNotify() <-chan bool }](r.ResponseWriter); canNotify {
		return notifier.CloseNotify()
	}
	closed := make(chan bool, 1)
	context.AfterFunc(r.ctx, func() { closed <- true })
	return closed
}

type hijackingRecorder struct{ *recorder }

func (r hijackingRecorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	connection, buffer, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.note(http.StatusSwitchingProtocols)
		r.isHijacked.Store(true)
		// How long the connection lasts is up to its client, and no use of the body may end this pause.
		r.body.isOver.Store(true)
		r.watch.pause()
	}
	return connection, buffer, err
}

type pushingRecorder struct{ *recorder }

func (r pushingRecorder) Push(target string, options *http.PushOptions) error {
	return r.ResponseWriter.(http.Pusher).Push(target, options)
}

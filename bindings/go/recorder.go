package resilience

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
)

// A recorder notes the status of a response. Streaming, WebSockets and sendfile work through it.
type recorder struct {
	http.ResponseWriter
	ctx    context.Context
	status int
	// watch is nil unless the request has a timeout.
	watch *stopwatch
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

func (r *recorder) note(status int) { r.status = cmp.Or(r.status, status) }

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *recorder) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		r.note(status)
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Write(bytes []byte) (int, error) {
	r.note(http.StatusOK)
	r.watch.pause()
	defer r.watch.resume()
	return r.ResponseWriter.Write(bytes)
}

func (r *recorder) WriteString(text string) (int, error) {
	r.note(http.StatusOK)
	r.watch.pause()
	defer r.watch.resume()
	return io.WriteString(r.ResponseWriter, text)
}

func (r *recorder) ReadFrom(source io.Reader) (int64, error) {
	if r.watch != nil && !isFile(source) {
		// The time that the source takes is the handler's, so only the writes are excused.
		return io.Copy(struct{ io.Writer }{r}, source)
	}
	r.watch.pause()
	defer r.watch.resume()
	written, err := io.Copy(r.ResponseWriter, source)
	if written > 0 {
		r.note(http.StatusOK)
	}
	return written, err
}

// isFile reports whether the server could use sendfile.
func isFile(source io.Reader) bool {
	if limited, isLimited := source.(*io.LimitedReader); isLimited {
		source = limited.R
	}
	_, hasDescriptor := source.(interface{ Fd() uintptr })
	return hasDescriptor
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
	}
	return connection, buffer, err
}

type pushingRecorder struct{ *recorder }

func (r pushingRecorder) Push(target string, options *http.PushOptions) error {
	return r.ResponseWriter.(http.Pusher).Push(target, options)
}

// A requestBody excuses the time that its client takes to send it.
type requestBody struct {
	io.ReadCloser
	watch *stopwatch
}

func (b requestBody) Read(buffer []byte) (int, error) {
	b.watch.pause()
	defer b.watch.resume()
	return b.ReadCloser.Read(buffer)
}

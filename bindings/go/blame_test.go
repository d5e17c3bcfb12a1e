package resilience_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"libresilience.invalid/resilience"
)

const slowCalls = `breaker = [{resource = "r", slow_ratio = 0.5, slow_after = "1s", min_calls = 1}]`

func readAll(w http.ResponseWriter, request *http.Request) {
	if _, err := io.ReadAll(request.Body); err != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func TestAnUploadThatCannotBeReadIsNoFailureOfItsHandler(t *testing.T) {
	r := newRig(t, "[]")
	r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})(http.HandlerFunc(readAll)).
		ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", "/", iotest.ErrReader(errDown)))
	equal(t, r.counts(), counts{cancelled: 1})
}

func TestASlowClientOpensNoSlowCallBreaker(t *testing.T) {
	for _, handler := range []http.HandlerFunc{
		readAll,
		func(w http.ResponseWriter, _ *http.Request) { w.Write(make([]byte, 1<<16)) },
	} {
		r := newRig(t, slowCalls)
		client := slowClient{httptest.NewRecorder(), r.clock}
		r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})(handler).
			ServeHTTP(client, httptest.NewRequest("POST", "/", client))
		equal(t, r.counts(), counts{succeeded: 1})
		equal(t, r.Allow(), true)
	}
}

func TestAnOuterBoundOnAFormStillReplacesTheDefault(t *testing.T) {
	guarded := newRig(t, "[]").engine.Middleware(nil)(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		is(t, request.ParseForm(), nil)
	}))
	request := httptest.NewRequest("POST", "/", strings.NewReader("a="+strings.Repeat("b", 10<<20)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	http.MaxBytesHandler(guarded, 11<<20).ServeHTTP(httptest.NewRecorder(), request)
}

func TestATimeoutCoversAHandshakeAndNotTheConnectionAfterIt(t *testing.T) {
	r := newRig(t, timed+"\n"+slowCalls)
	server := r.serve(t, func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/stuck" {
			r.clock.Advance(time.Hour)
			<-request.Context().Done()
			return
		}
		connection, _, _ := w.(http.Hijacker).Hijack()
		defer connection.Close()
		r.clock.Advance(time.Hour)
		select {
		case <-request.Context().Done():
		case <-time.After(50 * time.Millisecond):
			io.WriteString(connection, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		}
	})
	upgrade := func(path string) int {
		request := must(http.NewRequest("GET", server.URL+path, nil))
		request.Header.Set("Upgrade", "websocket")
		response := must(server.Client().Do(request))
		response.Body.Close()
		return response.StatusCode
	}
	equal(t, upgrade("/"), 101)
	r.settlesAt(t, counts{succeeded: 1})
	equal(t, upgrade("/stuck"), 504)
	r.settlesAt(t, counts{succeeded: 1, timedOut: 1})
}

func TestARequestThatCannotBeSentIsNoFailureOfItsServer(t *testing.T) {
	url := serve(t, http.HandlerFunc(readAll)).URL
	for name, spoil := range map[string]func(*http.Request){
		"body":   func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(errDown)) },
		"length": func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(strings.NewReader("a")), 2 },
		"header": func(r *http.Request) { r.Header.Set("Name", "a\nb") },
		"scheme": func(r *http.Request) { r.URL.Scheme = "ftp" },
		"query":  func(r *http.Request) { r.URL.RawQuery = "\n" },
	} {
		t.Run(name, func(t *testing.T) {
			r, request := newRig(t, retrying), must(http.NewRequest("PUT", url, nil))
			spoil(request)
			_, err := r.client(t).Do(request)
			equal(t, err != nil, true)
			equal(t, r.counts(), counts{cancelled: 1})
		})
	}
}

func TestOurOwnSlowUploadDoesNotCountAgainstTheServer(t *testing.T) {
	r := newRig(t, slowCalls)
	url := serve(t, http.HandlerFunc(readAll)).URL
	request := must(http.NewRequestWithContext(context.Background(), "POST", url, slowClient{clock: r.clock}))
	bodyOf(must(r.client(t).Do(request)))
	equal(t, r.counts(), counts{succeeded: 1})
	equal(t, r.Allow(), true)
}

// A slowFile takes an hour to be found empty.
type slowFile struct {
	descriptor
	clock *resilience.ManualClock
}

type descriptor interface {
	io.Closer
	Fd() uintptr
	Stat() (os.FileInfo, error)
}

func (s slowFile) Read([]byte) (int, error) { s.clock.Advance(time.Hour); return 0, io.EOF }

func (r rig) slowPipe(t *testing.T) slowFile {
	reader, writer, err := os.Pipe()
	is(t, err, nil)
	t.Cleanup(func() { reader.Close(); writer.Close() })
	return slowFile{reader, r.clock}
}

func TestAHandlerIsExcusedForSendingAFileButNotForWaitingOnAPipe(t *testing.T) {
	file := must(os.Open(writeFile(t, "empty", "")))
	defer file.Close()
	r := newRig(t, slowCalls)
	r.post(nil, func(w http.ResponseWriter, _ *http.Request) { io.Copy(w, slowFile{file, r.clock}) })
	equal(t, must(r.Stats()).Breaker, resilience.StateClosed)

	r = newRig(t, timed)
	r.post(nil, func(w http.ResponseWriter, _ *http.Request) { io.Copy(w, r.slowPipe(t)) })
	equal(t, r.counts(), counts{timedOut: 1})
}

func TestAnUploadFromASlowPipeDoesNotCountAgainstTheServer(t *testing.T) {
	r := newRig(t, timed+slowCalls)
	response, err := r.client(t).Post(serve(t, http.HandlerFunc(readAll)).URL, "", r.slowPipe(t))
	is(t, err, nil)
	bodyOf(response)
	equal(t, r.counts(), counts{succeeded: 1})
	equal(t, r.Allow(), true)
}

// A slowDrain is a body that takes an hour to close, as a server's does while it reads what is left.
type slowDrain struct{ slowClient }

func (s slowDrain) Close() error { s.clock.Advance(time.Hour); return nil }

func TestClosingASlowUploadIsNotTheHandlersTime(t *testing.T) {
	for serving, want := range map[time.Duration]bool{0: true, time.Minute: false} {
		r := newRig(t, slowCalls)
		r.post(slowDrain{slowClient{clock: r.clock}}, func(_ http.ResponseWriter, request *http.Request) {
			request.Body.Close()
			r.clock.Advance(serving)
		})
		equal(t, r.Allow(), want)
	}
}

type hijackable struct{ http.ResponseWriter }

func (hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) { return nil, nil, nil }

func TestAHijackedConnectionStaysExcusedAfterItsBodyIsClosed(t *testing.T) {
	r := newRig(t, slowCalls)
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.(http.Hijacker).Hijack()
		request.Body.Close()
		r.clock.Advance(time.Hour)
	})
	r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})(handler).
		ServeHTTP(hijackable{httptest.NewRecorder()}, httptest.NewRequest("POST", "/", strings.NewReader("a")))
	equal(t, r.Allow(), true)
}

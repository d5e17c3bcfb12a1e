package resilience

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"weak"
)

// A Transport is an http.RoundTripper that guards outgoing requests.
//
// A request holds its permit, and is under the timeout of the rules, until its response's body has
// been read, closed or garbage collected. An error or a 5xx status, other than 501 and 505, counts as a
// failure. Time that is spent waiting for a connection of our own, for an upload's source before the
// response's header, or between reads does not count against the server, and the timeout stands still
// meanwhile.
//
// With a retry rule, a request that is safe to repeat is sent again after an error or a 408, 429, 502,
// 503 or 504, and no sooner than Retry-After asks. Only Engine must be set.
type Transport struct {
	Engine *Engine
	// Base sends the requests. By default it is http.DefaultTransport.
	Base http.RoundTripper
	// Resource names a request's resource. By default it is the URL's host in lower case, with its port
	// unless that is the scheme's own.
	Resource func(*http.Request) string
	// Call gives a request its keys, origin, cost and priority.
	Call func(*http.Request) Call
	// IsSafeToRepeat takes the place of the default, which is that the method is idempotent. A
	// request with a body also needs a GetBody, as http.NewRequest gives those held in memory.
	IsSafeToRepeat func(*http.Request) bool
}

// RoundTrip sends a request. After the last attempt it gives that attempt's response or error.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	guard, err := t.guardOf(request)
	if err != nil {
		closeBody(request.Body)
		return nil, err
	}
	var call *Call
	if t.Call != nil {
		given := t.Call(request)
		call = &given
	}
	ctx := request.Context()
	return repeat(ctx, guard, nil, func(number uint32) (_ *http.Response, _ decision, err error) {
		body := request.Body
		if number > 1 && hasBody(request) {
			if body, err = request.GetBody(); err != nil {
				return nil, 0, err
			}
		}
		x := &exchange{attempt: attempt{number: number}}
		if err := guard.admit(ctx, call, &x.attempt); err != nil {
			closeBody(body)
			return nil, 0, err
		}
		return t.send(x, request, body)
	})
}

type serverKey struct{ scheme, host string }

func (t *Transport) guardOf(request *http.Request) (*Guard, error) {
	if t.Resource != nil {
		return t.Engine.Guard(t.Resource(request))
	}
	address := request.URL
	known, _ := t.Engine.servers.get(serverKey{address.Scheme, address.Host})
	if guard := known.Value(); guard != nil {
		return guard, nil
	}
	guard, err := t.Engine.Guard(hostOf(address))
	if err == nil {
		// The parts of a URL would keep all of its text.
		t.Engine.servers.put(serverKey{strings.Clone(address.Scheme), strings.Clone(address.Host)}, weak.Make(guard))
	}
	return guard, err
}

// CloseIdleConnections passes http.Client's call of that name on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

func hasBody(request *http.Request) bool { return request.Body != nil && request.Body != http.NoBody }

func closeBody(body io.Closer) {
	if body != nil {
		body.Close()
	}
}

func (t *Transport) mayRepeat(request *http.Request) bool {
	if hasBody(request) && request.GetBody == nil {
		return false
	}
	if t.IsSafeToRepeat != nil {
		return t.IsSafeToRepeat(request)
	}
	return isIdempotent(cmp.Or(request.Method, http.MethodGet))
}

// An exchange is one attempt and its response, in one allocation.
type exchange struct {
	attempt attempt
	watch   stopwatch
	body    guardedBody
	// hasConnection is kept only under MaxConnsPerHost.
	hasConnection atomic.Bool
}

// send makes one attempt, and ends it or leaves that to the response's body.
func (t *Transport) send(
	x *exchange, request *http.Request, body io.ReadCloser,
) (response *http.Response, next decision, err error) {
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	a, watch := &x.attempt, &x.watch
	watch.start(a, false)
	ctx := a.ctx
	pooling, isPlain := base.(*http.Transport)
	isTraced := isPlain && pooling.MaxConnsPerHost > 0
	if isTraced {
		ctx = httptrace.WithClientTrace(ctx, x.pauseWhileQueued())
	}
	var upload *watchedBody
	// A body that can be had again is in memory, and a file is left to sendfile.
	if hasBody(request) && request.GetBody == nil && !isFile(body) {
		upload = &watchedBody{ReadCloser: body, watch: watch}
		body = upload
	}
	sent := request
	if a.stopTimer != nil || isTraced || a.number > 1 || upload != nil || t.Call != nil {
		sent = request.WithContext(ctx)
		sent.Body = body
	}

	// This stands if Base panics.
	told, isStreaming := report{facts: raised}, false
	defer func() {
		if !isStreaming {
			told.facts = watch.stop(told.facts)
			next = a.end(told)
		}
	}()
	response, err = base.RoundTrip(sent)
	if upload != nil {
		// From now on the source may be waiting for the server's answer, and would excuse a hang.
		upload.isOver.Store(true)
	}
	if err != nil {
		told.facts, err = a.explain(err)
		if isTraced && told.facts == pastTimeout && !x.hasConnection.Load() {
			// A dial outlives its request, and only this ends it. Those queued behind it have no timeout running.
			pooling.CloseIdleConnections()
		}
		if told.facts == raised && (upload != nil && upload.hasFailed.Load() || isMalformed(err)) {
			told.facts = ignored
		} else {
			told.facts |= flag(t.mayRepeat(request), safeToRetry)
		}
		return nil, next, err
	}
	// http.Client forgives a nil body in a RoundTripper, and mocks rely on that.
	if response.Body == nil {
		response.Body = http.NoBody
	}
	// After 101 the body is the connection, which the caller must be able to write to.
	if response.StatusCode == http.StatusSwitchingProtocols {
		told.facts = returned
		return response, next, nil
	}

	told = reportOf(response)
	if told.facts&pushedBack != 0 {
		// Other calls are held back from now, and not from when this body has been read.
		_ = Permit{guard: a.guard, id: a.permit}.PushBack(told.retryAfter)
	}
	if told.facts&safeToRetry != 0 && t.mayRepeat(request) {
		told.attempts = a.number
		next = a.guard.decide(0, told, remaining(a.caller))
	}
	isStreaming = true
	guarded := x.guardBody(response.Body, told.facts&^(safeToRetry|pushedBack))
	if next.isRetry() {
		// It is not drained: a body that hangs must not hold up the retry.
		guarded.Close()
		return nil, next, statusError(response.Status)
	}
	if response.Body == http.NoBody {
		guarded.Close()
		return response, next, nil
	}
	return handOver(response, guarded), next, nil
}

// isMalformed reports whether net/http would not send a request as it is. Those errors have no types.
func isMalformed(err error) bool {
	text := err.Error()
	return strings.HasPrefix(text, "net/http: invalid ") || strings.HasPrefix(text, "unsupported protocol scheme") ||
		strings.Contains(text, "http: ContentLength=") || strings.Contains(text, "control character in Request.URL")
}

// A statusError stands for a response that was dropped for a retry, should none follow.
type statusError string

func (e statusError) Error() string { return "the server answered " + string(e) }

// pauseWhileQueued stops an attempt's time from when it asks for a connection until it has one or
// begins to make one.
func (x *exchange) pauseWhileQueued() *httptrace.ClientTrace {
	watch := &x.watch
	var pausing, resuming sync.Once
	resume := func() { resuming.Do(watch.resume) }
	return &httptrace.ClientTrace{
		GetConn:           func(string) { pausing.Do(watch.pause) },
		DNSStart:          func(httptrace.DNSStartInfo) { resume() },
		ConnectStart:      func(string, string) { resume() },
		TLSHandshakeStart: resume,
		GotConn:           func(httptrace.GotConnInfo) { x.hasConnection.Store(true); resume() },
	}
}

// A guardedBody ends its attempt when it is read to the end or closed, or when its context is done.
type guardedBody struct {
	io.ReadCloser
	watch    *stopwatch
	byStatus facts
	stop     func() bool
	once     sync.Once
}

func (x *exchange) guardBody(body io.ReadCloser, byStatus facts) *guardedBody {
	guarded, ctx := &x.body, x.attempt.ctx
	guarded.ReadCloser, guarded.watch, guarded.byStatus = body, &x.watch, byStatus
	x.watch.pause()
	guarded.stop = func() bool { return false }
	if ctx.Done() != nil {
		guarded.stop = context.AfterFunc(ctx, func() { guarded.interrupt(ctx.Err()) })
	}
	return guarded
}

func (b *guardedBody) end(ending facts) {
	// A bad status stands, whatever becomes of its body.
	if b.byStatus != returned {
		ending = b.byStatus
	}
	b.once.Do(func() { b.watch.end(ending) })
}

func (b *guardedBody) interrupt(err error) error {
	ending, err := b.watch.attempt.explain(err)
	b.end(ending)
	return err
}

func (b *guardedBody) Read(buffer []byte) (int, error) {
	b.watch.resume()
	count, err := b.ReadCloser.Read(buffer)
	switch err {
	case nil:
		b.watch.pause()
	case io.EOF:
		b.stop()
		b.end(returned)
	default:
		b.stop()
		err = b.interrupt(err)
	}
	return count, err
}

func (b *guardedBody) Close() error { return b.closeAs(returned) }

func (b *guardedBody) closeAs(ending facts) error {
	b.stop()
	defer b.end(ending)
	return b.ReadCloser.Close()
}

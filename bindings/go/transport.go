package resilience

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// A Transport is an http.RoundTripper that guards outgoing requests.
//
// A request holds its permit, and is under the timeout of the rules, until its response's body has
// been read or closed. An error or a 5xx status, other than 501 and 505, counts as a failure. With a
// retry rule, a request that is safe to repeat is sent again after an error or a 408, 429, 502, 503
// or 504, and no sooner than Retry-After asks. Only Engine must be set.
type Transport struct {
	Engine *Engine
	// Base sends the requests. By default it is http.DefaultTransport.
	Base http.RoundTripper
	// Resource names a request's resource. By default it is the URL's host, with any port.
	Resource func(*http.Request) string
	// Call gives a request its keys, origin and cost.
	Call func(*http.Request) Call
	// IsSafeToRepeat takes the place of the default, which is that the method is idempotent. A
	// request with a body also needs a GetBody, as http.NewRequest gives those held in memory.
	IsSafeToRepeat func(*http.Request) bool
}

// RoundTrip sends a request. After the last attempt it gives that attempt's response or error.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	resource := request.URL.Host
	if t.Resource != nil {
		resource = t.Resource(request)
	}
	guard, err := t.Engine.Guard(resource)
	if err != nil {
		closeBody(request.Body)
		return nil, err
	}
	var call Call
	if t.Call != nil {
		call = t.Call(request)
	}
	ctx, body := request.Context(), request.Body
	for attempts := uint32(1); ; attempts++ {
		var attempt turn
		if err := guard.begin(ctx, &call, &attempt); err != nil {
			closeBody(body)
			return nil, err
		}
		response, err := t.send(&attempt, request, body)
		if (err == nil && !isRetryable(response.StatusCode)) || !t.mayRepeat(request) {
			return response, err
		}
		var retryAfter time.Duration
		if err == nil {
			retryAfter = retryAfterOf(response.Header)
		}
		pause, gaveUp := guard.Retry(attempts, retryAfter, remaining(ctx))
		if gaveUp != nil {
			return response, err
		}
		if err == nil {
			// It is not drained: a body that hangs must not hold up the retry.
			response.Body.Close()
		}
		if err := t.Engine.sleep(ctx, pause); err != nil {
			return nil, err
		}
		if hasBody(request) {
			if body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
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
	if request.Context().Err() != nil || (hasBody(request) && request.GetBody == nil) {
		return false
	}
	if t.IsSafeToRepeat != nil {
		return t.IsSafeToRepeat(request)
	}
	return isIdempotent(cmp.Or(request.Method, http.MethodGet))
}

// send makes one attempt, and ends its turn or leaves that to the response's body.
func (t *Transport) send(
	attempt *turn, request *http.Request, body io.ReadCloser,
) (response *http.Response, err error) {
	how, isStreaming := failure, false
	defer func() {
		if !isStreaming {
			attempt.end(how)
		}
	}()
	sent := request.WithContext(attempt.ctx)
	sent.Body = body
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	if response, err = base.RoundTrip(sent); err != nil {
		how, err = attempt.judge(err)
		return nil, err
	}
	how = outcomeOfStatus(response.StatusCode)
	if response.Body == nil {
		// http.Client forgives this in a RoundTripper, and mocks rely on it.
		response.Body = http.NoBody
	}
	// After 101 the body is the connection, which the caller must be able to write to.
	if response.Body != http.NoBody && response.StatusCode != http.StatusSwitchingProtocols {
		response.Body, isStreaming = newGuardedBody(response.Body, attempt, how), true
	}
	return response, nil
}

// A guardedBody ends its turn when it is read to the end or closed, or when its context is done.
type guardedBody struct {
	io.ReadCloser
	turn     *turn
	byStatus outcome
	stop     func() bool
	once     sync.Once
}

func newGuardedBody(body io.ReadCloser, attempt *turn, byStatus outcome) *guardedBody {
	guarded := &guardedBody{ReadCloser: body, turn: attempt, byStatus: byStatus}
	guarded.stop = context.AfterFunc(attempt.ctx, func() { guarded.interrupt(attempt.ctx.Err()) })
	return guarded
}

func (b *guardedBody) end(how outcome) { b.once.Do(func() { b.turn.end(how) }) }

func (b *guardedBody) interrupt(err error) error {
	how, told := b.turn.judge(err)
	if how == neutral && b.byStatus == failure {
		how = failure
	}
	b.end(how)
	return told
}

func (b *guardedBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if err == io.EOF {
		b.stop()
		b.end(b.byStatus)
	} else if err != nil {
		b.stop()
		err = b.interrupt(err)
	}
	return count, err
}

func (b *guardedBody) Close() error {
	b.stop()
	defer b.end(b.byStatus)
	return b.ReadCloser.Close()
}

package resilience

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"reflect"
)

// MiddlewareOptions say how requests become calls. Each may be nil.
type MiddlewareOptions struct {
	// Resource names a request's resource, and should give few different names. By default it is the
	// ServeMux pattern that matches, such as "GET /items/{id}", or else "http".
	Resource func(*http.Request) string
	// Call gives a request its keys, origin and cost.
	Call func(*http.Request) Call
	// Refuse answers a request that is not served. By default it is [Refuse].
	Refuse func(http.ResponseWriter, *http.Request, error)
}

// Middleware guards the requests of a handler or of a whole ServeMux. The options may be nil.
//
// A request is an inbound call that holds its permit until the handler returns. A panic or a 5xx
// status, other than 501 and 505, counts as a failure. The request's context carries the timeout of
// the rules, and gives the calls made under it the request's origin, and its resource as entrance.
func (e *Engine) Middleware(options *MiddlewareOptions) func(http.Handler) http.Handler {
	given := *cmp.Or(options, &MiddlewareOptions{})
	if given.Refuse == nil {
		given.Refuse = Refuse
	}
	return func(next http.Handler) http.Handler { return &guardedHandler{given, e, next} }
}

type guardedHandler struct {
	MiddlewareOptions
	engine *Engine
	next   http.Handler
}

var redirectType = reflect.TypeOf(http.RedirectHandler("/", http.StatusFound))

func (h *guardedHandler) resourceOf(r *http.Request) string {
	if h.Resource != nil {
		return h.Resource(r)
	}
	if mux, isMux := h.next.(*http.ServeMux); isMux {
		// For a redirect the mux may give the request's own path, of which there is no end.
		if handler, pattern := mux.Handler(r); reflect.TypeOf(handler) != redirectType {
			return pattern
		}
	}
	return r.Pattern
}

func (h *guardedHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	guard, err := h.engine.Guard(cmp.Or(h.resourceOf(r), "http"))
	if err != nil {
		h.Refuse(w, r, err)
		return
	}
	var call Call
	if h.Call != nil {
		call = h.Call(r)
	}
	outer := chainOf(r.Context())
	// A request that passes two middlewares counts once in the system rules.
	call.Inbound = !outer.isAdmitted
	ctx := context.WithValue(r.Context(), chainKey{}, &chain{
		origin:     cmp.Or(call.Origin, outer.origin),
		entrance:   cmp.Or(call.Entrance, outer.entrance, guard.resource),
		isAdmitted: true,
	})
	var t turn
	if err := guard.begin(ctx, &call, &t); err != nil {
		h.Refuse(w, r, err)
		return
	}

	recorder, hasReturned := &statusRecorder{ResponseWriter: w}, false
	defer func() {
		how := failure
		if hasReturned {
			how = outcomeOfStatus(recorder.status)
		}
		// A handler that gave up with its context may have written nothing, which reads as 200.
		if how == failure || (recorder.status == 0 && t.ctx.Err() != nil) {
			how, _ = t.judge(t.ctx.Err())
		}
		t.end(how)
	}()
	h.next.ServeHTTP(recorder, r.WithContext(t.ctx))
	hasReturned = true
}

// A statusRecorder notes the status of a response. Streaming, WebSockets and sendfile work through it.
type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (s *statusRecorder) note(status int) { s.status = cmp.Or(s.status, status) }

func (s *statusRecorder) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func (s *statusRecorder) WriteHeader(status int) {
	if status >= http.StatusOK {
		s.note(status)
	}
	s.ResponseWriter.WriteHeader(status)
}

func (s *statusRecorder) Write(bytes []byte) (int, error) {
	s.note(http.StatusOK)
	return s.ResponseWriter.Write(bytes)
}

func (s *statusRecorder) ReadFrom(source io.Reader) (int64, error) {
	written, err := io.Copy(s.ResponseWriter, source)
	if written > 0 {
		s.note(http.StatusOK)
	}
	return written, err
}

func (s *statusRecorder) Flush() { _ = s.FlushError() }

func (s *statusRecorder) FlushError() error {
	s.note(http.StatusOK)
	return http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *statusRecorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	connection, buffer, err := http.NewResponseController(s.ResponseWriter).Hijack()
	if err == nil {
		s.note(http.StatusSwitchingProtocols)
	}
	return connection, buffer, err
}

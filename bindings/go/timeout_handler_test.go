package resilience_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

func muxOf(pattern string, handler http.Handler) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle(pattern, handler)
	return mux
}

func impatient(handler http.Handler) http.Handler {
	return http.TimeoutHandler(handler, time.Millisecond, "late")
}

func get(ctx context.Context, handler http.Handler) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequestWithContext(ctx, "GET", "/items/7", nil))
	return response
}

func TestAHandlerThatOutlivesTimeoutHandlerKeepsItsSeat(t *testing.T) {
	const route = "/items/{id}"
	type handler = http.Handler
	for name, arrange := range map[string]func(*resilience.Engine, handler) handler{
		"around the mux": func(e *resilience.Engine, h handler) handler { return e.Middleware(nil)(impatient(muxOf(route, h))) },
		"on a route":     func(e *resilience.Engine, h handler) handler { return e.Middleware(nil)(muxOf(route, impatient(h))) },
		"both on a route": func(e *resilience.Engine, h handler) handler {
			return muxOf(route, e.Middleware(nil)(impatient(h)))
		},
		"nested": func(e *resilience.Engine, h handler) handler {
			inner := muxOf("/items/", muxOf(route, impatient(h)))
			return e.Middleware(nil)(http.TimeoutHandler(inner, time.Hour, ""))
		},
		"named": func(e *resilience.Engine, h handler) handler {
			options := &resilience.MiddlewareOptions{Resource: func(*http.Request) string { return route }}
			return e.Middleware(options)(muxOf(route, impatient(h)))
		},
		"guarded twice": func(e *resilience.Engine, h handler) handler {
			inner := e.Middleware(nil)(impatient(muxOf(route, h)))
			return e.Middleware(nil)(http.HandlerFunc(inner.ServeHTTP))
		},
	} {
		t.Run(name, func(t *testing.T) {
			engine := newRig(t, `bulkhead = [{resource = "/items/{id}", max = 1}]`).engine
			guard, ids, release := must(engine.Guard(route)), make(chan string, 3), make(chan struct{})
			server := arrange(engine, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				ids <- r.PathValue("id")
				<-release
			}))
			equal(t, get(t.Context(), server).Body.String(), "late")
			equal(t, <-ids, "7")
			equal(t, countsOf(guard), counts{inFlight: 1, timedOut: 1})
			equal(t, get(t.Context(), server).Header().Get("Content-Type"), "application/problem+json")
			close(release)
			eventually(t, func() bool { return countsOf(guard) == counts{timedOut: 1} })
		})
	}
}

func TestAHandlerBehindTimeoutHandlerCountsByHowItEnds(t *testing.T) {
	r := newRig(t, `bulkhead = [{resource = "r", max = 1}]`)
	guard := r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})
	patient := func(handler http.HandlerFunc) http.Handler { return guard(http.TimeoutHandler(handler, time.Hour, "")) }

	get(t.Context(), patient(sayNothing))
	get(t.Context(), patient(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) }))
	equal(t, panicOf(func() { get(t.Context(), patient(func(http.ResponseWriter, *http.Request) { panic(7) })) }), 7)
	equal(t, r.counts(), counts{succeeded: 1, failed: 2})

	ctx, leave := context.WithCancel(t.Context())
	release := make(chan struct{})
	get(ctx, patient(func(http.ResponseWriter, *http.Request) { leave(); <-release }))
	equal(t, r.counts().inFlight, 1)
	close(release)
	eventually(t, func() bool { return r.counts() == counts{succeeded: 1, failed: 2, cancelled: 1} })
}

func TestAHiddenTimeoutHandlerIsLoggedUnlessAMiddlewareInsideItKeepsTheSeats(t *testing.T) {
	var logged strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	for _, isGuardedInside := range []bool{true, false} {
		r, release := newRig(t, `system = {max_in_flight = 1}`), make(chan struct{})
		// The client leaves only once the handler runs, which ends the TimeoutHandler as its time would.
		ctx, leave := context.WithCancel(t.Context())
		var handler http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { leave(); <-release })
		if isGuardedInside {
			handler = r.engine.Middleware(nil)(muxOf("/items/{id}", handler))
		}
		hidden := http.HandlerFunc(http.TimeoutHandler(handler, time.Hour, "").ServeHTTP)
		get(ctx, r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})(hidden))
		equal(t, r.counts().inFlight == 1, isGuardedInside)
		equal(t, strings.Contains(logged.String(), "hides an http.TimeoutHandler"), !isGuardedInside)
		close(release)
		eventually(t, func() bool { return r.counts().inFlight == 0 })
	}
}

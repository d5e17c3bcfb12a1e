package resilience_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

func serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

func namedR(*http.Request) string { return "r" }

func (r rig) serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	return serve(t, r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})(handler))
}

func bodyOf(response *http.Response) string {
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func statusOf(server *httptest.Server, path string) int {
	response := must(server.Client().Get(server.URL + path))
	bodyOf(response)
	return response.StatusCode
}

func sayNothing(http.ResponseWriter, *http.Request) {}

func TestARefusedRequestGetsAProblem(t *testing.T) {
	r := newRig(t, `limit = [{resource = "r", rate = "1/90s", burst = 1, message = "<b>slow</b>"}]`)
	server := r.serve(t, sayNothing)
	equal(t, statusOf(server, "/"), 200)
	r.clock.Advance(time.Millisecond)
	response := must(server.Client().Get(server.URL))
	equal(t, response.StatusCode, 429)
	equal(t, response.Header.Get("Retry-After"), "90")
	equal(t, response.Header.Get("Content-Type"), "application/problem+json")
	equal(t, bodyOf(response), `{"status":429,"title":"Too Many Requests","reason":"limit",`+
		`"detail":"<b>slow</b>"}`)

	r.engine.Close()
	equal(t, statusOf(server, "/"), 503)
}

func TestTheRefusalCanBeReplaced(t *testing.T) {
	server := serve(t, newRig(t, shut).engine.Middleware(&resilience.MiddlewareOptions{
		Resource: namedR,
		Refuse:   func(w http.ResponseWriter, _ *http.Request, err error) { fmt.Fprint(w, err) },
	})(http.NotFoundHandler()))
	equal(t, strings.Contains(bodyOf(must(server.Client().Get(server.URL))), "refused (limit)"), true)
}

func TestKeysOriginAndEntranceComeThroughTheMiddleware(t *testing.T) {
	r := newRig(t, `
		limit = [
			{resource = "/search", rate = "1/h", per = "key"},
			{resource = "r", rate = "0/s", entrance = "/report", origin = "batch"},
		]
		access = [{resource = "/admin", allow = ["ops"]}]`)
	mux := http.NewServeMux()
	for _, path := range []string{"/search", "/admin", "/report"} {
		mux.HandleFunc(path, func(w http.ResponseWriter, request *http.Request) {
			if r.Wait(request.Context()) != nil {
				w.WriteHeader(http.StatusTeapot)
			}
		})
	}
	server := serve(t, r.engine.Middleware(&resilience.MiddlewareOptions{
		Call: func(request *http.Request) resilience.Call {
			return resilience.Call{Keys: []string{request.FormValue("user")}, Origin: request.FormValue("from")}
		},
	})(mux))
	for _, step := range []struct {
		path   string
		status int
	}{
		{"/search?user=a", 200}, {"/search?user=a", 429}, {"/search?user=b", 200},
		{"/search", 200}, {"/search", 429},
		{"/admin?from=ops", 200}, {"/admin?from=batch", 403}, {"/admin", 403},
		{"/report?from=batch", 418}, {"/report?from=ops", 200}, {"/search?user=c&from=batch", 200},
	} {
		equal(t, fmt.Sprint(step.path, statusOf(server, step.path)), fmt.Sprint(step.path, step.status))
	}
}

func TestRequestsCannotInventResources(t *testing.T) {
	engine := open(t, resilience.Rules{}, nil)
	guarded, inner, outer := engine.Middleware(nil), http.NewServeMux(), http.NewServeMux()
	inner.HandleFunc("GET /users/{id}/", sayNothing)
	outer.Handle("GET /items/{id}", guarded(http.HandlerFunc(sayNothing)))
	whole, route := serve(t, guarded(inner)), serve(t, outer)
	for id := range 5 {
		equal(t, statusOf(whole, fmt.Sprint("/users/", id)), 200)
		equal(t, statusOf(whole, fmt.Sprint("/nowhere/", id)), 404)
		equal(t, statusOf(route, fmt.Sprint("/items/", id)), 200)
	}
	var names []string
	for _, resource := range must(engine.Stats()).Resources {
		names = append(names, resource.Name)
	}
	slices.Sort(names)
	equal(t, strings.Join(names, ", "), "GET /items/{id}, GET /users/{id}/, http")
}

func TestARequestCountsOnceInTheSystemRules(t *testing.T) {
	guarded := newRig(t, `system = {max_rate = "1/h"}`).engine.Middleware(nil)
	server := serve(t, guarded(guarded(http.HandlerFunc(sayNothing))))
	equal(t, statusOf(server, "/"), 200)
	equal(t, statusOf(server, "/"), 503)
}

func TestServerErrorsAndPanicsAreFailures(t *testing.T) {
	r := newRig(t, "[]")
	server := r.serve(t, func(w http.ResponseWriter, request *http.Request) {
		status := map[string]int{"/missing": 404, "/unsupported": 501, "/broken": 500}[request.URL.Path]
		if status == 0 {
			panic("no such status")
		}
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(status)
	})
	equal(t, statusOf(server, "/missing")+statusOf(server, "/unsupported"), 404+501)
	equal(t, statusOf(server, "/broken"), 500)
	_, err := server.Client().Post(server.URL, "", nil)
	equal(t, err != nil, true)
	r.settlesAt(t, counts{succeeded: 2, failed: 2})
}

func TestAStreamHoldsItsPermitAndALostClientIsNeutral(t *testing.T) {
	r := newRig(t, oneSeat)
	gate := make(chan struct{})
	server := r.serve(t, func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/stream" {
			io.Copy(w, io.LimitReader(strings.NewReader("part"), 4))
			w.(http.Flusher).Flush()
			<-gate
		} else {
			<-request.Context().Done()
		}
	})
	stream := must(server.Client().Get(server.URL + "/stream"))
	equal(t, statusOf(server, "/"), 503)
	close(gate)
	equal(t, bodyOf(stream), "part")
	r.settlesAt(t, counts{succeeded: 1})

	ctx, leave := context.WithCancel(background)
	go server.Client().Do(must(http.NewRequestWithContext(ctx, "GET", server.URL, nil)))
	eventually(t, func() bool { return r.counts().inFlight == 1 })
	leave()
	r.settlesAt(t, counts{succeeded: 1, cancelled: 1})
}

func TestAHandlerGetsTheTimeout(t *testing.T) {
	r := newRealRig(t, `timeout = [{resource = "r", after = "5ms"}]`)
	server := r.serve(t, func(w http.ResponseWriter, request *http.Request) {
		if <-request.Context().Done(); request.URL.Path == "/answering" {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	equal(t, statusOf(server, "/answering"), 502)
	equal(t, statusOf(server, "/silent"), 504)
	r.settlesAt(t, counts{timedOut: 2})
}

// record serves one request without a socket.
func record(handler http.Handler, target, peer string, forwarded ...string) int {
	request, response := httptest.NewRequest("GET", target, nil), httptest.NewRecorder()
	request.RemoteAddr, request.Header["X-Forwarded-For"] = peer, forwarded
	handler.ServeHTTP(response, request)
	return response.Code
}

func TestTheDefaultKeyIsTheClientsAddress(t *testing.T) {
	r := newRig(t, `limit = [{resource = "http", rate = "1/h", per = "key"}]`)
	handler := r.engine.Middleware(&resilience.MiddlewareOptions{
		Call: func(*http.Request) resilience.Call { return resilience.Call{Origin: "web"} },
	})(http.HandlerFunc(sayNothing))
	equal(t, record(handler, "/", "192.0.2.7:1"), 200)
	equal(t, record(handler, "/", "[::ffff:192.0.2.7]:2", "192.0.2.8"), 429)
	// A peer on a Unix socket is a proxy.
	equal(t, record(handler, "/", "@", "192.0.2.8"), 200)
	equal(t, record(handler, "/", "@", "192.0.2.9", "192.0.2.8"), 429)

	bad := panicOf(func() { r.engine.Middleware(&resilience.MiddlewareOptions{TrustedProxies: []string{"*"}}) })
	is(t, bad.(error), resilience.ErrInvalid)
}

func TestAnExemptionAlwaysWins(t *testing.T) {
	r := newRig(t, shut)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /files/{name}", sayNothing)
	mux.HandleFunc("/", sayNothing)
	handler := r.engine.Middleware(&resilience.MiddlewareOptions{
		Resource: namedR, Exempt: []string{"/files/{name}", "GET /health", "POST /orders"},
	})(mux)
	for target, want := range map[string]int{
		"/files/a": 200, "/health": 200, "/orders": 429, "/health/x": 429, "/%68ealth": 429,
	} {
		equal(t, fmt.Sprint(target, record(handler, target, "")), fmt.Sprint(target, want))
	}
	r.engine.Close()
	equal(t, record(handler, "/health", ""), 200)
}

func TestAnExemptPathAndItsRouteKeepTheirOwnAnswers(t *testing.T) {
	r := newRig(t, `limit = [{resource = "GET /items/{id}", rate = "0/s"}]`)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", sayNothing)
	handler := r.engine.Middleware(&resilience.MiddlewareOptions{Exempt: []string{"GET /items/free"}})(mux)
	for range 2 {
		equal(t, record(handler, "/items/free", ""), 200)
		equal(t, record(handler, "/items/1", ""), 429)
	}
}

func TestARouteThatRedirectsHasItsRules(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/old", http.RedirectHandler("/new", http.StatusFound))
	equal(t, record(newRig(t, `limit = [{resource = "/old", rate = "0/s"}]`).engine.Middleware(nil)(mux), "/old", ""), 429)
}

func TestARefusalInsideAHandlerIsNoFailure(t *testing.T) {
	r := newRig(t, `breaker = [{resource = "db", force = "open"}]`)
	db := must(r.engine.Guard("db"))
	server := r.serve(t, func(w http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/refuse":
			resilience.Refuse(w, request, db.AllowWith(resilience.Call{}))
		case "/error":
			http.Error(w, db.Wait(request.Context()).Error(), 500)
		case "/panic":
			panic(db.AllowWith(resilience.Call{}))
		case "/own-fault":
			fallback := func(context.Context, error) (int, error) { return 500, nil }
			w.WriteHeader(must(resilience.DoWith(request.Context(), db, policy{Fallback: fallback}, succeed)))
		}
	})
	for path, want := range map[string]int{"/refuse": 503, "/error": 500, "/panic": 503, "/own-fault": 500} {
		equal(t, statusOf(server, path), want)
	}
	r.settlesAt(t, counts{cancelled: 3, failed: 1})
}

// A slowClient takes an hour over each read and write.
type slowClient struct {
	http.ResponseWriter
	clock *resilience.ManualClock
}

func (s slowClient) Read([]byte) (int, error) { s.clock.Advance(time.Hour); return 0, io.EOF }
func (s slowClient) Write(bytes []byte) (int, error) {
	s.clock.Advance(time.Hour)
	return len(bytes), nil
}

func TestASlowClientIsNoTimeout(t *testing.T) {
	for _, handler := range []http.HandlerFunc{
		func(_ http.ResponseWriter, request *http.Request) { io.ReadAll(request.Body) },
		func(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("large")) },
	} {
		r := newRig(t, timed)
		client := slowClient{httptest.NewRecorder(), r.clock}
		r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})(handler).
			ServeHTTP(client, httptest.NewRequest("POST", "/", client))
		equal(t, r.counts(), counts{cancelled: 1})
	}
}

func TestAWaitForOneGuardIsNotAnothersTime(t *testing.T) {
	r := newRig(t, `
		timeout = [{resource = "/a", after = "1s"}]
		limit = [{resource = "http", rate = "1/min", max_wait = "1h"}]`)
	handler := r.engine.Middleware(nil)(http.HandlerFunc(sayNothing))
	equal(t, record(handler, "/a", "")+record(handler, "/a", ""), 2*200)
	equal(t, r.clock.Now(), time.Minute)
	equal(t, countsOf(must(r.engine.Guard("/a"))), counts{succeeded: 2})
}

// A mute is a ResponseWriter that allocates nothing.
type mute struct{ http.ResponseWriter }

func (mute) Write(bytes []byte) (int, error) { return len(bytes), nil }

func TestTheMiddlewareAllocatesOnce(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /a", sayNothing)
	handler := newRealRig(t, `limit = [{resource = "GET /a", rate = "1000000/s", per = "key"}]`).engine.Middleware(nil)(mux)
	request, response := httptest.NewRequest("GET", "/a", nil), http.ResponseWriter(mute{})
	equal(t, testing.AllocsPerRun(100, func() { handler.ServeHTTP(response, request) }), 1)
}

func TestOuterMiddlewareSeesThePatternAndTheServersOwnAbilities(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", func(w http.ResponseWriter, _ *http.Request) {
		_, canHijack := w.(http.Hijacker)
		equal(t, canHijack, false)
	})
	request := httptest.NewRequest("GET", "/items/1", nil)
	newRig(t, "[]").engine.Middleware(nil)(mux).ServeHTTP(httptest.NewRecorder(), request)
	equal(t, request.Pattern, "GET /items/{id}")
}

func TestMetricsAreServed(t *testing.T) {
	r := newRig(t, oneSeat)
	must(r.Enter())
	server := serve(t, r.engine.MetricsHandler())
	text := bodyOf(must(server.Client().Get(server.URL)))
	equal(t, strings.Contains(text, "\nresilience_inflight{resource=\"r\"} 1\n"), true)
}

func TestClientsThatLeaveCannotOpenANewRoutesBreaker(t *testing.T) {
	r := newRig(t, "[]")
	guarded := r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})
	for range 20 {
		ctx, leave := context.WithCancel(background)
		guarded(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			r.clock.Advance(5 * time.Second)
			leave()
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "GET", "/", nil))
	}
	equal(t, r.counts(), counts{cancelled: 20})
}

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
		`"detail":"\u003cb\u003eslow\u003c/b\u003e"}`+"\n")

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
		<-request.Context().Done()
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	equal(t, statusOf(server, "/"), 504)
	r.settlesAt(t, counts{timedOut: 1})
}

func TestMetricsAreServed(t *testing.T) {
	r := newRig(t, oneSeat)
	must(r.Enter())
	server := serve(t, r.engine.MetricsHandler())
	text := bodyOf(must(server.Client().Get(server.URL)))
	equal(t, strings.Contains(text, "\nresilience_inflight{resource=\"r\"} 1\n"), true)
}

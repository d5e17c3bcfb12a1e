package main

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"libresilience.invalid/resilience"
)

type middleware = func(http.Handler) http.Handler

// pass hides a router, but unlike hide it hands on the request that it was given.
func pass(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(w, r) })
}

func mount(pattern string, handler http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(pattern, handler)
	return mux
}

func limited(t *testing.T, key, value string) middleware {
	return open(t, fmt.Sprintf(`limit = [{%s = %q, rate = "2/h"}]`, key, value)).Middleware(nil)
}

func servesTwo(t *testing.T, handler http.Handler, request string) {
	t.Helper()
	expectStatuses(t, handler, "[200 200 429 429]", slices.Repeat([]string{request}, 4)...)
}

var (
	wholeRoute    = routes{"/api/items/{id}": say("item")}
	strippedRoute = routes{"/items/{id}": say("item")}
)

// A call through a variable gives StripPrefix's own closure, and a direct one gives an inlined copy.
var stripPrefix = http.StripPrefix

func TestAPatternRuleCoversARouteBehindOtherHandlers(t *testing.T) {
	for name, arrange := range map[string]func(middleware) http.Handler{
		"a wrapper":      func(m middleware) http.Handler { return m(pass(newMux(wholeRoute))) },
		"TimeoutHandler": func(m middleware) http.Handler { return m(http.TimeoutHandler(newMux(wholeRoute), time.Hour, "")) },
		"StripPrefix":    func(m middleware) http.Handler { return m(http.StripPrefix("/api", newMux(strippedRoute))) },
		"StripPrefix in a mux": func(m middleware) http.Handler {
			return m(mount("/api/", stripPrefix("/api", newMux(strippedRoute))))
		},
		"chi behind StripPrefix": func(m middleware) http.Handler {
			return m(mount("/", http.StripPrefix("/api", addToChi(chi.NewRouter(), strippedRoute))))
		},
		"chi's Use": func(m middleware) http.Handler {
			router := chi.NewRouter()
			router.Use(hide, m)
			return addToChi(router, wholeRoute)
		},
		"chi's Use in a subrouter": func(m middleware) http.Handler {
			router := chi.NewRouter()
			router.Route("/api", func(api chi.Router) { api.Use(m); addToChi(api, strippedRoute) })
			return router
		},
	} {
		t.Run(name, func(t *testing.T) { servesTwo(t, arrange(limited(t, "pattern", ".*/items/.*")), "GET /api/items/1") })
	}
}

func TestANamedRouteIsFoundBehindAHiddenStripPrefix(t *testing.T) {
	stripping := http.StripPrefix("/api", newMux(strippedRoute))
	router := chi.NewRouter()
	router.Mount("/api", stripping)
	for _, handler := range []http.Handler{mount("/api/", hide(stripping)), pass(mount("/api/", stripping)), router} {
		servesTwo(t, limited(t, "resource", "GET /items/{id}")(handler), "GET /api/items/1")
	}
}

func TestARuleOnTheWayToARouteApplies(t *testing.T) {
	servesTwo(t, limited(t, "resource", "/api/")(mount("/api/", newMux(wholeRoute))), "GET /api/items/1")
	servesTwo(t, limited(t, "resource", "http")(addToChi(chi.NewRouter(), wholeRoute)), "GET /api/items/1")

	router := chi.NewRouter()
	router.Use(limited(t, "resource", "/items"))
	router.Route("/items", func(items chi.Router) { items.Get("/", say("all")) })
	expectStatuses(t, router, "[200 200 429 429]", "GET /items", "GET /items/", "GET /items", "GET /items/")
}

func TestAHiddenRoutersOwnRoutesAreLearned(t *testing.T) {
	mux := newMux(routes{"/items/{id}": say(""), "/items/new": say(""), "/users/{id}/": say("")})
	mux.Handle("GET shop.example/cart", say(""))
	engine := open(t, `limit = [{resources = ["GET /items/{id}"], rate = "1/h"}, {resource = "GET shop.example/cart", rate = "2/h"}]`)
	handler := engine.Middleware(nil)(pass(mux))
	expectStatuses(t, handler, "[200 200 200]", "GET /items/new", "GET /items/new", "GET /items/new")
	servesTwo(t, handler, "GET http://shop.example/cart")

	known := len(admissions(engine))
	for id := range 5 {
		statusOf(handler, fmt.Sprint("GET /users/", id))
	}
	if now := admissions(engine); len(now) != known {
		t.Errorf("redirects made resources: %v", now)
	}
}

func TestTwoMiddlewaresChargeARouteOnce(t *testing.T) {
	for _, between := range []middleware{func(next http.Handler) http.Handler { return next }, hide} {
		m := limited(t, "resource", "GET /items/{id}")
		servesTwo(t, m(mount("GET /items/{id}", between(m(say("item"))))), "GET /items/1")
	}
	m := limited(t, "pattern", "GET /items/.*")
	servesTwo(t, m(pass(mount("GET /items/{id}", m(say("item"))))), "GET /items/1")

	// Another engine's charge is no reason to skip one's own.
	outer, inner := open(t, "[]").Middleware(nil), limited(t, "resource", "GET /items/{id}")
	servesTwo(t, outer(mount("GET /items/{id}", hide(inner(say("item"))))), "GET /items/1")
}

func TestAnExemptionHoldsOnEitherSideOfStripPrefix(t *testing.T) {
	api := mount("/api/", http.StripPrefix("/api", newMux(routes{"/health": say("")})))
	for exempt, want := range map[string]string{"GET /health": "[200]", "/api/health": "[200]", "/api/": "[200]", "/": "[429]"} {
		engine := open(t, `limit = [{pattern = ".*", rate = "0/s"}]`)
		guard := engine.Middleware(&resilience.MiddlewareOptions{Exempt: []string{exempt}})
		expectStatuses(t, guard(mount("/", api)), want, "GET /api/health")
	}
}

package main

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"libresilience.invalid/resilience"
	"libresilience.invalid/resilience/resiliencegin"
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

func TestARuleHoldsFromTheFirstRequestBehindAnyHandlers(t *testing.T) {
	stripping := func(next http.Handler) http.Handler { return http.StripPrefix("/api", next) }
	timing := func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") }
	mounting := func(next http.Handler) http.Handler { return mount("/api/", next) }
	inChi := func(next http.Handler) http.Handler {
		router := chi.NewRouter()
		router.Handle("/*", next)
		return router
	}
	routers := map[string]func(routes) http.Handler{
		"mux": func(all routes) http.Handler { return newMux(all) },
		"chi": func(all routes) http.Handler { return addToChi(chi.NewRouter(), all) },
		"gin": func(all routes) http.Handler { return newGin(all) },
	}
	for stack, between := range map[string][]middleware{
		"a wrapper": {pass}, "a wrapper that copies": {hide}, "TimeoutHandler": {timing},
		"a mux": {mounting}, "a mux and a wrapper": {mounting, hide}, "chi": {inChi},
		"StripPrefix": {stripping}, "a mux and StripPrefix": {mounting, stripping},
		"a wrapper, a mux and StripPrefix":      {hide, mounting, stripping},
		"TimeoutHandler, a mux and StripPrefix": {timing, mounting, stripping},
	} {
		all, rules := wholeRoute, [][2]string{
			{"resource", "GET /api/items/{id}"}, {"resource", "/api/items/{id}"},
			{"pattern", ".*/items/.*"}, {"pattern", "GET /api/items/.+"}, {"pattern", `/api/(items|users)/\{id\}`},
		}
		if strings.Contains(stack, "StripPrefix") {
			all = strippedRoute
		}
		if strings.Contains(stack, "StripPrefix") && !strings.Contains(stack, "wrapper") {
			rules = append(rules, [2]string{"resource", "GET /items/{id}"}, [2]string{"pattern", "GET /items/.+"})
		}
		for name, newRouter := range routers {
			for _, rule := range rules {
				t.Run(fmt.Sprint(name, " behind ", stack, rule), func(t *testing.T) {
					handler := newRouter(all)
					for _, wrap := range slices.Backward(between) {
						handler = wrap(handler)
					}
					expectStatuses(t, limited(t, rule[0], rule[1])(handler), "[200 200 429 429 404]",
						"GET /api/items/1", "GET /api/items/2", "GET /api/items/3", "GET /api/items/4", "GET /api/other")
					shut := open(t, fmt.Sprintf(`limit = [{%s = %q, rate = "0/s"}]`, rule[0], rule[1]))
					expectStatuses(t, shut.Middleware(nil)(handler), "[429]", "GET /api/items/1")
				})
			}
		}
	}
}

func TestAPatternHoldsInsideChi(t *testing.T) {
	router := chi.NewRouter()
	router.Use(hide, limited(t, "pattern", ".*/items/.*"))
	servesTwo(t, addToChi(router, wholeRoute), "GET /api/items/1")

	router = chi.NewRouter()
	router.Route("/api", func(api chi.Router) {
		api.Use(limited(t, "pattern", "GET /api/items/.*"))
		addToChi(api, strippedRoute)
	})
	servesTwo(t, router, "GET /api/items/1")
}

func TestTheProgramIsToldOnceIfItsRouterIsHidden(t *testing.T) {
	mux, stripped := newMux(wholeRoute), newMux(strippedRoute)
	for name, c := range map[string]struct {
		arrange  func(*resilience.Engine, middleware) http.Handler
		warnings int
	}{
		"hidden": {func(_ *resilience.Engine, m middleware) http.Handler { return m(hide(mux)) }, 1},
		"stripped": {func(_ *resilience.Engine, m middleware) http.Handler {
			return m(mount("/api/", http.StripPrefix("/api", stripped)))
		}, 1},
		"wrapped": {func(_ *resilience.Engine, m middleware) http.Handler { return hide(m(mux)) }, 0},
		"both wrapped": {func(_ *resilience.Engine, m middleware) http.Handler {
			return m(mount("/api/", http.StripPrefix("/api", m(stripped))))
		}, 0},
		"both wrapped, and hidden": {func(_ *resilience.Engine, m middleware) http.Handler {
			return m(hide(mount("/api/", http.StripPrefix("/api", m(stripped)))))
		}, 0},
		"gin": {func(e *resilience.Engine, _ middleware) http.Handler {
			return newGin(wholeRoute, resiliencegin.Middleware(e, nil))
		}, 0},
		"chi": {func(_ *resilience.Engine, m middleware) http.Handler { return m(addToChi(chi.NewRouter(), wholeRoute)) }, 0},
		"Router behind StripPrefix": {func(e *resilience.Engine, _ middleware) http.Handler {
			return e.Middleware(&resilience.MiddlewareOptions{Router: stripped})(http.StripPrefix("/api", stripped))
		}, 0},
		"Router": {func(e *resilience.Engine, _ middleware) http.Handler {
			return e.Middleware(&resilience.MiddlewareOptions{Router: mux})(hide(mux))
		}, 0},
	} {
		logged := captureLog(t)
		engine := open(t, `limit = [{pattern = ".*/items/.*", rate = "2/h"}]`)
		expectStatuses(t, c.arrange(engine, engine.Middleware(nil)), "[200 200 429 404]",
			"GET /api/items/1", "GET /api/items/2", "GET /api/items/3", "GET /api/other")
		if got := strings.Count(logged.String(), "MiddlewareOptions.Router"); got != c.warnings {
			t.Errorf("%s: %d warnings, not %d: %s", name, got, c.warnings, logged)
		}
	}
}

func captureLog(t *testing.T) *strings.Builder {
	var logged strings.Builder
	before := slog.Default()
	t.Cleanup(func() { slog.SetDefault(before) })
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	return &logged
}

func TestARuleThatLacksAHiddenPrefixIsNamedAtTheFirstRequest(t *testing.T) {
	stripping := http.StripPrefix("/api", newMux(strippedRoute))
	router := chi.NewRouter()
	router.Mount("/api", stripping)
	for _, handler := range []http.Handler{mount("/api/", hide(stripping)), pass(mount("/api/", stripping)), router} {
		logged := captureLog(t)
		guarded := limited(t, "resource", "GET /items/{id}")(handler)
		for range 4 {
			expectStatuses(t, guarded, "[200]", "GET /api/items/1")
			if strings.Count(logged.String(), `path=/api/items/1 resource="GET /items/{id}"`) != 1 {
				t.Fatalf("the log is %q", logged)
			}
		}
		servesTwo(t, limited(t, "resource", "GET /api/items/{id}")(handler), "GET /api/items/1")
	}
}

func TestARuleLeavesAloneAPathThatOnlyEndsAsItsRouteDoes(t *testing.T) {
	all := routes{"/login": say("login"), "/blog/login": say("a post")}
	mux := newMux(all)
	mux.Handle("GET /files/", http.StripPrefix("/files/", say("a file")))
	for name, c := range map[string]struct {
		handler http.Handler
		prefix  string
	}{
		"a wrapper": {pass(mux), ""}, "a wrapper that copies": {hide(mux), ""},
		"TimeoutHandler":    {http.TimeoutHandler(mux, time.Hour, ""), ""},
		"StripPrefix alone": {http.StripPrefix("/api", mux), "/api"},
		"StripPrefix":       {mount("/api/", http.StripPrefix("/api", mux)), "/api"},
	} {
		for _, key := range []string{"resource", "pattern"} {
			t.Run(name+" "+key, func(t *testing.T) {
				handler := limited(t, key, "GET /login")(c.handler)
				others := []string{"GET " + c.prefix + "/blog/login", "GET " + c.prefix + "/files/login"}
				expectStatuses(t, handler, "[200 200 200 200]", slices.Repeat(others, 2)...)
				servesTwo(t, handler, "GET "+c.prefix+"/login")
				expectStatuses(t, handler, "[200 200]", others...)
			})
		}
	}
}

func TestARoutesFirstRequestHasTheInnerMiddlewaresKey(t *testing.T) {
	engine := open(t, `limit = [{resource = "GET /items/{id}", rate = "1/h", per = "key"}]
		bulkhead = [{resource = "GET /items/{id}", max = 1}]`)
	byItem := engine.Middleware(&resilience.MiddlewareOptions{Call: func(r *http.Request) resilience.Call {
		return resilience.Call{Keys: []string{r.PathValue("id")}}
	}})
	expectStatuses(t, engine.Middleware(nil)(hide(mount("GET /items/{id}", byItem(say("item"))))),
		"[200 429 200]", "GET /items/1", "GET /items/1", "GET /items/2")
	if !must(engine.Guard("GET /items/{id}")).Allow("192.0.2.1") {
		t.Error("the client's address was charged too")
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

func TestTimeoutHandlerHidesNoRouter(t *testing.T) {
	logged := captureLog(t)
	timed := http.TimeoutHandler(newMux(routes{"/items/{id}": say(""), "/items/new": say("")}), time.Hour, "")
	handler := limited(t, "resource", "GET /items/{id}")(timed)
	servesTwo(t, handler, "GET /items/1")
	expectStatuses(t, handler, "[200]", "GET /items/new")
	servesTwo(t, limited(t, "resource", "http")(timed), "GET /items/1")
	if logged.Len() != 0 {
		t.Errorf("the log is %q", logged)
	}
}

func TestAnAnswerDoesNotDependOnEarlierRequests(t *testing.T) {
	items := newMux(routes{"/items/{id}": say(""), "/items/new": say("")})
	requests := []string{"GET /ann/repo", "GET /static/a.js", "GET /items/new", "GET /items/1", "GET /api/items/1"}
	for _, c := range []struct {
		rule, want string
		build      func(*resilience.Engine) http.Handler
	}{
		{"GET /items/{id}", "[404 404 429 429 404]", func(e *resilience.Engine) http.Handler {
			return e.Middleware(nil)(pass(items))
		}},
		{"GET /items/{id}", "[404 404 429 429 200]", func(e *resilience.Engine) http.Handler {
			return e.Middleware(nil)(pass(mount("/api/", http.StripPrefix("/api", items))))
		}},
		{"/:user/:repo", "[429 200 429 429 404]", func(e *resilience.Engine) http.Handler {
			return newGin(routes{"/{user}/{repo}": say(""), "/static/*file": say("")}, resiliencegin.Middleware(e, nil))
		}},
	} {
		for _, first := range requests {
			handler := c.build(open(t, fmt.Sprintf(`limit = [{resource = %q, rate = "0/s"}]`, c.rule)))
			status := statusOf(handler, first)
			expectStatuses(t, handler, c.want, requests...)
			expectStatuses(t, handler, fmt.Sprint([]int{status}), first)
		}
	}
}

func TestAHiddenRoutersHostsCountAndItsRedirectsMakeNoResources(t *testing.T) {
	mux := newMux(routes{"/users/{id}/": say("")})
	mux.Handle("GET shop.example/cart", say(""))
	engine := open(t, `limit = [{resource = "GET shop.example/cart", rate = "2/h"}]`)
	handler := engine.Middleware(nil)(pass(mux))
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

	// The inner one's key stands, and the outer one's does not add a limit of its own.
	engine := open(t, `limit = [{pattern = "GET /items/.*", rate = "1/h", per = "key"}]`)
	byItem := engine.Middleware(&resilience.MiddlewareOptions{Call: func(r *http.Request) resilience.Call {
		return resilience.Call{Keys: []string{r.PathValue("id")}}
	}})
	expectStatuses(t, engine.Middleware(nil)(hide(mount("GET /items/{id}", byItem(say("item"))))),
		"[200 200 200 429]", "GET /items/1", "GET /items/2", "GET /items/3", "GET /items/1")

	// A request that the inner mux has no route for does not lift the rule of the way there.
	m = limited(t, "resource", "/api/")
	expectStatuses(t, m(mount("/api/", hide(m(newMux(wholeRoute))))), "[404 200 429]",
		"GET /api/other", "GET /api/items/1", "GET /api/items/2")

	// Behind a hidden prefix, the inner route is not the outer one of the same name.
	for _, rule := range [][2]string{{"resource", "GET /login"}, {"pattern", ".*/login"}} {
		m = limited(t, rule[0], rule[1])
		site := newMux(routes{"/login": say("")})
		site.Handle("/api/", http.StripPrefix("/api", m(newMux(routes{"/login": say("")}))))
		want := map[string]string{"resource": "[200 200 429 429]", "pattern": "[200 200 200 429]"}[rule[0]]
		expectStatuses(t, m(hide(site)), want, "GET /api/login", "GET /login", "GET /login", "GET /login")
	}

	// A pattern that matches the path, and not the inner route's name, stays with the outer one.
	m = limited(t, "pattern", ".*/items/[0-9]+")
	servesTwo(t, m(hide(http.StripPrefix("/api", m(newMux(strippedRoute))))), "GET /api/items/1")

	// Another engine's charge is no reason to skip one's own.
	outer, inner := open(t, "[]").Middleware(nil), limited(t, "resource", "GET /items/{id}")
	servesTwo(t, outer(mount("GET /items/{id}", hide(inner(say("item"))))), "GET /items/1")
}

func TestAnExemptionBehindStripPrefixNeedsTheWholePath(t *testing.T) {
	api := mount("/api/", http.StripPrefix("/api", newMux(routes{"/health": say("")})))
	for exempt, want := range map[string]string{"GET /health": "[429]", "/api/health": "[200]", "/api/": "[200]", "/": "[429]"} {
		engine := open(t, `limit = [{pattern = ".*", rate = "0/s"}]`)
		guard := engine.Middleware(&resilience.MiddlewareOptions{Exempt: []string{exempt}})
		expectStatuses(t, guard(mount("/", api)), want, "GET /api/health")
	}
}

func TestASubtreeCoversTheRoutesUnderIt(t *testing.T) {
	under := routes{"/api/items/{id}": say(""), "/api/other": say(""), "/apiary": say("")}
	mounted := chi.NewRouter()
	mounted.Mount("/api", addToChi(chi.NewRouter(), routes{"/items/{id}": say(""), "/other": say("")}))
	mounted.Get("/apiary", say(""))
	subtree := func() middleware { return limited(t, "resource", "/api/") }
	inGin := resiliencegin.Middleware(open(t, `limit = [{resource = "/api/", rate = "2/h"}]`), nil)
	for name, handler := range map[string]http.Handler{
		"mux": subtree()(newMux(under)), "chi": subtree()(mounted), "gin": newGin(under, inGin),
	} {
		t.Run(name, func(t *testing.T) {
			expectStatuses(t, handler, "[200 200 429 200]", "GET /api/items/1", "GET /api/other", "GET /api/items/2", "GET /apiary")
		})
	}

	// Here the mux has a route of that name, or may have.
	siblings := http.NewServeMux()
	siblings.Handle("/api/", say(""))
	siblings.Handle("/api/other", say(""))
	for _, handler := range []http.Handler{subtree()(siblings), mount("/api/other", subtree()(say("")))} {
		expectStatuses(t, handler, "[200 200 200]", "GET /api/other", "GET /api/other", "GET /api/other")
	}
}

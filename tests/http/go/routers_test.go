package main

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"

	"libresilience.invalid/resilience"
	"libresilience.invalid/resilience/resiliencegin"
)

func open(t *testing.T, rules string) *resilience.Engine {
	engine := must(resilience.Open(resilience.Text(rules), nil))
	t.Cleanup(func() { engine.Close() })
	return engine
}

func statusOf(handler http.Handler, request string) int {
	method, target, _ := strings.Cut(request, " ")
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, target, nil))
	return response.Code
}

func expectStatuses(t *testing.T, handler http.Handler, want string, requests ...string) {
	t.Helper()
	var got []int
	for _, request := range requests {
		got = append(got, statusOf(handler, request))
	}
	if fmt.Sprint(got) != want {
		t.Errorf("%q: got %v, want %v", requests, got, want)
	}
}

func hide(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(r.Context()))
	})
}

func randomPath(random *rand.Rand, segments ...string) (path string) {
	for at := range 1 + random.IntN(3) {
		path += "/" + strings.ReplaceAll(segments[random.IntN(len(segments))], "N", fmt.Sprint(at))
	}
	return path
}

// randomRoutes leaves out those that a ServeMux would not rank. Each handler notes its route in ran.
func randomRoutes(random *rand.Rand, ran *string) routes {
	all, mux := routes{}, http.NewServeMux()
	for range 8 {
		func() {
			defer func() { recover() }()
			path := randomPath(random, "a", "b", "c", "{pN}")
			mux.Handle(path, http.NotFoundHandler())
			all[path] = func(http.ResponseWriter, *http.Request) { *ran = path }
		}()
	}
	return all
}

func admissions(engine *resilience.Engine) map[string]uint64 {
	counts := map[string]uint64{}
	for _, resource := range must(engine.Stats()).Resources {
		if resource.Name != "http" && resource.Admitted != 0 {
			counts[resource.Name] = resource.Admitted
		}
	}
	return counts
}

var oddSpelling = regexp.MustCompile(`%|//|\.\.`)

func TestTheResourceThatIsChargedIsTheRouteWhoseHandlerRan(t *testing.T) {
	type options = resilience.MiddlewareOptions
	all := maps.Clone(frameworks)
	all["chi, wrapped"] = framework{func(e *resilience.Engine, o options, r routes) http.Handler {
		return e.Middleware(&o)(addToChi(chi.NewRouter(), r))
	}, frameworks["chi"].nameOf}
	all["mux in a mux"] = framework{func(e *resilience.Engine, o options, r routes) http.Handler {
		outer := http.NewServeMux()
		outer.Handle("/", newMux(r))
		return e.Middleware(&o)(outer)
	}, frameworks["mux"].nameOf}
	all["mux, hidden, with Router"] = framework{func(e *resilience.Engine, o options, r routes) http.Handler {
		o.Router = newMux(r)
		return e.Middleware(&o)(hide(o.Router))
	}, frameworks["mux"].nameOf}
	all["guessed: mux behind StripPrefix"] = framework{func(e *resilience.Engine, o options, r routes) http.Handler {
		guarded := e.Middleware(&o)(http.StripPrefix("/v1", newMux(r)))
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			guarded.ServeHTTP(w, httptest.NewRequest(r.Method, "/v1"+r.RequestURI, nil))
		})
	}, func(path string) string { return "GET /v1" + path }}
	for name, newRouter := range map[string]func(routes) http.Handler{
		"mux": func(r routes) http.Handler { return newMux(r) },
		"chi": func(r routes) http.Handler { return addToChi(chi.NewRouter(), r) },
	} {
		all["guessed: hidden "+name] = framework{func(e *resilience.Engine, o options, r routes) http.Handler {
			return e.Middleware(&o)(hide(newRouter(r)))
		}, frameworks[name].nameOf}
	}

	for name, framework := range all {
		t.Run(name, func(t *testing.T) {
			served := 0
			for seed := range uint64(25) {
				random, ran, rules := rand.New(rand.NewPCG(seed, 0)), "", ""
				table := randomRoutes(random, &ran)
				for path := range table {
					rules += fmt.Sprintf("[[bulkhead]]\nresource = %q\nmax = 9\n", framework.nameOf(path))
				}
				engine := open(t, rules)
				handler := framework.build(engine, options{}, table)
				want := admissions(engine)
				for range 40 {
					request := []string{"GET ", "GET ", "GET ", "HEAD "}[random.IntN(4)] +
						randomPath(random, "a", "b", "c", "a", "b", "x", "%61", "a%2Fb", "", "..")
					ran = ""
					statusOf(handler, request)
					got := admissions(engine)
					if ran != "" {
						served++
						route := framework.nameOf(ran)
						want[route]++
						// Hidden routers read such a path in different ways, so each of those is charged.
						isAmbiguous := strings.HasPrefix(name, "guessed") && oddSpelling.MatchString(request)
						if got[route] != want[route] || !isAmbiguous && !maps.Equal(got, want) {
							t.Fatalf("seed %d: %s ran %s, and the counts are %v, not %v", seed, request, ran, got, want)
						}
					}
					want = got
				}
			}
			if served < 100 {
				t.Fatalf("only %d requests reached a handler", served)
			}
		})
	}
}

func TestALimitHoldsHoweverTheRouterIsWrapped(t *testing.T) {
	whole, rest := routes{"/api/items/{id}": say("item")}, routes{"/items/{id}": say("item")}
	under := func(handler http.Handler) http.Handler {
		outer := http.NewServeMux()
		outer.Handle("/api/", handler)
		return outer
	}
	for name, arrange := range map[string]func(middleware) http.Handler{
		"a wrapper":      func(m middleware) http.Handler { return m(hide(newMux(whole))) },
		"TimeoutHandler": func(m middleware) http.Handler { return m(http.TimeoutHandler(newMux(whole), time.Hour, "")) },
		"nested":         func(m middleware) http.Handler { return m(under(newMux(whole))) },
		"nested, hidden": func(m middleware) http.Handler { return m(under(hide(newMux(whole)))) },
		"StripPrefix":    func(m middleware) http.Handler { return m(under(http.StripPrefix("/api", newMux(rest)))) },
		"twice":          func(m middleware) http.Handler { return m(hide(m(newMux(whole)))) },
		"nested, twice":  func(m middleware) http.Handler { return m(under(http.StripPrefix("/api", m(newMux(rest))))) },
		"around gin":     func(m middleware) http.Handler { return m(newGin(whole)) },
		"around chi":     func(m middleware) http.Handler { return m(addToChi(chi.NewRouter(), whole)) },
		"chi's With":     func(m middleware) http.Handler { return addToChi(chi.NewRouter().With(m), whole) },
		"chi's Use": func(m middleware) http.Handler {
			router := chi.NewRouter()
			router.Use(m)
			router.Route("/api", func(api chi.Router) { addToChi(api, rest) })
			return router
		},
		"chi's Use in a subrouter": func(m middleware) http.Handler {
			router := chi.NewRouter()
			router.Route("/api", func(api chi.Router) { api.Use(m); addToChi(api, rest) })
			return router
		},
	} {
		resources := []string{"GET /api/items/{id}", "/api/items/{id}"}
		if name == "nested, twice" {
			resources = nil
		}
		if name == "StripPrefix" || name == "nested, twice" {
			resources = append(resources, "GET /items/{id}")
		}
		for _, resource := range resources {
			t.Run(name+" "+resource, func(t *testing.T) {
				engine := open(t, "[]")
				handler := arrange(engine.Middleware(nil))
				expectStatuses(t, handler, "[200]", "GET /api/items/0")
				rule := fmt.Sprintf(`limit = [{resource = %q, rate = "2/h", per = "key"}]`, resource)
				must(0, engine.Load(resilience.Text(rule)))
				expectStatuses(t, handler, "[200 200 429 429 404]",
					"GET /api/items/1", "GET /api/items/2", "GET /api/items/3", "GET /api/items/4", "GET /api/other")
			})
		}
	}
}

func TestWhatChisMiddlewareRewritesIsStillLimited(t *testing.T) {
	engine := open(t, `limit = [{pattern = "/search", rate = "0/s"}]`)
	router := chi.NewRouter()
	router.Use(chimiddleware.CleanPath, chimiddleware.URLFormat, chimiddleware.GetHead)
	router.Get("/search", say("found"))
	requests := []string{"GET /search/", "GET //search", "GET /search.json", "HEAD /search"}
	expectStatuses(t, router, "[200 200 200 200]", requests...)
	expectStatuses(t, engine.Middleware(nil)(router), "[429 429 429 429]", requests...)
}

func TestARouteThatIsKnownKeepsItsRulesFromOthers(t *testing.T) {
	engine := open(t, `limit = [{resources = ["/", "GET /{page}", "GET /items/{id}"], rate = "0/s"}]`)
	mux := newMux(routes{"/{page}": say(""), "/items/{id}": say(""), "/items/new": say("")})
	mux.Handle("GET /static/files/", http.StripPrefix("/static/files/", say("file")))
	expectStatuses(t, engine.Middleware(nil)(mux), "[200 200 429]", "GET /static/files/a.js", "GET /items/new", "GET /a")

	hidden := engine.Middleware(&resilience.MiddlewareOptions{Exempt: []string{"/items/new"}})(hide(mux))
	expectStatuses(t, hidden, "[200 200 429]", "GET /static/files/a.js", "GET /items/new", "GET /items/1")

	engine = open(t, `limit = [{resource = "/search", rate = "0/s"}]`)
	mux = newMux(routes{"/search": say(""), "/static/": say("")})
	expectStatuses(t, engine.Middleware(nil)(mux), "[200 429]", "GET /static/search", "GET /search")
	router := newGin(routes{"/search": say(""), "/static/*file": say("")}, resiliencegin.Middleware(engine, nil))
	expectStatuses(t, router, "[429 200]", "GET /search", "GET /static/search")
}

func TestGinStreamsInsideAndBehindTheMiddleware(t *testing.T) {
	engine := open(t, "[]")
	router := newGin(nil, resiliencegin.Middleware(engine, nil))
	router.GET("/", func(c *gin.Context) {
		c.Stream(func(w io.Writer) bool { io.WriteString(w, "chunk"); return false })
	})
	server := httptest.NewServer(engine.Middleware(nil)(router))
	defer server.Close()
	if body := must(io.ReadAll(must(server.Client().Get(server.URL)).Body)); string(body) != "chunk" {
		t.Fatalf("got %q", body)
	}
}

func TestGinAnswersARefusalAndATimeout(t *testing.T) {
	engine := open(t, `limit = [{resources = ["inner", "/shut"], rate = "0/s"}]
		timeout = [{resource = "/slow", after = "1ms"}]`)
	outer := func(c *gin.Context) {
		if c.Next(); c.Request.Context().Err() != nil {
			t.Error("outer middleware was given a context that has ended")
		}
	}
	router := newGin(nil, outer, resiliencegin.Middleware(engine, nil))
	router.GET("/shut", func(*gin.Context) { t.Error("the handler ran") })
	router.GET("/slow", func(c *gin.Context) { <-c.Request.Context().Done() })
	router.GET("/inner", func(c *gin.Context) { c.Error(must(engine.Guard("inner")).Wait(c)) })
	expectStatuses(t, router, "[429 504 429 404]", "GET /shut", "GET /slow", "GET /inner", "GET /other")
}

func TestNoFrameworkLeaksAFormsTemporaryFiles(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	// chi is left out: it copies the request before any middleware sees it.
	for _, name := range []string{"mux", "gin"} {
		engine := open(t, `timeout = [{pattern = ".*", after = "1h"}]`)
		parse := func(w http.ResponseWriter, r *http.Request) {
			must(0, r.ParseMultipartForm(1))
			fmt.Fprint(w, len(must(os.ReadDir(folder))))
		}
		server := httptest.NewServer(frameworks[name].build(engine, resilience.MiddlewareOptions{}, routes{"/form": parse}))
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		io.WriteString(must(form.CreateFormFile("file", "a.txt")), "contents")
		form.Close()
		request := must(http.NewRequest("GET", server.URL+"/form", &body))
		request.Header.Set("Content-Type", form.FormDataContentType())
		during := string(must(io.ReadAll(must(server.Client().Do(request)).Body)))
		server.Close()
		if after := len(must(os.ReadDir(folder))); during != "1" || after != 0 {
			t.Errorf("%s: %s files during the request, and %d after it", name, during, after)
		}
	}
}

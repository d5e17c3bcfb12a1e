package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

func TestTheManualsCodeIsRun(t *testing.T) {
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var tested string
	for _, file := range []string{
		"example_test.go", "examples/quickstart/main.go", "examples/quickstart/output.txt",
		"resiliencegin/example_test.go", "resiliencegrpc/example_test.go",
	} {
		tested += words(string(must(os.ReadFile(file))))
	}
	manual := string(must(os.ReadFile("../../docs/go.md")))
	blocks := regexp.MustCompile("(?s)```(?:go|text)\n(.*?)```").FindAllStringSubmatch(manual, -1)
	equal(t, len(blocks) > 0, true)
	for _, block := range blocks {
		if !strings.Contains(tested, words(block[1])) {
			t.Errorf("no example has this code:\n%s", block[1])
		}
	}
}

func ExampleGuard_AllowWith() {
	engine := must(resilience.Open(resilience.Text(`
		limit = [{resource = "login", rate = "1/min", per = "key", message = "slow down"}]
	`), &resilience.Options{Clock: &resilience.ManualClock{}}))
	defer engine.Close()
	login := must(engine.Guard("login"))

	fmt.Println(login.Allow("ada"), login.Allow("ada"), login.Allow("bob"))

	err := login.AllowWith(resilience.Call{Keys: []string{"ada"}})
	var rejected *resilience.RejectedError
	if errors.As(err, &rejected) {
		after, _ := rejected.RetryAfter()
		fmt.Println(rejected.Reason(), rejected.Message(), after)
	}
	// Output:
	// true false true
	// limit slow down 1m0s
}

func ExampleGuard_Acquire() {
	engine := must(resilience.Open(resilience.Text(`bulkhead = [{resource = "db", max = 1}]`), nil))
	defer engine.Close()
	db, query := must(engine.Guard("db")), func(context.Context) error { return nil }

	run := func(ctx context.Context) error {
		permit, err := db.Acquire(ctx)
		if err != nil {
			return err
		}
		defer permit.Cancel() // It does nothing once the permit has ended.
		err = query(ctx)
		permit.End(err)
		return err
	}
	fmt.Println(run(background), run(background), must(db.Stats()).Succeeded)
	// Output: <nil> <nil> 2
}

func ExampleDoWith() {
	clock := &resilience.ManualClock{}
	engine := must(resilience.Open(resilience.Text(`
		retry = [{resource = "stock", attempts = 3, backoff = "1s", jitter = false}]
	`), &resilience.Options{Clock: clock}))
	defer engine.Close()
	ctx, stock, errUnavailable := background, must(engine.Guard("stock")), errors.New("unavailable")
	countStock := func(context.Context) (int, error) { return 0, errUnavailable }

	count, err := resilience.DoWith(ctx, stock, resilience.Policy[int]{
		Call:     resilience.Call{Keys: []string{"tenant-7"}},
		RetryOn:  resilience.On(errUnavailable, resilience.ErrTimeout),
		Ignore:   resilience.On(fs.ErrNotExist),
		Fallback: func(ctx context.Context, cause error) (int, error) { return -1, nil },
	}, countStock)
	fmt.Println(count, err, clock.Now())
	// Output: -1 <nil> 3s
}

func ExamplePermit_Charge() {
	engine := must(resilience.Open(resilience.Text(`limit = [{resource = "tokens", rate = "9000/min", per = "key"}]`), nil))
	defer engine.Close()
	tokens := must(engine.Guard("tokens"))

	call := resilience.Call{Keys: []string{"ann"}, Cost: 50}
	permit, err := tokens.EnterWith(call)
	if err == nil {
		permit.Charge(call, 700) // The true cost, known after the work.
		permit.Succeed()
	}
	quota, err := tokens.Quota(call)
	fmt.Println(quota.Remaining, "of", quota.Limit, err)
	// Output: 8300 of 9000 <nil>
}

func ExampleEngine_Middleware() {
	engine := must(resilience.Open(resilience.Text(`
		limit = [{resource = "GET /search", rate = "1/h", per = "key"}]
	`), nil))
	defer engine.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /search", func(w http.ResponseWriter, r *http.Request) {})
	mux.Handle("GET /metrics", engine.MetricsHandler())
	handler := engine.Middleware(&resilience.MiddlewareOptions{
		Exempt:         []string{"GET /metrics"},
		TrustedProxies: []string{"10.0.0.0/8"},
	})(mux)

	client := &http.Client{Transport: &resilience.Transport{Engine: engine}}

	server := httptest.NewServer(handler)
	defer server.Close()
	for range 2 {
		response := must(client.Get(server.URL + "/search"))
		response.Body.Close()
		fmt.Println(response.Status)
	}
	// Output:
	// 200 OK
	// 429 Too Many Requests
}

func ExampleEngine_Middleware_stripPrefix() {
	engine := must(resilience.Open(resilience.Text(`limit = [{resource = "GET /{id}", rate = "0/s"}]`), nil))
	defer engine.Close()
	api := http.NewServeMux()
	api.HandleFunc("GET /{id}", func(w http.ResponseWriter, r *http.Request) {})

	guard := engine.Middleware(nil)
	site := http.NewServeMux()
	site.Handle("/api/", http.StripPrefix("/api", guard(api)))
	handler := guard(site)

	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest("GET", "/api/7", nil))
	fmt.Println(response.Code)
	// Output: 429
}

func ExampleEngine_Middleware_timeoutHandler() {
	engine := must(resilience.Open(resilience.Text(`limit = [{resource = "/", rate = "0/s"}]`), nil))
	defer engine.Close()
	guard, mux := engine.Middleware(nil), http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {})
	logging := func(next http.Handler) http.Handler { return http.HandlerFunc(next.ServeHTTP) }

	handler := logging(http.TimeoutHandler(guard(mux), time.Minute, ""))

	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest("GET", "/", nil))
	fmt.Println(response.Code)
	// Output: 429
}

func ExampleBuild() {
	engine := must(resilience.Open(resilience.Rules{}, nil))
	defer engine.Close()

	rules, err := resilience.Build(resilience.Rule{Kind: "timeout", Settings: resilience.Settings{
		"resource": "payments", "after": 800 * time.Millisecond,
	}})
	if err == nil {
		err = engine.Load(rules.Source("code"))
	}
	fmt.Println(err, must(must(engine.Guard("payments")).Enter()).Timeout())
	// Output: <nil> 800ms
}

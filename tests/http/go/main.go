// The server for the table of HTTP cases, on the framework that its argument names: mux, chi or gin.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"path"
	"strconv"
	"time"

	"libresilience.invalid/resilience"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, text) }
}

func hasSlept(r *http.Request, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-r.Context().Done():
		return false
	}
}

func main() {
	engine := must(resilience.Open(resilience.Files(os.Getenv("RULES")), nil))
	options := resilience.MiddlewareOptions{
		TrustedProxies: []string{"127.0.0.1"},
		Exempt:         []string{"/items/free", "/metrics"},
	}
	handler := frameworks[os.Args[1]].build(engine, options, routes{
		"/limited":    say("limited"),
		"/items/{id}": say("item"),
		"/items/free": say("free"),
		"/metrics":    engine.MetricsHandler().ServeHTTP,
		"/broken":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) },
		"/raise":      func(http.ResponseWriter, *http.Request) { panic("the handler failed") },
		"/status/{code}": func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(must(strconv.Atoi(path.Base(r.URL.Path))))
		},
		"/inner": func(w http.ResponseWriter, r *http.Request) {
			if err := must(engine.Guard("inner")).Wait(r.Context()); err != nil {
				resilience.Refuse(w, r, err)
			}
		},
		"/stream": func(w http.ResponseWriter, r *http.Request) {
			for sent := 0; sent < 500 && hasSlept(r, 20*time.Millisecond); sent++ {
				io.WriteString(w, "chunk")
				w.(http.Flusher).Flush()
			}
		},
		"/slow": func(w http.ResponseWriter, r *http.Request) {
			if hasSlept(r, 300*time.Millisecond) {
				io.WriteString(w, "slow")
			}
		},
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), handler))
}

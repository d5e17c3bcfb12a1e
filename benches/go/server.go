package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"

	"libresilience.invalid/resilience"
)

const (
	serverPeer   = "go-limiter's httplimit"
	connections  = 16
	serverRounds = 101
	// Rounds are short, so that a noisy spell hits the contenders alike.
	requestsInRound = 100
	reply           = "an item"
)

// limitedServers gives one router bare, and with a limit for each client: ours, and the peer's.
func limitedServers() (bare, ours, peer http.Handler) {
	mux := http.NewServeMux()
	for route := range 20 {
		mux.HandleFunc(fmt.Sprintf("GET /items%d/{id}", route), func(w http.ResponseWriter, _ *http.Request) {
			io.WriteString(w, reply)
		})
	}
	bare = mux
	engine := must(resilience.Open(resilience.Text(
		`limit = [{resource = "GET /items7/{id}", rate = "10000000/s", burst = 10000000, per = "key"}]`), nil))
	store := must(memorystore.New(&memorystore.Config{Tokens: 10_000_000, Interval: time.Second}))
	return bare, engine.Middleware(nil)(bare), must(httplimit.NewMiddleware(store, httplimit.IPKeyFunc())).Handle(bare)
}

// A sink is a ResponseWriter with no connection.
type sink struct {
	header  http.Header
	written int
}

func (s *sink) Header() http.Header                  { return s.header }
func (s *sink) WriteHeader(int)                      {}
func (s *sink) Write(bytes []byte) (int, error)      { s.written = len(bytes); return s.written, nil }
func (s *sink) WriteString(text string) (int, error) { s.written = len(text); return s.written, nil }

func handling(handler http.Handler) call {
	request := httptest.NewRequest("GET", "/items7/42", nil)
	return func(int) bool {
		response := &sink{header: http.Header{}}
		request.Pattern = ""
		handler.ServeHTTP(response, request)
		return response.written == len(reply)
	}
}

type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(reply))}, nil
}

func sending(transport http.RoundTripper) call {
	request := must(http.NewRequest("GET", "http://prices.example/", nil))
	return func(int) bool {
		body := must(transport.RoundTrip(request)).Body
		defer body.Close()
		return must(io.Copy(io.Discard, body)) == int64(len(reply))
	}
}

func adapters(t *table) {
	bare, ours, peer := limitedServers()
	t.run(contest{
		name: "net/http middleware's overhead", threads: oneThread,
		bare: handling(bare), ours: handling(ours), peers: map[string]call{serverPeer: handling(peer)},
	})

	engine := must(resilience.Open(resilience.Text(`breaker = [{resource = "prices.example", error_ratio = 0.5}]`), nil))
	breaker := circuitbreaker.NewBuilder[*http.Response]().WithFailureRateThreshold(0.5, 20, 10*time.Second).Build()
	t.run(contest{
		name: "net/http transport's overhead", threads: oneThread, goal: 2,
		bare: sending(answering{}), ours: sending(&resilience.Transport{Engine: engine, Base: answering{}}),
		peers: map[string]call{"failsafe-go": sending(failsafehttp.NewRoundTripper(answering{}, breaker))},
	})
}

// load starts a server, and gives a function that times a round of requests over loopback.
func load(handler http.Handler) func() float64 {
	server := httptest.NewServer(handler)
	var wires [connections]net.Conn
	for at := range wires {
		wires[at] = must(net.Dial("tcp", server.Listener.Addr().String()))
	}
	request := []byte("GET /items7/42 HTTP/1.1\r\nHost: shop.example\r\n\r\n")
	return func() float64 {
		start := time.Now()
		race(connections, func(thread, _ int) {
			var response [1024]byte
			for range requestsInRound {
				must(wires[thread].Write(request))
				if got := response[:must(wires[thread].Read(response[:]))]; !bytes.HasSuffix(got, []byte(reply)) {
					log.Fatalf("the server answered %q", got)
				}
			}
		})
		return float64(time.Since(start)) / (connections * requestsInRound)
	}
}

// wholeServer gives the time that a middleware adds to each request of a server that is never idle.
func wholeServer(t *table) {
	const name = "whole net/http server, time added to a request"
	if !t.only.MatchString(name) {
		return
	}
	bare, ours, peer := limitedServers()
	timeBare, timeOurs, timePeer := load(bare), load(ours), load(peer)
	var bareNs, oursNs, peerNs []float64
	for range serverRounds {
		withOurs, without, withPeer := timeOurs(), timeBare(), timePeer()
		bareNs, oursNs, peerNs = append(bareNs, without), append(oursNs, withOurs-without), append(peerNs, withPeer-without)
	}
	t.add(row{Case: name, Threads: connections, OursNs: median(oursNs), Peer: serverPeer, PeerNs: median(peerNs), Goal: 2})
	lost := func(addedNs []float64) float64 { return 100 * median(addedNs) / (median(bareNs) + median(addedNs)) }
	fmt.Printf("Of %.0f requests a second, ours costs %.1f%% and the peer's %.1f%%.\n",
		1e9/median(bareNs), lost(oursNs), lost(peerNs))
}

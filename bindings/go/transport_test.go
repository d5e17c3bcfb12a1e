package resilience_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

func (r rig) client(t *testing.T) *http.Client {
	client := &http.Client{
		Transport: &resilience.Transport{Engine: r.engine, Resource: namedR, Base: &http.Transport{}},
	}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// flaky gives the URL of a server that is unavailable twice, and then echoes.
func flaky(t *testing.T, retryAfter string) string {
	var requests atomic.Int32
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body := must(io.ReadAll(request.Body))
		if requests.Add(1) <= 2 {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		w.Write(body)
	})).URL
}

func TestOnlyRequestsThatAreSafeToRepeatAreRetried(t *testing.T) {
	send := func(method string, body io.Reader, isSafe func(*http.Request) bool) (int, counts) {
		r := newRig(t, retrying)
		client := r.client(t)
		client.Transport.(*resilience.Transport).IsSafeToRepeat = isSafe
		response := must(client.Do(must(http.NewRequest(method, flaky(t, ""), body))))
		equal(t, bodyOf(response), "order")
		return response.StatusCode, r.counts()
	}
	status, seen := send("PUT", strings.NewReader("order"), nil)
	equal(t, status, 200)
	equal(t, seen, counts{failed: 2, succeeded: 1})
	status, seen = send("POST", strings.NewReader("order"), nil)
	equal(t, status, 503)
	equal(t, seen, counts{failed: 1})
	status, _ = send("POST", strings.NewReader("order"), func(*http.Request) bool { return true })
	equal(t, status, 200)
	status, _ = send("PUT", io.MultiReader(strings.NewReader("order")), nil)
	equal(t, status, 503)
}

func TestRetryAfterIsHeeded(t *testing.T) {
	slept := func(retryAfter string) time.Duration {
		r := newRig(t, `retry = [{resource = "r", attempts = 2, backoff = "1ms", jitter = false}]`)
		bodyOf(must(r.client(t).Get(flaky(t, retryAfter))))
		return r.clock.Now()
	}
	equal(t, slept("7"), 7*time.Second)
	equal(t, slept("-7"), time.Millisecond)
	equal(t, slept("soon"), time.Millisecond)
	equal(t, slept("99999999999999999999999"), 0)
	byDate := slept(time.Now().Add(time.Minute).UTC().Format(http.TimeFormat))
	equal(t, byDate > time.Second && byDate <= time.Minute, true)
}

type noticedClose struct {
	io.Reader
	isClosed bool
}

func (n *noticedClose) Close() error { n.isClosed = true; return nil }

func TestAServerThatDropsConnectionsOpensItsHostsBreaker(t *testing.T) {
	r := newRig(t, `breaker = [{pattern = '127\.0\.0\.1:.*', consecutive_errors = 2}]
		retry = [{pattern = ".*", attempts = 2}]`)
	broken := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("broken") }))
	client := &http.Client{Transport: &resilience.Transport{Engine: r.engine}}
	_, err := client.Get(broken.URL)
	is(t, err, io.EOF)

	body := &noticedClose{Reader: strings.NewReader("order")}
	_, err = client.Post(broken.URL, "", body)
	is(t, err, resilience.ErrBreakerOpen)
	equal(t, body.isClosed, true)
	equal(t, bodyOf(must(client.Post(flaky(t, ""), "", strings.NewReader("other host")))), "other host")
}

// stalling gives the URL of a server that hangs: at "/body" after its header, elsewhere before.
func stalling(t *testing.T) string {
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/body" {
			w.(http.Flusher).Flush()
		}
		<-request.Context().Done()
	})).URL
}

func TestAResponseHoldsItsPermitUntilItsBodyEnds(t *testing.T) {
	r := newRig(t, oneSeat)
	client, url := r.client(t), stalling(t)+"/body"
	response := must(client.Get(url))
	_, err := client.Get(url)
	is(t, err, resilience.ErrBulkheadFull)
	response.Body.Close()
	response.Body.Close()
	equal(t, r.counts(), counts{succeeded: 1})

	ctx, cancel := context.WithCancel(background)
	must(client.Do(must(http.NewRequestWithContext(ctx, "GET", url, nil))))
	cancel()
	r.settlesAt(t, counts{succeeded: 1, cancelled: 1})
}

func TestTheTimeoutCoversTheHeaderAndTheBody(t *testing.T) {
	r := newRealRig(t, `timeout = [{resource = "r", after = "20ms"}]`)
	_, err := r.client(t).Get(stalling(t))
	is(t, err, resilience.ErrTimeout)
	equal(t, os.IsTimeout(err), true)
	r.settlesAt(t, counts{timedOut: 1})

	r = newRig(t, timed)
	response := must(r.client(t).Get(stalling(t) + "/body"))
	r.clock.Advance(time.Second)
	reading := start(func() (int, error) { return response.Body.Read(make([]byte, 1)) })
	eventually(t, func() bool { r.clock.Advance(time.Second); return len(reading) == 1 })
	is(t, <-reading, resilience.ErrTimeout)
	r.settlesAt(t, counts{timedOut: 1})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	return send(request)
}

// A trickle gives a byte every 40 ms, for as long as its context lasts.
type trickle struct {
	ctx   context.Context
	clock *resilience.ManualClock
}

func (s trickle) Read([]byte) (int, error) {
	s.clock.Advance(40 * time.Millisecond)
	return 1, s.ctx.Err()
}

func TestABodyThatTricklesInTimesOut(t *testing.T) {
	r := newRig(t, timed)
	client := r.client(t)
	client.Transport.(*resilience.Transport).Base = roundTripper(func(request *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, Body: io.NopCloser(trickle{request.Context(), r.clock})}, nil
	})
	_, err := io.ReadAll(must(client.Get("http://upstream.invalid")).Body)
	is(t, err, resilience.ErrTimeout)
	r.settlesAt(t, counts{timedOut: 1})
}

func TestOurOwnPoolAndOurOwnReadingAreNotTheServersTime(t *testing.T) {
	r := newRig(t, timed+slowCalls)
	client := r.client(t)
	client.Transport.(*resilience.Transport).Base = &http.Transport{MaxConnsPerHost: 1}
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "body") })).URL
	first := must(client.Get(url))

	isQueued := make(chan struct{}, 1)
	ctx := httptrace.WithClientTrace(background, &httptrace.ClientTrace{GetConn: func(string) { isQueued <- struct{}{} }})
	second := start(func() (int, error) {
		return len(bodyOf(must(client.Do(must(http.NewRequestWithContext(ctx, "GET", url, nil)))))), nil
	})
	<-isQueued
	r.clock.Advance(time.Minute)
	equal(t, bodyOf(first), "body")
	is(t, <-second, nil)
	equal(t, r.counts(), counts{succeeded: 2})
	equal(t, must(r.Stats()).Breaker, resilience.StateClosed)
}

// answering gives a client whose every request gets this status and Retry-After.
func (r rig) answering(status int, retryAfter string) *http.Client {
	return &http.Client{Transport: &resilience.Transport{
		Engine: r.engine,
		Base: roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}}, nil
		}),
	}}
}

func TestEverySpellingOfAHostPassesItsRules(t *testing.T) {
	client := newRig(t, shut).answering(200, "")
	for _, url := range []string{"http://r", "http://R", "http://r:80", "https://r.:443/", "http://ann@r:"} {
		_, err := client.Get(url)
		is(t, err, resilience.ErrRateLimited)
	}
	equal(t, must(client.Get("http://r:81")).StatusCode, 200)
}

func TestA429IsNeutralAndRetried(t *testing.T) {
	r := newRig(t, fragile+`retry = [{resource = "r", attempts = 2}]`)
	equal(t, must(r.answering(429, "1.5").Get("http://r")).StatusCode, 429)
	equal(t, r.counts(), counts{cancelled: 2})
	equal(t, r.clock.Now(), 1500*time.Millisecond)
}

func TestABodyThatBreaksOffIsAFailure(t *testing.T) {
	r := newRig(t, "[]")
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
	}))
	_, err := io.ReadAll(must(r.client(t).Get(server.URL)).Body)
	is(t, err, io.ErrUnexpectedEOF)
	equal(t, r.counts(), counts{failed: 1})
}

func TestAnUpgradeWorksThroughTheTransportAndTheMiddleware(t *testing.T) {
	near, far := newRig(t, timed), newRig(t, "[]")
	server := far.serve(t, func(w http.ResponseWriter, _ *http.Request) {
		connection, _, _ := w.(http.Hijacker).Hijack()
		defer connection.Close()
		io.WriteString(connection, "HTTP/1.1 101 Go on\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		io.CopyN(connection, connection, 4)
	})
	request := must(http.NewRequest("GET", server.URL, nil))
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	response := must(near.client(t).Do(request))
	io.WriteString(response.Body.(io.Writer), "ping")
	equal(t, bodyOf(response), "ping")
	near.settlesAt(t, counts{succeeded: 1})
	far.settlesAt(t, counts{succeeded: 1})
}

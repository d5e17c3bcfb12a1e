package resilience_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

const ms = time.Millisecond

// An upload is empty, and runs a function when it is read.
type upload func()

func (take upload) Read([]byte) (int, error) { take(); return 0, io.EOF }

func (r rig) uploadOf(took time.Duration) upload { return func() { r.clock.Advance(took) } }

func (r rig) post(body io.Reader, handler http.HandlerFunc) int {
	response := httptest.NewRecorder()
	r.engine.Middleware(&resilience.MiddlewareOptions{Resource: namedR})(handler).
		ServeHTTP(response, httptest.NewRequest("POST", "/", body))
	return response.Code
}

func TestAServerGetsItsWholeTimeoutAfterASlowUpload(t *testing.T) {
	for _, uploading := range []time.Duration{70 * ms, time.Hour} {
		for serving, want := range map[time.Duration]counts{99 * ms: {succeeded: 1}, 100 * ms: {timedOut: 1}} {
			r := newRig(t, timed)
			client := r.client(t)
			client.Transport.(*resilience.Transport).Base = roundTripper(func(request *http.Request) (*http.Response, error) {
				must(io.ReadAll(request.Body))
				if r.clock.Advance(serving); request.Context().Err() != nil {
					return nil, request.Context().Err()
				}
				return &http.Response{StatusCode: 200}, nil
			})
			_, err := client.Post("http://r", "", r.uploadOf(uploading))
			equal(t, err == nil, want.succeeded == 1)
			equal(t, r.counts(), want)
		}
	}
}

func TestAReaderThatStartsLateGetsTheWholeBody(t *testing.T) {
	r := newRig(t, timed)
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Write(make([]byte, 1<<20)) }))
	response := must(r.client(t).Get(server.URL))
	r.clock.Advance(time.Hour)
	equal(t, len(bodyOf(response)), 1<<20)
	equal(t, r.counts(), counts{succeeded: 1})
}

func TestAConnectionThatIsNeverMadeDoesNotHoldUpThoseQueuedBehindIt(t *testing.T) {
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	r := newRealRig(t, `timeout = [{resource = "r", after = "10ms"}]`)
	client := r.client(t)
	client.Transport.(*resilience.Transport).Base = &http.Transport{MaxConnsPerHost: 1}
	client.Timeout = 20 * time.Second
	for range 3 {
		_, err := client.Get("https://" + silent.Addr().String())
		is(t, err, resilience.ErrTimeout)
	}
	equal(t, r.counts(), counts{timedOut: 3})
}

func TestAHandlerGetsItsWholeTimeoutUnlessItsClientTakesLongerThanThat(t *testing.T) {
	for _, c := range []struct {
		uploading, serving time.Duration
		status             int
		want               counts
	}{
		{40 * ms, 99 * ms, 200, counts{succeeded: 1}},
		{99 * ms, 99 * ms, 200, counts{succeeded: 1}},
		{150 * ms, 49 * ms, 200, counts{succeeded: 1}},
		{70 * ms, 100 * ms, 504, counts{timedOut: 1}},
		{100 * ms, 100 * ms, 504, counts{timedOut: 1}},
		{110 * ms, 90 * ms, 504, counts{cancelled: 1}},
		{200 * ms, 0, 504, counts{cancelled: 1}},
		// This handler ignores its context.
		{time.Hour, 100 * ms, 504, counts{timedOut: 1}},
	} {
		r := newRig(t, timed)
		equal(t, r.post(r.uploadOf(c.uploading), func(_ http.ResponseWriter, request *http.Request) {
			must(io.ReadAll(request.Body))
			r.clock.Advance(c.serving)
		}), c.status)
		equal(t, r.counts(), c.want)
	}
}

func TestAnErrorIsNoFailureIfASlowClientHasUsedUpTheFirstDeadline(t *testing.T) {
	for uploading, want := range map[time.Duration]counts{70 * ms: {failed: 1}, 100 * ms: {cancelled: 1}} {
		r := newRig(t, timed)
		r.post(r.uploadOf(uploading), func(w http.ResponseWriter, request *http.Request) {
			must(io.ReadAll(request.Body))
			w.WriteHeader(http.StatusBadGateway)
		})
		equal(t, r.counts(), want)
	}
}

func TestAHandlersDeadlineIsTheLatestThatItsClientCanMakeIt(t *testing.T) {
	r := newRealRig(t, `timeout = [{resource = "r", after = "1h"}]`)
	equal(t, r.post(upload(func() { time.Sleep(5 * ms) }), func(_ http.ResponseWriter, request *http.Request) {
		before, _ := request.Context().Deadline()
		equal(t, time.Until(before).Round(time.Hour), 2*time.Hour)
		must(io.ReadAll(request.Body))
		after, _ := request.Context().Deadline()
		equal(t, after, before)
	}), 200)
}

func TestTheDeadlineOfARequestWithNoBodyIsItsTimeout(t *testing.T) {
	r := newRealRig(t, `timeout = [{resource = "r", after = "1h"}]`)
	var left time.Duration
	r.post(http.NoBody, func(_ http.ResponseWriter, request *http.Request) {
		deadline, _ := request.Context().Deadline()
		left = time.Until(deadline)
	})
	equal(t, left.Round(time.Minute), time.Hour)
}

func TestASlowClientDoesNotStretchAHandlersOwnTimeout(t *testing.T) {
	r := newRealRig(t, `timeout = [{resource = "r", after = "200ms"}]`)
	var own context.Context
	r.post(upload(func() { <-own.Done() }), func(_ http.ResponseWriter, request *http.Request) {
		var cancel context.CancelFunc
		own, cancel = context.WithTimeout(request.Context(), 210*ms)
		defer cancel()
		must(io.ReadAll(request.Body))
	})
	// The rule's timeout would have given its own cause.
	equal(t, context.Cause(own), context.DeadlineExceeded)
}

func TestAHandlersCallsWaitNoLongerThanItsTimeout(t *testing.T) {
	r := newRealRig(t, `timeout = [{resource = "r", after = "10s"}]
		limit = [{resource = "inner", rate = "4/min", burst = 1, max_wait = "1h"}]`)
	inner := must(r.engine.Guard("inner"))
	r.post(nil, func(_ http.ResponseWriter, request *http.Request) {
		is(t, inner.Wait(request.Context()), nil)
		is(t, inner.Wait(request.Context()), resilience.ErrRateLimited)
	})
	equal(t, r.counts(), counts{succeeded: 1})
}

func TestAContextThatIsMadeFromAHandlersEndsPastItsDeadline(t *testing.T) {
	r := newRealRig(t, `timeout = [{resource = "r", after = "5ms"}]`)
	equal(t, r.post(nil, func(_ http.ResponseWriter, request *http.Request) {
		ctx, cancel := context.WithTimeout(request.Context(), time.Hour)
		defer cancel()
		_, err := untilDone(ctx)
		is(t, err, context.DeadlineExceeded)
		is(t, context.Cause(ctx), resilience.ErrTimeout)
	}), 504)
	equal(t, r.counts(), counts{timedOut: 1})
}

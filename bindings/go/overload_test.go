package resilience_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

func TestARetryAfterHoldsLaterRequestsBack(t *testing.T) {
	r := newRig(t, `throttle = [{resource = "r"}]`)
	client := r.answering(429, "30")
	equal(t, must(client.Get("http://r")).StatusCode, 429)
	_, err := client.Get("http://r")
	is(t, err, resilience.ErrThrottled)
	equal(t, must(r.Stats()).RefusedBy, resilience.Refusals{Throttle: 1})
	r.clock.Advance(time.Hour)
	equal(t, must(client.Get("http://r")).StatusCode, 429)
}

func TestNestedCallsInheritAPriorityAndGoFirstInAQueue(t *testing.T) {
	inherit := map[string]func(*resilience.Engine, resilience.Priority, func(context.Context)){
		"a context": func(_ *resilience.Engine, priority resilience.Priority, nested func(context.Context)) {
			nested(resilience.WithPriority(background, priority))
		},
		"a protected call": func(engine *resilience.Engine, priority resilience.Priority, nested func(context.Context)) {
			resilience.DoWith(background, must(engine.Guard("outer")), policy{Call: resilience.Call{Priority: priority}},
				func(ctx context.Context) (int, error) { nested(ctx); return 0, nil })
		},
		"a request": func(engine *resilience.Engine, priority resilience.Priority, nested func(context.Context)) {
			engine.Middleware(&resilience.MiddlewareOptions{
				Call: func(*http.Request) resilience.Call { return resilience.Call{Priority: priority} },
			})(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) { nested(request.Context()) })).
				ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/", nil))
		},
	}
	for name, under := range inherit {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, queueOf(1, 1))
			seat := must(r.Enter())
			normal := r.waitInLine(t, background, resilience.DoWith[int])
			// The queue is full for normal calls, and has its one place for a critical one.
			critical := make(chan error, 2)
			for range 2 {
				go under(r.engine, resilience.PriorityCritical, func(ctx context.Context) { critical <- r.Wait(ctx) })
			}
			is(t, <-critical, resilience.ErrBulkheadFull)
			is(t, seat.Succeed(), nil)
			is(t, <-critical, nil)
			<-normal
		})
	}
}

func TestAnAutomaticBulkheadShowsItsSize(t *testing.T) {
	rules := must(resilience.Build(resilience.Rule{
		Kind: "bulkhead", Settings: resilience.Settings{"resource": "r", "max": "auto", "at_most": 5},
	}))
	engine := open(t, rules, nil)
	equal(t, must(must(engine.Guard("r")).Stats()).AutoMax, 5)
	equal(t, must(engine.Stats()).Resources[0].AutoMax, 5)
}

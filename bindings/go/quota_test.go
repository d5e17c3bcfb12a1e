package resilience_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

func TestAQuotaIsReadChargedAndReset(t *testing.T) {
	r := newRig(t, `limit = [{resource = "r", rate = "100/min", per = "key", entrance = "api"}]`)
	ctx := resilience.WithEntrance(background, "api")
	call := resilience.Call{Keys: []string{"ann"}, Cost: 10}
	whole := resilience.Call{Keys: []string{"ann"}, Entrance: "api"}

	permit := must(r.AcquireWith(ctx, call))
	quota := must(permit.Quota(call))
	equal(t, fmt.Sprint(quota.Limit, quota.Remaining, quota.Period), "100 90 1m0s")
	equal(t, quota.ResetAfter >= time.Minute, true)
	is(t, permit.Charge(call, 95), nil)
	is(t, permit.Succeed(), nil)
	is(t, permit.Charge(call, 1), resilience.ErrStale)
	equal(t, must(r.Quota(whole)).Remaining, 5)

	var refusal *resilience.RejectedError
	equal(t, errors.As(r.WaitWith(ctx, call), &refusal), true)
	equal(t, must(refusal.Quota(call)).Remaining, 5)

	is(t, r.Reset(whole), nil)
	equal(t, must(r.Quota(whole)).Remaining, 100)
	_, err := r.Quota(call)
	is(t, err, resilience.ErrNoLimit)
}

func TestTheMiddlewareSendsAQuotaOnlyIfAsked(t *testing.T) {
	r := newRig(t, `limit = [{resource = "http", rate = "2/min", per = "key"}]`)
	headersOf := func(style resilience.HeaderStyle) string {
		response := httptest.NewRecorder()
		r.engine.Middleware(&resilience.MiddlewareOptions{QuotaHeaders: style})(http.HandlerFunc(sayNothing)).
			ServeHTTP(response, httptest.NewRequest("GET", "/", nil))
		header := response.Header()
		return fmt.Sprint(response.Code, header["X-Ratelimit-Remaining"], len(header["Ratelimit"]))
	}
	equal(t, headersOf(resilience.HeadersLegacy), "200 [1] 0")
	equal(t, headersOf(0), "200 [] 0")
	equal(t, headersOf(resilience.HeadersLegacy+resilience.HeadersIETF), "429 [0] 1")
}

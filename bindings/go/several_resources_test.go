package resilience_test

import (
	"fmt"
	"net/http"
	"testing"

	"libresilience.invalid/resilience"
)

var resourcesOfARequest = []string{"r", "GET /items/{id}", "/items/{id}"}

// siteInASite guards each route, inside a middleware for the whole service, whose resource is "r".
func siteInASite(outer, inner *resilience.Engine, handler http.HandlerFunc) http.Handler {
	routes := inner.Middleware(&resilience.MiddlewareOptions{QuotaHeaders: resilience.HeadersLegacy})
	whole := outer.Middleware(&resilience.MiddlewareOptions{QuotaHeaders: resilience.HeadersLegacy, Resource: namedR})
	return whole(routes(muxOf("/items/{id}", handler)))
}

func threeStatuses(handler http.Handler) string {
	return fmt.Sprint(get(background, handler).Code, get(background, handler).Code, get(background, handler).Code)
}

func TestEachResourceOfARequestIsInboundAndSystemRulesCountItOnce(t *testing.T) {
	const rules = `system = {max_rate = "2/h"}
		limit = [{resource = "GET /items/{id}", rate = "9/h"}, {resource = "/items/{id}", rate = "9/h"},
			{pattern = ".*", rate = "0/s", outbound_only = true}]`
	engine := newRig(t, rules).engine
	equal(t, threeStatuses(siteInASite(engine, engine, sayNothing)), "200 200 503")
	equal(t, threeStatuses(siteInASite(newRig(t, "[]").engine, newRig(t, rules).engine, sayNothing)), "200 200 503")

	r, call := newRig(t, rules), resilience.Call{Inbound: true}
	outer := must(r.BeginRPC(background, call))
	must(r.BeginRPC(outer.Context(), call))
	must(r.BeginRPC(background, call))
	_, err := r.BeginRPC(background, call)
	is(t, err, resilience.ErrOverloaded)
}

func TestSystemRulesCountARequestThatAnInnerMiddlewareTakesOver(t *testing.T) {
	r := newRig(t, `system = {max_rate = "3/h", max_in_flight = 1}
		limit = [{resource = "/items/{id}", rate = "9/h", per = "key"}]`)
	inner := r.engine.Middleware(&resilience.MiddlewareOptions{
		Call: func(*http.Request) resilience.Call { return resilience.Call{Keys: []string{"ann"}} },
	})(muxOf("/items/{id}", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		is(t, r.AllowWith(resilience.Call{Inbound: true, Cost: 1}), resilience.ErrOverloaded)
	})))
	site := r.engine.Middleware(nil)(http.HandlerFunc(inner.ServeHTTP))
	equal(t, threeStatuses(site), "200 200 200")
	equal(t, get(background, site).Code, 503)
}

func TestTheQuotaThatIsSentIsTheTightestOfAllARequestsResources(t *testing.T) {
	for _, tightest := range resourcesOfARequest {
		rules := fmt.Sprintf("[[limit]]\nresource = %q\nrate = '2/h'\n", tightest)
		for _, resource := range resourcesOfARequest {
			rules += fmt.Sprintf("[[limit]]\nresource = %q\nrate = '9/h'\n", resource)
		}
		engine := newRig(t, rules).engine
		site := siteInASite(engine, engine, sayNothing)
		for _, remaining := range []string{"1", "0", "0"} {
			equal(t, tightest+get(background, site).Header().Get("X-RateLimit-Remaining"), tightest+remaining)
		}
	}
}

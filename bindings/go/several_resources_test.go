package resilience_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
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

func TestARequestThatALaterResourceRefusesUsesUpNothing(t *testing.T) {
	for _, earlier := range []string{
		`system = {max_rate = "2/h"}`,
		`limit = [{resource = "r", rate = "2/h", per = "key"}]`,
		`limit = [{resource = "/items/{id}", rate = "2/h"}]`,
		`limit = [{resource = "/items/{id}", rate = "2/h", burst = 2, per = "key"}]`,
		`limit = [{resource = "/items/{id}", rate = "2/h", per = "origin"}]`,
	} {
		for _, wait := range []string{"", `, queue = 1, max_wait = "1ms"`} {
			engine := newRealRig(t, earlier+"\n"+`bulkhead = [{resource = "GET /items/{id}", max = 1`+wait+`}]`).engine
			site, ctx := siteInASite(engine, engine, sayNothing), resilience.WithOrigin(background, "web")
			seat := must(must(engine.Guard("GET /items/{id}")).Enter())
			refused := fmt.Sprint(get(ctx, site).Code, get(ctx, site).Code, get(ctx, site).Code)
			equal(t, earlier+refused, earlier+"503 503 503")
			is(t, seat.Succeed(), nil)
			equal(t, earlier+fmt.Sprint(get(ctx, site).Code, get(ctx, site).Code), earlier+"200 200")
			equal(t, get(ctx, site).Code != 200, true)
			// This shows that the request had passed its route before it was refused.
			equal(t, countsOf(must(engine.Guard("/items/{id}"))).cancelled, 3)
		}
	}
}

func TestALaterRefusalGivesBackTheWholeCostAndTheSystemRate(t *testing.T) {
	engine := newRig(t, `system = {max_rate = "5/h"}
		limit = [{resource = "GET /a", rate = "5/h", per = "key"}, {resource = "/a", rate = "0/s"}]`).engine
	call := resilience.Call{Keys: []string{"ann"}, Cost: 5}
	site := engine.Middleware(&resilience.MiddlewareOptions{Call: func(*http.Request) resilience.Call { return call }})
	response := httptest.NewRecorder()
	site(muxOf("GET /a", http.HandlerFunc(sayNothing))).ServeHTTP(response, httptest.NewRequest("GET", "/a", nil))
	equal(t, response.Code, 429)
	call.Inbound = true
	is(t, must(engine.Guard("GET /a")).AllowWith(call), nil)
}

func TestARefusalInsideAHandlerStaysCharged(t *testing.T) {
	for _, resource := range resourcesOfARequest {
		engine := newRig(t, fmt.Sprintf(`limit = [{resource = %q, rate = "2/h"}]
			breaker = [{resource = "db", force = "open"}]`, resource)).engine
		equal(t, threeStatuses(siteInASite(engine, engine, func(w http.ResponseWriter, r *http.Request) {
			resilience.Refuse(w, r, must(engine.Guard("db")).Wait(r.Context()))
		})), "503 503 429")
	}
}

func TestAnRPCIsRefundedIfAnInnerInterceptorRefusesItButNotIfItsHandlerIsRefused(t *testing.T) {
	for isInbound, remaining := range map[bool]uint64{true: 2, false: 1} {
		r := newRig(t, `limit = [{resource = "r", rate = "2/h", per = "key"}, {resource = "inner", rate = "0/s"}]`)
		call := resilience.Call{Keys: []string{"ann"}, Inbound: true}
		outer := must(r.BeginRPC(background, call))
		_, err := must(r.engine.Guard("inner")).BeginRPC(outer.Context(), resilience.Call{Inbound: isInbound})
		outer.End(resilience.RPCResult{Err: err, Code: resilience.RPCCode(err)})
		equal(t, must(r.Quota(call)).Remaining, remaining)
	}
}

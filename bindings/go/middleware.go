package resilience

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
)

// MiddlewareOptions say how requests become calls. Each may be left out.
type MiddlewareOptions struct {
	// Router is the ServeMux or chi router to ask for a request's route. It is needed only if other
	// middleware stands between the two.
	Router http.Handler
	// Resource names a request's resource, and should give few different names. By default it is the
	// route, such as "GET /items/{id}", or else "http".
	Resource func(*http.Request) string
	// Exempt lists the routes that are never guarded, such as "/health" or "GET /metrics".
	Exempt []string
	// Call gives a request its keys, origin, cost and priority. If it leaves Keys nil, the key is the
	// client's address.
	Call func(*http.Request) Call
	// TrustedProxies are the peers whose word on the client's address is believed: addresses, networks
	// such as "10.0.0.0/8", "loopback" or "private".
	TrustedProxies []string
	// ForwardedHeader is the header that those proxies write. By default it is X-Forwarded-For.
	ForwardedHeader string
	// QuotaHeaders tell each client where it stands with its tightest limit. By default none are sent.
	QuotaHeaders HeaderStyle
	// Refuse answers a request that is not served. By default it is [Refuse].
	Refuse func(http.ResponseWriter, *http.Request, error)
}

// Middleware guards the requests of a handler or of a whole router. The options may be nil. It panics
// if a trusted proxy cannot be read, as a ServeMux does on a bad pattern.
//
// A request is an inbound call that holds its permit until the handler returns. A panic or a 5xx
// status, other than 501 and 505, counts as a failure. The request's context carries the timeout of
// the rules, and gives the calls made under it the request's origin and priority, and its resource as
// entrance.
//
// Where other middleware hides the router, a request is a call to "http", and also to the route that its
// path matches among those that the rules name or that earlier requests were seen to take.
func (e *Engine) Middleware(options *MiddlewareOptions) func(http.Handler) http.Handler {
	given := *cmp.Or(options, &MiddlewareOptions{})
	if given.Refuse == nil {
		given.Refuse = Refuse
	}
	given.Exempt = slices.Clone(given.Exempt)
	given.ForwardedHeader = http.CanonicalHeaderKey(cmp.Or(given.ForwardedHeader, "X-Forwarded-For"))
	proxies, err := ParseProxies(given.TrustedProxies...)
	if err != nil {
		panic(err)
	}
	shared := &middleware{MiddlewareOptions: given, engine: e, proxies: proxies}
	return func(next http.Handler) http.Handler {
		return &guardedHandler{middleware: shared, next: next, tables: routeTables{engine: e, exempt: given.Exempt}}
	}
}

type middleware struct {
	MiddlewareOptions
	engine   *Engine
	proxies  *Proxies
	warnOnce sync.Once
}

// charges are the resources that one middleware takes a request through.
type charges struct {
	resources []string
	by        *guardedHandler
	outer     *charges
	// room holds the resources of most requests.
	room [2]string
}

type guardedHandler struct {
	*middleware
	next   http.Handler
	tables routeTables
	chi    enclosingChi
	// guardedInside holds the routes that a middleware nearer to their handlers has been seen to guard.
	guardedInside sync.Map
}

func (h *guardedHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	table, err := h.tables.current()
	found := h.find(r.Pattern, r)
	if h.isExempt(found, table, r) {
		h.next.ServeHTTP(w, r)
		return
	}
	if err != nil {
		h.Refuse(w, r, err)
		return
	}
	var call Call
	if h.Call != nil {
		call = h.Call(r)
	}
	if call.Keys == nil {
		call.Keys = h.proxies.ClientKeys(r.RemoteAddr, r.Header[h.ForwardedHeader])
	}

	ctx := r.Context()
	charged := &charges{by: h, outer: chainOf(ctx).charged}
	charged.resources = h.appendResources(charged.room[:0], found, table, r)
	if charged.outer != nil {
		charged.resources = slices.DeleteFunc(charged.resources, charged.takeOver)
		ctx = WithOrigin(ctx, cmp.Or(call.Origin, chainOf(ctx).origin))
	}
	patternBefore := r.Pattern
	h.serve(ctx, w, r, call, charged, charged.resources)
	if found.mayGoOn && h.Resource == nil && r.Pattern != patternBefore && r.Pattern != found.route {
		if table = h.tables.learn(table, r.Pattern, r); table != nil {
			h.chargeLate(found, table, r, chainOf(ctx).complete(call), charged.resources)
		}
	}
}

// find asks the routers behind the middleware, and else the chi router around it.
func (h *guardedHandler) find(route string, r *http.Request) match {
	found := askRouters(h.router(), route, r)
	if found.mayGoOn && found.route == route && (route == "" || isSubtree(route)) {
		found.followChi(h.chi.routeOf(r))
	}
	return found
}

// chargeLate counts, in the limits of a route, the request from which that route was learned.
func (h *guardedHandler) chargeLate(found match, table *routeTable, r *http.Request, call Call, charged []string) {
	call.Inbound = false
	for _, resource := range h.appendResources(nil, found, table, r) {
		if guard, err := h.engine.Guard(resource); err == nil && !slices.Contains(charged, resource) {
			if permit, err := guard.EnterWith(call); err == nil {
				permit.Cancel()
			}
		}
	}
	h.warnOnce.Do(func() {
		slog.Warn("resilience: the middleware cannot see the router, so it learns a route that no rule names "+
			"from its first request; wrap the router itself, or set MiddlewareOptions.Router", "route", r.Pattern)
	})
}

func (h *guardedHandler) router() http.Handler {
	if h.Router != nil {
		return h.Router
	}
	return h.next
}

func (h *guardedHandler) isExempt(found match, table *routeTable, r *http.Request) bool {
	if len(h.Exempt) == 0 {
		return false
	}
	// An exempt "/" is a home page, and not everything that is mounted there.
	routes := slices.DeleteFunc(slices.Clone(found.others), func(route string) bool { return isSameRoute(route, "/") })
	routes = append(routes, found.route)
	// Routers differ on what an oddly escaped path means, so it may not be the exempt one.
	if r.URL.RawPath == "" {
		routes = append(routes, r.URL.Path)
		if found.mayGoOn {
			routes = append(routes, table.match(r)...)
		}
	}
	return slices.ContainsFunc(h.Exempt, func(exempt string) bool {
		return isFor(exempt, r) &&
			slices.ContainsFunc(routes, func(route string) bool { return isSameRoute(route, exempt) })
	})
}

// appendResources adds a request's own resource, and then any other routes whose rules it must pass.
func (h *guardedHandler) appendResources(resources []string, found match, table *routeTable, r *http.Request) []string {
	if h.Resource != nil {
		return append(resources, cmp.Or(h.Resource(r), unrouted))
	}
	// A middleware on the route's own handler is left to guard it.
	inner, isLeft := found.guarded, h.isGuardedInside(found.route)
	if inner != nil && inner.engine == h.engine && inner.Resource == nil {
		isLeft = askRouters(inner.router(), found.route, cmp.Or(found.stripped, r)).route == found.route
	}
	if found.route == "" || isLeft {
		resources = append(resources, unrouted)
	} else {
		resources = append(resources, found.route)
	}
	add := func(route string) {
		_, rest := splitRoute(route)
		for _, name := range table.names[rest] {
			if isFor(name, r) && !slices.Contains(resources, name) && !slices.Contains(h.Exempt, name) &&
				!h.isGuardedInside(name) {
				resources = append(resources, name)
			}
		}
	}
	if inner == nil {
		add(found.route)
	}
	for _, route := range found.others {
		add(route)
	}
	for _, route := range table.infer(found, h.router(), r) {
		add(route)
	}
	return resources
}

func (h *guardedHandler) isGuardedInside(route string) bool {
	_, isGuarded := h.guardedInside.Load(route)
	return isGuarded
}

// takeOver reports whether an outer middleware has charged a route for this request. From now on that
// one leaves the route to the inner one, which knows it better.
func (c *charges) takeOver(route string) (isCharged bool) {
	for outer := c.outer; outer != nil && route != unrouted; outer = outer.outer {
		by := outer.by
		if by == c.by || by.engine != c.by.engine || by.Resource != nil {
			continue
		}
		isCharged = isCharged || slices.Contains(outer.resources, route)
		// The option Resource may give any number of names, which must not all be kept.
		if (isCharged || c.by.Resource == nil) && !by.isGuardedInside(route) {
			by.guardedInside.Store(route, true)
		}
	}
	return isCharged
}

// A passage is what a request needs on its way through one guard, in one allocation.
type passage struct {
	ctx      inboundContext
	attempt  attempt
	recorder recorder
}

// serve takes a request through the guard of each resource in turn, and then to its handler.
func (h *guardedHandler) serve(
	ctx context.Context, w http.ResponseWriter, r *http.Request, call Call, charged *charges, resources []string,
) {
	if len(resources) == 0 {
		served := r.WithContext(ctx)
		defer copyBack(served, r)
		h.next.ServeHTTP(w, served)
		return
	}
	p := &passage{ctx: inboundContext{Context: ctx, chain: *chainOf(ctx)}}
	p.ctx.chain.charged = charged
	a, recorded := &p.attempt, &p.recorder
	guard, err := h.engine.Guard(resources[0])
	if err == nil {
		err = guard.beginIn(&p.ctx, call, a)
		if refusal, _ := err.(*RejectedError); h.QuotaHeaders != 0 {
			whole := chainOf(ctx).complete(call)
			whole.Entrance, whole.Inbound = cmp.Or(whole.Entrance, guard.resource), chainOf(ctx).request == nil
			guard.setQuotaHeaders(w.Header(), h.QuotaHeaders, whole, refusal)
		}
	}
	if err != nil {
		h.Refuse(w, r, err)
		return
	}

	recorded.ResponseWriter, recorded.ctx = w, ctx
	recorded.watch.start(a)
	if hasBody(r) {
		original := r
		r = r.WithContext(r.Context())
		r.Body = recorded.watchBody(r.Body)
		defer copyBack(r, original)
	}
	if ctx = a.ctx; a.stopTimer != nil && len(r.Header["Upgrade"]) > 0 {
		var release context.CancelFunc
		ctx, release = recorded.timeoutUntilHijacked(a)
		defer release()
	}
	told, hasReturned := report{facts: raised}, false
	defer func() { a.end(report{facts: recorded.watch.stop(told.facts)}) }()
	defer func() {
		if hasReturned {
			return
		}
		raisedValue := recover()
		if err, isError := raisedValue.(error); isError && errors.Is(err, ErrRejected) {
			if told.facts = innerRefusal; recorded.status == 0 {
				h.Refuse(w, r, err)
				return
			}
		} else if err == http.ErrAbortHandler {
			told.facts = a.explainServed(failure, true)
		}
		// It is nil after runtime.Goexit, which goes on by itself.
		if raisedValue != nil {
			panic(raisedValue)
		}
	}()
	h.serve(ctx, recorded.writer(), r, call, charged, resources[1:])
	hasReturned = true

	if recorded.status == http.StatusSwitchingProtocols {
		// The client's closing of the connection is how such a request ends.
		told.facts = returned
		return
	}
	told.facts = a.explainServed(outcomeOfStatus(recorded.status), recorded.status >= http.StatusBadRequest)
	if told.facts == raised && recorded.body.hasFailed.Load() {
		told.facts = ignored
	}
	// A handler that gave up with its context may have sent nothing, which would read as 200.
	if recorded.status == 0 && (told.facts == pastTimeout || told.facts == pastDeadline) {
		h.Refuse(recorded, r, timeoutError{guard})
	}
}

// copyBack gives the server's request what the handler has put in its copy. The server removes the
// temporary files of the form that it finds there, and outer middleware reads the pattern.
func copyBack(served, original *http.Request) {
	if served.Pattern != original.Pattern {
		original.Pattern = served.Pattern
	}
	if served.MultipartForm != original.MultipartForm {
		original.MultipartForm = served.MultipartForm
	}
	if served.Form != nil && original.Form == nil {
		original.Form, original.PostForm = served.Form, served.PostForm
	}
}

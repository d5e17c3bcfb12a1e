package resilience

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// MiddlewareOptions say how requests become calls. Each may be left out.
type MiddlewareOptions struct {
	// Router is the ServeMux or chi router to ask for a request's route, where other middleware stands
	// between the two.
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
// if a trusted proxy or an exempt route cannot be read, as a ServeMux does on a bad pattern.
//
// A request is an inbound call that holds its permit until the handler returns. A panic or a 5xx
// status, other than 501 and 505, counts as a failure. The request's context carries the timeout of
// the rules, and gives the calls made under it the request's origin and priority, and its resource as
// entrance.
//
// Where other middleware hides the router, rules are matched against the request's whole path,
// and a warning goes to slog once.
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
		routes, err := e.newRoutes(given.Exempt)
		if err != nil {
			panic(err)
		}
		h := &guardedHandler{middleware: shared, next: next, router: next, routes: routes}
		if given.Router != nil {
			h.router = given.Router
		}
		return h
	}
}

type middleware struct {
	MiddlewareOptions
	engine  *Engine
	proxies *Proxies
	guards  cache[string, []*Guard] // by the names of a finding
	keepers cache[timeoutRoute, http.Handler]
	// warned holds what slog has been told of: a hidden router or TimeoutHandler, and each rule that was
	// not applied.
	warned sync.Map
}

type guardedHandler struct {
	*middleware
	next, router http.Handler
	routes       *routes
	chi          enclosingChi
}

func (h *guardedHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if isTimeoutWriter(w) {
		addWork(r)
		defer endWork(r)
	}
	var matched match
	guards, isUnsure, err := h.guardsOf(r, &matched)
	if err != nil {
		h.Refuse(w, r, err)
		return
	}
	if len(guards) == 0 {
		h.next.ServeHTTP(w, r)
		return
	}
	inherited := chainOf(r.Context())
	p := &passage{by: h, outer: inherited.passage, guards: guards, isUnsure: isUnsure, next: h.next}
	if matched.hasTimeout || h.Resource != nil || h.Router != nil {
		p.next = h.keepingSeats(h.next, r)
	}
	p.ctx.Context, p.ctx.chain = r.Context(), *inherited
	if isUnsure {
		defer p.warnOfGuess(r, matched.unapplied)
	}
	if p.outer != nil {
		p.tightness = p.outer.tightness
		p.takeOver(r, &matched)
	}
	p.serve(w, r)
}

// guardsOf fills in a request's route, and gives its guards. An exempt request has none.
func (h *guardedHandler) guardsOf(r *http.Request, matched *match) (guards []*Guard, isUnsure bool, err error) {
	if h.Resource != nil {
		guards, err = h.chosenGuard(r, matched)
		return guards, false, err
	}
	*matched = h.ask(r)
	key, version := routeKey{r.Method, matched.route, matched.further}, h.routes.rulesVersion()
	// An exemption may name one path of a route.
	mayBeExempt := slices.ContainsFunc(h.Exempt, func(route string) bool { return strings.HasSuffix(route, sentPath(r)) })
	isRouteEnough := !matched.mayGoOn && matched.guarded == nil && !mayBeExempt
	if known, isKnown := h.routes.known.get(key); isKnown && isRouteEnough && known.rulesVersion == version {
		return known.guards, false, nil
	}
	var room [256]byte
	found, err := h.find(r, matched, room[:])
	if err == nil {
		guards, err = h.guardsNamed(found.names)
	}
	if err == nil && isRouteEnough {
		h.routes.known.put(key, knownRoute{version, guards})
	}
	return guards, found.isUnsure, err
}

// chosenGuard gives the guard that the option Resource names, unless the request is exempt.
func (h *guardedHandler) chosenGuard(r *http.Request, matched *match) ([]*Guard, error) {
	if len(h.Exempt) > 0 {
		var room [256]byte
		*matched = h.ask(r)
		if found, err := h.find(r, matched, room[:]); err != nil || found.names == "" {
			return nil, err
		}
	}
	guard, err := h.engine.Guard(cmp.Or(h.Resource(r), unrouted))
	return []*Guard{guard}, err
}

// find asks the library for the resources of a request with this route.
func (h *guardedHandler) find(r *http.Request, matched *match, room []byte) (finding, error) {
	// A middleware on the route's own handler is left to guard it.
	if inner := matched.guarded; inner != nil && inner.engine == h.engine && inner.Resource == nil &&
		matched.route != "" && askRouters(inner.router, matched.route, r).route == matched.route {
		h.routes.mark(r.Method, matched.route, guardedInside)
	}
	if !matched.mayGoOn && !matched.hasNoMounts {
		h.markSubtreeRoutes(r, matched.route)
	}
	found, err := h.routes.find(r, matched, maxPrefixSegments, room)
	if err == nil && found.isUnsure {
		return h.narrow(r, matched, found, room)
	}
	return found, err
}

// markSubtreeRoutes finds the subtrees above a ServeMux's route that are routes themselves. Their rules
// are for their own handlers. A mux around the middleware cannot be asked, and may have any of them.
func (h *guardedHandler) markSubtreeRoutes(r *http.Request, route string) {
	path := pathOf(route)
	if !strings.HasPrefix(path, "/") {
		return
	}
	methodAndHost := route[:len(route)-len(path)]
	host := methodAndHost[strings.LastIndexAny(methodAndHost, " \t")+1:]
	for end := 1; end <= len(path); end++ {
		if end < len(path) && path[end] != '/' {
			continue
		}
		subtree := path[:end] + "/"
		leadsThere := func(rest string) bool { return pathOf(h.ask(withPath(r, subtree+rest)).route) == subtree }
		if route == r.Pattern || leadsThere("") || leadsThere("\x00/\x00") {
			h.routes.mark(r.Method, host+subtree, visible)
		}
	}
}

// ask asks the routers behind the middleware, and else the chi router around it.
func (h *guardedHandler) ask(r *http.Request) match {
	matched := askRouters(h.router, r.Pattern, r)
	// What stands between the middleware and its Router may strip a prefix.
	for rest, left := r.URL.Path, maxPrefixSegments; h.Router != nil && left > 0 && len(rest) > 1; left-- {
		at := strings.IndexByte(rest[1:], '/')
		if at < 0 || matched.route != "" && matched.route != unrouted {
			break
		}
		rest = rest[at+1:]
		matched = askRouters(h.router, "", withPath(r, rest))
	}
	if matched.mayGoOn && matched.route == r.Pattern {
		if route, isInChi := h.chi.routeOf(r); isInChi {
			// The mount that led to a subrouter is guarded, if at all, by the router around it.
			if route != "" && strings.HasSuffix(matched.route, "*") {
				matched.route = ""
			}
			matched.followChi(route)
		}
	}
	return matched
}

func withPath(r *http.Request, path string) *http.Request {
	return (&http.Request{Method: r.Method, Host: r.Host, URL: &url.URL{Path: path}}).WithContext(r.Context())
}

func (m *middleware) guardsNamed(names string) ([]*Guard, error) {
	guards, isKnown := m.guards.get(names)
	if isKnown || names == "" {
		return guards, nil
	}
	kept := strings.Clone(names)
	for name := range strings.SplitSeq(strings.TrimSuffix(kept, "\x00"), "\x00") {
		guard, err := m.engine.Guard(name)
		if err != nil {
			return nil, err
		}
		guards = append(guards, guard)
	}
	m.guards.put(kept, guards)
	return guards, nil
}

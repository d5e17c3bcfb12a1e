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
// Where other middleware hides the router, a request is a call to "http", and also to each route that
// a rule names and its path matches.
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
	shared.tables.engine, shared.tables.exempt = e, given.Exempt
	return func(next http.Handler) http.Handler { return &guardedHandler{middleware: shared, next: next} }
}

type middleware struct {
	MiddlewareOptions
	engine   *Engine
	proxies  *Proxies
	tables   routeTables
	warnOnce sync.Once
}

// inferredRoutes are charged to a request on the evidence of their names alone.
type inferredRoutes struct {
	routes []string
	by     *guardedHandler
}

type guardedHandler struct {
	*middleware
	next http.Handler
	// guardedInside holds the routes that a middleware nearer to their handlers has been seen to guard.
	guardedInside sync.Map
}

func (h *guardedHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	table, err := h.tables.current()
	found := askRouters(h.router(), r.Pattern, r)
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

	resources := h.resourcesOf(found, table, r)
	ctx, inferred := r.Context(), resources[1:]
	if outer := chainOf(ctx).inferred; outer != nil {
		resources = outer.takeOver(resources)
		ctx = WithOrigin(ctx, cmp.Or(call.Origin, chainOf(ctx).origin))
	}
	if len(inferred) > 0 {
		changed := *chainOf(ctx)
		changed.inferred = &inferredRoutes{inferred, h}
		ctx = context.WithValue(ctx, chainKey{}, &changed)
	}
	patternBefore := r.Pattern
	h.serve(ctx, w, r, call, resources)
	if found.mayGoOn && h.Resource == nil && r.Pattern != patternBefore && r.Pattern != found.route {
		h.warnOnce.Do(func() {
			slog.Warn("resilience: the middleware cannot see the router, so a route's rules apply only "+
				"if they name its whole path; wrap the router itself, or set MiddlewareOptions.Router",
				"route", r.Pattern)
		})
	}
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
	routes := []string{found.route}
	// Routers differ on what an oddly escaped path means, so it may not be the exempt one.
	if r.URL.RawPath == "" {
		routes = append(routes, r.URL.Path)
		if found.mayGoOn {
			routes = append(routes, table.match(r)...)
		}
	}
	return slices.ContainsFunc(h.Exempt, func(exempt string) bool {
		_, path := splitRoute(exempt)
		return isFor(exempt, r) && slices.ContainsFunc(routes, func(route string) bool {
			_, rest := splitRoute(route)
			return rest == path
		})
	})
}

// resourcesOf gives a request's own resource, and then any other routes whose rules it must pass.
func (h *guardedHandler) resourcesOf(found match, table *routeTable, r *http.Request) []string {
	if h.Resource != nil {
		return []string{cmp.Or(h.Resource(r), "http")}
	}
	resources := []string{cmp.Or(found.route, "http")}
	if found.isGuarded {
		return resources
	}
	add := func(route string) {
		_, rest := splitRoute(route)
		for _, name := range table.names[rest] {
			if !isFor(name, r) || slices.Contains(resources, name) || slices.Contains(h.Exempt, name) {
				continue
			}
			if _, isGuardedInside := h.guardedInside.Load(name); !isGuardedInside {
				resources = append(resources, name)
			}
		}
	}
	add(found.route)
	for _, route := range table.infer(found, h.router(), r) {
		add(route)
	}
	return resources
}

// takeOver drops the resources that an outer middleware has charged for this request. From now on it
// leaves them to the inner one, which knows them better.
func (outer *inferredRoutes) takeOver(resources []string) []string {
	return slices.DeleteFunc(slices.Clone(resources), func(resource string) bool {
		isCharged := slices.Contains(outer.routes, resource)
		if isCharged {
			outer.by.guardedInside.Store(resource, true)
		}
		return isCharged
	})
}

// serve takes a request through the guard of each resource in turn, and then to its handler.
func (h *guardedHandler) serve(
	ctx context.Context, w http.ResponseWriter, r *http.Request, call Call, resources []string,
) {
	if len(resources) == 0 {
		served := r.WithContext(ctx)
		defer copyBack(served, r)
		h.next.ServeHTTP(w, served)
		return
	}
	var a attempt
	guard, err := h.engine.Guard(resources[0])
	if err == nil {
		err = guard.beginInbound(ctx, call, &a)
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

	recorded := &recorder{ResponseWriter: w, ctx: ctx}
	if a.stopTimer != nil {
		recorded.watch = newStopwatch(&a)
		if hasBody(r) {
			original := r
			r = r.WithContext(r.Context())
			r.Body = requestBody{r.Body, recorded.watch}
			defer copyBack(r, original)
		}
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
	h.serve(a.ctx, recorded.writer(), r, call, resources[1:])
	hasReturned = true

	if recorded.status == http.StatusSwitchingProtocols {
		// The client's closing of the connection is how such a request ends.
		told.facts = returned
		return
	}
	told.facts = a.explainServed(outcomeOfStatus(recorded.status), recorded.status >= http.StatusBadRequest)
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

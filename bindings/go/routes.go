package resilience

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// A match is what a router says of a request.
type match struct {
	// route is as the router spells it, or empty if it has none.
	route string
	// mayGoOn holds if a router that cannot be asked may lie behind the route, in handler.
	mayGoOn bool
	handler http.Handler
	// isGuarded holds if handler is another middleware, which finds its own way from here.
	isGuarded bool
}

// A serveMux is an http.ServeMux, or a type that embeds one.
type serveMux interface {
	Handler(*http.Request) (http.Handler, string)
}

// askRouters follows a request through the routers that can be asked. route is the one that has led
// to handler, if any has.
func askRouters(handler http.Handler, route string, r *http.Request) match {
	for {
		if _, isGuarded := handler.(*guardedHandler); isGuarded {
			return match{route: route, isGuarded: true}
		}
		mux, isMux := handler.(serveMux)
		if !isMux {
			break
		}
		inner, pattern := mux.Handler(r)
		if pattern == "" || isOwnRedirect(mux, inner, r) {
			return match{route: route}
		}
		handler, route = inner, pattern
	}
	// A chi router that is mounted in another sees only the rest of the path.
	if find := chiFinder(handler); find != nil && !strings.HasSuffix(route, "*") {
		route = cmp.Or(askChi(find, r), route)
	}
	return match{route: route, mayGoOn: route == "" || isSubtree(route), handler: handler}
}

var redirectType = reflect.TypeOf(http.RedirectHandler("/", http.StatusFound))

// isOwnRedirect tells the redirects that a mux makes up, whose pattern may be any path that a client
// sent, from one that is a route's handler.
func isOwnRedirect(mux serveMux, handler http.Handler, r *http.Request) bool {
	if reflect.TypeOf(handler) != redirectType {
		return false
	}
	again, _ := mux.Handler(r)
	return again != handler
}

// chiFinder gives a chi router's method Find, by reflection so that the package need not import chi.
func chiFinder(handler http.Handler) func(method, path string) string {
	if _, mayBeChi := handler.(interface{ NotFoundHandler() http.HandlerFunc }); !mayBeChi {
		return nil
	}
	find := reflect.ValueOf(handler).MethodByName("Find")
	if !find.IsValid() || find.Type().String() != "func(*chi.Context, string, string) string" {
		return nil
	}
	return func(method, path string) string {
		scratch := reflect.New(find.Type().In(0).Elem())
		return find.Call([]reflect.Value{scratch, reflect.ValueOf(method), reflect.ValueOf(path)})[0].String()
	}
}

// askChi also tries what chi's own middleware may rewrite a request to: GetHead, StripSlashes,
// CleanPath and URLFormat. Without those, a request that is found so would only have got 404.
func askChi(find func(method, path string) string, r *http.Request) string {
	sent := cmp.Or(r.URL.RawPath, r.URL.Path, "/")
	tidy := path.Clean(sent)
	for _, spelling := range []string{sent, tidy, strings.TrimSuffix(tidy, path.Ext(tidy))} {
		route := find(r.Method, spelling)
		if route == "" && r.Method == http.MethodHead {
			route = find(http.MethodGet, spelling)
		}
		if route != "" {
			return route
		}
	}
	return ""
}

// splitRoute parts "GET /items/{id}" into its method, which may be empty, and the rest.
func splitRoute(route string) (method, rest string) {
	if method, rest, hasSpace := strings.Cut(route, " "); hasSpace && !strings.Contains(method, "/") {
		return method, strings.TrimLeft(rest, " \t")
	}
	return "", route
}

// isFor reports whether a route's name has a request's method, or has none.
func isFor(route string, r *http.Request) bool {
	method, _ := splitRoute(route)
	// Routers give HEAD to the handler of GET.
	return method == "" || method == r.Method || method == http.MethodGet && r.Method == http.MethodHead
}

// isSubtree reports whether a route takes in every path that starts as it does.
func isSubtree(route string) bool {
	last := route[strings.LastIndexByte(route, '/')+1:]
	return last == "" || last[0] == '*' || strings.HasSuffix(last, "...}")
}

func depthOf(route string) int { return strings.Count(route, "/") }

// isNarrower reports whether a route could be one that a router behind a subtree has.
func isNarrower(route, subtree string) bool {
	return depthOf(route) > depthOf(subtree) || depthOf(route) == depthOf(subtree) && !isSubtree(route)
}

func withPath(r *http.Request, path string) *http.Request {
	return &http.Request{Method: r.Method, Host: r.Host, URL: &url.URL{Path: path}}
}

// stripsPrefix reports whether http.StripPrefix made the handler.
func stripsPrefix(handler http.Handler) bool {
	function, isFunction := handler.(http.HandlerFunc)
	return isFunction &&
		strings.Contains(runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name(), "StripPrefix")
}

// infer gives the routes of the table that a request may reach behind a match. It errs toward a
// route, so that no spelling which the hidden router forgives gets round that route's rules.
func (t *routeTable) infer(found match, router http.Handler, r *http.Request) []string {
	if !found.mayGoOn || len(t.muxes) == 0 {
		return nil
	}
	routes := t.matchAnySpelling(r)
	// If the path has lost its prefix on the way here, the subtree says nothing of what is left.
	_, subtree := splitRoute(found.route)
	if prefix, _, _ := strings.Cut(strings.TrimSuffix(subtree, "*"), "{"); strings.HasPrefix(r.URL.Path, prefix) {
		routes = slices.DeleteFunc(routes, func(route string) bool { return !isNarrower(route, subtree) })
	}
	if !stripsPrefix(found.handler) {
		return routes
	}
	segments := strings.Split(r.URL.EscapedPath(), "/")
	for stripped := 2; stripped <= min(depthOf(subtree), len(segments)); stripped++ {
		rest := withPath(r, "")
		rest.URL.RawPath = "/" + strings.Join(segments[stripped:], "/")
		rest.URL.Path, _ = url.PathUnescape(rest.URL.RawPath)
		for _, route := range t.matchAnySpelling(rest) {
			// The outer router's own "/" or "/{page}" is no rule for every file under "/static/".
			isWide := isSubtree(route) || strings.Contains(route, "{")
			if !isWide || askRouters(router, "", rest).route != route {
				routes = append(routes, route)
			}
		}
	}
	return routes
}

package resilience

import (
	"cmp"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
)

// unrouted is the resource of a request whose route is not known.
const unrouted = "http"

// A match is what a router says of a request.
type match struct {
	// route is as the router spells it, or empty if it has none.
	route string
	// others are further names that a rule may have for the request, such as a subtree on its way.
	others []string
	// mayGoOn holds if a router that cannot be asked may lie behind the route.
	mayGoOn bool
	// stripped is the request once StripPrefix has taken prefix off it, or nil if none has.
	stripped *http.Request
	prefix   string
	// routeStart is how much of prefix had gone when the route was matched.
	routeStart int
	// guarded is set if the route leads to another middleware, which finds its own way from there.
	guarded *guardedHandler
}

// A serveMux is an http.ServeMux, or a type that embeds one.
type serveMux interface {
	Handler(*http.Request) (http.Handler, string)
}

// askRouters follows a request through the routers that can be asked. route is the one that has led
// to handler, if any has.
func askRouters(handler http.Handler, route string, r *http.Request) match {
	found := match{route: route}
	for isOwn := false; ; {
		if found.guarded, _ = handler.(*guardedHandler); found.guarded != nil {
			return found
		}
		if mux, isMux := handler.(serveMux); isMux {
			inner, pattern := mux.Handler(r)
			if pattern == "" || isOwnRedirect(mux, inner, r) {
				return found
			}
			// A route that led to the middleware is not one that it guards.
			if isOwn {
				found.others = append(found.others, found.route)
			}
			found.follow(pattern)
			handler, isOwn = inner, true
			continue
		}
		inner, prefix := unwrap(handler)
		if inner == nil {
			break
		}
		if handler = inner; prefix != "" {
			if r = withoutPrefix(r, prefix); r == nil {
				return found
			}
			found.stripped, found.prefix = r, found.prefix+prefix
		}
	}
	found.mayGoOn = found.route == "" || isSubtree(found.route)
	// A chi router that is mounted in another sees only the rest of the path.
	if !strings.HasSuffix(found.route, "*") {
		found.followChi(askChi(handler, r))
	}
	return found
}

func (m *match) follow(route string) {
	if m.route, m.routeStart = route, len(m.prefix); m.prefix != "" {
		m.others = append(m.others, m.wholePath())
	}
}

// wholePath is the route's path as a client spells it.
func (m *match) wholePath() string {
	_, path := splitRoute(m.route)
	return m.prefix[:m.routeStart] + path
}

// followChi goes on to the route that a chi router has given, if it has given one.
func (m *match) followChi(route string) {
	if route == "" {
		return
	}
	if !strings.HasSuffix(m.route, "*") {
		m.others = append(m.others, cmp.Or(m.route, unrouted))
	}
	// The root of a subrouter is "/items/" to chi.Walk, and "/items" to RoutePattern.
	if short := strings.TrimSuffix(route, "/"); short != route && short != "" {
		m.others = append(m.others, short)
	}
	m.follow(route)
	m.mayGoOn = strings.HasSuffix(route, "*")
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

// infer gives the routes of the table that a request may reach behind a match. It errs toward a
// route, so that no spelling which the hidden router forgives gets round that route's rules.
func (t *routeTable) infer(found match, router http.Handler, r *http.Request) []string {
	if !found.mayGoOn || len(t.muxes) == 0 {
		return nil
	}
	routes := t.matchAnySpelling(r)
	// If the path has lost its prefix on the way here, the subtree says nothing of what is left.
	subtree := found.wholePath()
	if prefix, _, _ := strings.Cut(strings.TrimSuffix(subtree, "*"), "{"); strings.HasPrefix(r.URL.Path, prefix) {
		routes = slices.DeleteFunc(routes, func(route string) bool { return !isNarrower(route, subtree) })
	}
	for _, route := range routes {
		if _, path := splitRoute(route); t.isSeen[route] && !isSubtree(path) {
			return routes
		} else if t.isSeen[route] {
			subtree = path
		}
	}
	if found.stripped != nil {
		for _, route := range t.matchAnySpelling(found.stripped) {
			// The outer router's own "/" or "/{page}" is no rule for every file under "/static/".
			isWide := isSubtree(route) || strings.Contains(route, "{")
			isBehind := found.routeStart < len(found.prefix) || isNarrower(route, found.route)
			if isBehind && !(isWide && t.isOuter(route, router, found.stripped)) {
				routes = append(routes, route)
			}
		}
		return routes
	}
	// Hidden code may strip any part of the subtree. Only a route that starts with a word, and that the
	// outer router lacks, is evidence of that.
	segments := strings.Split(r.URL.EscapedPath(), "/")
	for stripped := 2; stripped <= min(depthOf(subtree), len(segments)); stripped++ {
		rest := withPath(r, "")
		rest.URL.RawPath = "/" + strings.Join(segments[stripped:], "/")
		rest.URL.Path, _ = url.PathUnescape(rest.URL.RawPath)
		for _, route := range t.matchAnySpelling(rest) {
			_, path := splitRoute(route)
			if path != "/" && strings.IndexAny(path, "{:*") != 1 && !t.isOuter(route, router, rest) {
				routes = append(routes, route)
			}
		}
	}
	return routes
}

// isOuter reports whether the router in front of a stripped prefix has this route itself.
func (t *routeTable) isOuter(route string, router http.Handler, rest *http.Request) bool {
	rest = withPath(rest, "/"+strings.TrimPrefix(rest.URL.Path, "/"))
	return t.isSeen[route] || isSameRoute(askRouters(router, "", rest).route, route)
}

// isSameRoute compares routes but for their methods.
func isSameRoute(one, other string) bool {
	_, one = splitRoute(one)
	_, other = splitRoute(other)
	return one == other
}

package resilience

import (
	"cmp"
	"net/http"
	"reflect"
	"strings"
)

// unrouted is the resource of a request whose route is not known.
const unrouted = "http"

// A match is what the routers that can be asked say of a request.
type match struct {
	// route is as the router spells it, or empty if it has none.
	route string
	// further are other names that a rule may have for the request, such as a subtree on its way. Each
	// has a NUL before it.
	further string
	// mayGoOn holds if a router that cannot be asked may lie behind the route.
	mayGoOn bool
	// hasTimeout holds if an http.TimeoutHandler is on the way.
	hasTimeout bool
	// hasNoMounts holds if the router does not say which subtrees lead to a route, as chi and gin do not.
	hasNoMounts bool
	// guarded is set if the route leads to another middleware, which finds its own way from there.
	guarded *guardedHandler
	// hider is the handler that nothing more could be asked of.
	hider http.Handler
	// unapplied is a resource whose rules may be meant for the request, though nothing shows that they are.
	unapplied string
}

// A serveMux is an http.ServeMux, or a type that embeds one.
type serveMux interface {
	Handler(*http.Request) (http.Handler, string)
}

// askRouters follows a request through the routers that can be asked. route is the one that has led
// to handler, if any has.
func askRouters(handler http.Handler, route string, r *http.Request) match {
	found := match{route: route}
	if _, isMux := handler.(serveMux); isMux {
		// A route that led to a mux is not one that the mux's middleware guards.
		found.route = ""
	}
	for {
		if inner := behindTimeout(handler); inner != nil {
			// The rules of "http" hold behind any wrapper.
			handler, found.route, found.hasTimeout = *inner, cmp.Or(found.route, unrouted), true
			continue
		}
		mux, isMux := handler.(serveMux)
		if !isMux {
			break
		}
		var pattern string
		if handler, pattern = mux.Handler(r); pattern == "" || isOwnRedirect(mux, handler, r) {
			return found
		}
		found.follow(pattern)
	}
	if found.guarded, _ = handler.(*guardedHandler); found.guarded != nil {
		return found
	}
	found.hider = handler
	_, found.hasNoMounts = handler.(interface{ RoutesHideTheirMounts() })
	found.mayGoOn = found.route == "" || found.route == unrouted || isSubtree(found.route)
	// A chi router that is mounted in another sees only the rest of the path.
	if router := chiRouterOf(handler); router != nil && !strings.HasSuffix(found.route, "*") {
		found.followChi(router.routeOf(handler, r))
	}
	return found
}

func (m *match) follow(route string) {
	if m.route != "" {
		m.further += "\x00" + m.route
	}
	m.route = route
}

// followChi goes on to the route that a chi router has given. Without one, the router may still hand
// the request to another as not found.
func (m *match) followChi(route string) {
	if m.route == "" {
		m.route = unrouted
	}
	if route == "" {
		return
	}
	// The root of a subrouter is "/items/" to chi.Walk, and "/items" to RoutePattern.
	if short := strings.TrimSuffix(route, "/"); short != route && short != "" {
		m.follow(short)
	}
	m.follow(route)
	m.mayGoOn, m.hasNoMounts = strings.HasSuffix(route, "*"), true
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

// pathOf gives "/items/{id}" for "GET /items/{id}".
func pathOf(route string) string { return route[max(strings.IndexByte(route, '/'), 0):] }

// isSubtree reports whether a route takes in every path that starts as it does.
func isSubtree(route string) bool {
	last := route[strings.LastIndexByte(route, '/')+1:]
	return last == "" || last[0] == '*' || strings.HasSuffix(last, "...}")
}

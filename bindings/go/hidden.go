package resilience

import (
	"log/slog"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// Nothing tells the middleware what a function does with a request. So behind one, a rule covers the
// paths that it spells, whole. That never depends on which requests came before.

const maxPrefixSegments = 8

// narrow drops the library's guesses that the routers contradict, or that nothing supports.
func (h *guardedHandler) narrow(r *http.Request, matched *match, found finding, room []byte) (_ finding, err error) {
	stripped := matched.strippedSegments()
	// A guess that is dropped may uncover another.
	for dropped := []string(nil); err == nil && matched.route != ""; {
		countBefore := len(dropped)
		for _, guess := range found.guesses() {
			if slices.Contains(dropped, guess) {
				continue
			}
			// The rule of "/search" is not for the file "/static/search".
			if path := pathOf(guess); pathOf(h.ask(withPath(r, strings.TrimSuffix(path, "{$}"))).route) != path {
				// A router around the middleware cannot be asked, but has ranked its routes so.
				if matched.route != r.Pattern || found.prefixSegments > 0 || !outranks(pathOf(r.Pattern), path) {
					continue
				}
				matched.unapplied = guess
			}
			h.routes.mark(r.Method, guess, visible)
			dropped = append(dropped, guess)
		}
		if len(dropped) == countBefore {
			break
		}
		found, err = h.routes.find(r, matched, maxPrefixSegments, room)
	}
	// So too for a pattern, which has no path of its own to ask about.
	if isPattern(found.names) && h.hasRouteFor(r, found.prefixSegments) {
		stripped = 0
	}
	if err == nil && found.prefixSegments > stripped {
		wide := found
		found, err = h.routes.find(r, matched, stripped, make([]byte, len(wide.names)))
		for _, guess := range wide.guesses() {
			if !strings.Contains("\x00"+found.names, "\x00"+guess+"\x00") {
				matched.unapplied = guess
			}
		}
	}
	found.isUnsure = found.isUnsure || matched.unapplied != ""
	return found, err
}

// isPattern reports whether a resource is the one that all of a pattern's paths share.
func isPattern(resource string) bool { return strings.HasPrefix(resource, "~") }

// hasRouteFor reports whether the router that can be asked has a route of its own for a path's end.
func (h *guardedHandler) hasRouteFor(r *http.Request, skippedSegments int) bool {
	parts := strings.SplitN(r.URL.Path, "/", skippedSegments+2)
	route := pathOf(h.ask(withPath(r, "/"+parts[len(parts)-1])).route)
	return strings.HasPrefix(route, "/") && !strings.HasPrefix(route, "/{") && !isSubtree(route)
}

// strippedSegments gives how much of the path an http.StripPrefix that is in plain view takes off:
// the prefix that it is mounted at, or else one segment.
func (m *match) strippedSegments() int {
	function, isFunction := m.hider.(http.HandlerFunc)
	// Its closure takes the name of any caller that it is inlined in.
	if !isFunction || !strings.Contains(runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name(), ".StripPrefix.") {
		return 0
	}
	return max(strings.Count(m.route, "/")-1, 1)
}

// outranks reports whether a route has a word where another has its first parameter.
func outranks(route, other string) bool {
	at := strings.IndexAny(other, "{:*")
	return route != unrouted && at >= 0 && at < len(route) && !strings.ContainsAny(route[:at+1], "{:*")
}

// warnOfGuess comes after the request, since a middleware further in may have known its route.
func (p *passage) warnOfGuess(r *http.Request, unapplied string) {
	if p.isRouteKnownInside.Load() {
		return
	}
	if _, isTold := p.by.warned.LoadOrStore(unapplied, true); isTold {
		return
	}
	const remedy = "wrap the router itself, or set MiddlewareOptions.Router or Resource"
	if unapplied != "" {
		slog.Warn("resilience: a rule is not applied to this path, since other code may hide a router; if the rule "+
			"is meant for it, write the rule with the path's prefix, or "+remedy, "path", r.URL.Path, "resource", unapplied)
		return
	}
	var resources []string
	for _, guard := range p.guards {
		resources = append(resources, guard.resource)
	}
	slog.Warn("resilience: other code hides the router from the middleware, so rules are matched against each "+
		"request's whole path, and /items/{id} covers /items/new; "+remedy, "path", r.URL.Path, "resources", resources)
}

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
	var siblings []string
	// A guess that is dropped may uncover another.
	for err == nil && matched.route != "" {
		guesses := found.guesses()
		at := slices.IndexFunc(guesses, func(guess string) bool {
			return !slices.Contains(siblings, guess) && h.isSibling(r, matched, guess, found.prefixSegments == 0)
		})
		if at < 0 {
			break
		}
		siblings = append(siblings, guesses[at])
		h.routes.mark(r.Method, guesses[at], visible)
		found, err = h.routes.find(r, matched, maxPrefixSegments, room)
	}
	stripped := matched.strippedSegments()
	// A pattern has no path of its own to ask a router about.
	if isPattern(found.names) && h.hasRouteFor(r, found.prefixSegments) {
		stripped = 0
	}
	if err == nil && found.prefixSegments > stripped {
		guesses := found.guesses()
		found, err = h.routes.find(r, matched, stripped, room)
		for _, guess := range guesses {
			if !slices.Contains(found.guesses(), guess) {
				matched.unapplied = guess
			}
		}
	}
	found.isUnsure = found.isUnsure || matched.unapplied != ""
	return found, err
}

// isSibling reports whether a guess is another route of the router that has matched the request. The
// rule of "/search" is not for the file "/static/search".
func (h *guardedHandler) isSibling(r *http.Request, matched *match, guess string, isOfWholePath bool) bool {
	path := pathOf(guess)
	if pathOf(h.ask(withPath(r, strings.TrimSuffix(path, "{$}"))).route) == path {
		return true
	}
	// A router around the middleware cannot be asked, but would have ranked the two so.
	isOutranked := isOfWholePath && matched.route == r.Pattern && outranks(pathOf(r.Pattern), path)
	if isOutranked {
		matched.unapplied = guess
	}
	return isOutranked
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

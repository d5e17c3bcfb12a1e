package resilience

// #include <resilience.h>
import "C"

import (
	"fmt"
	"net/http"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A routeTable stands in for a router that the middleware cannot ask. It holds the routes that requests
// have been seen to take there, those that the rules name, and the exempt ones.
type routeTable struct {
	rulesVersion uint64
	// names holds the spellings of each route, with a method before it or without.
	names  map[string][]string
	isSeen map[string]bool
	// There are several only if routes overlap in a way that a ServeMux will not rank.
	muxes []*http.ServeMux
}

// A tableEntry is the handler that stands for a route, as the rules spell it.
type tableEntry string

func (tableEntry) ServeHTTP(http.ResponseWriter, *http.Request) {}

// routeTables keeps a table up to date with an engine's rules.
type routeTables struct {
	engine     *Engine
	exempt     []string
	rebuilding sync.Mutex
	seen       []string
	latest     atomic.Pointer[routeTable]
}

func (t *routeTables) current() (*routeTable, error) {
	version := t.engine.RulesVersion()
	if table := t.latest.Load(); table != nil && table.rulesVersion == version {
		return table, nil
	}
	t.rebuilding.Lock()
	defer t.rebuilding.Unlock()
	if table := t.latest.Load(); table != nil && table.rulesVersion == version {
		return table, nil
	}
	return t.rebuild(version)
}

// learn adds the route that a hidden router gave a request, and gives the new table if that is news.
func (t *routeTables) learn(known *routeTable, route string, r *http.Request) *routeTable {
	if known.isSeen[route] {
		return nil
	}
	// The pattern of a mux's own redirect may be any path that a client sent, but is not the request's.
	probe := newRouteTable(0)
	if probe.add(route); probe.match(r) == nil && !isSameRoute(route, "/") {
		return nil
	}
	t.rebuilding.Lock()
	defer t.rebuilding.Unlock()
	if slices.Contains(t.seen, route) {
		return t.latest.Load()
	}
	t.seen = append(t.seen, route)
	table, _ := t.rebuild(t.engine.RulesVersion())
	return table
}

func newRouteTable(rulesVersion uint64) *routeTable {
	return &routeTable{rulesVersion: rulesVersion, names: map[string][]string{}, isSeen: map[string]bool{}}
}

func (t *routeTables) rebuild(version uint64) (*routeTable, error) {
	defer runtime.KeepAlive(t.engine)
	named, err := readString(func(routes *C.rsl_string, failure **C.rsl_error) C.rsl_status {
		return C.rsl_http_named_routes(t.engine.handle, routes, failure)
	})
	table := newRouteTable(version)
	for _, route := range t.seen {
		table.isSeen[route] = true
	}
	// The router's own routes go first, so that one mux ranks them as the router does.
	for _, route := range slices.Concat(t.seen, t.exempt, strings.Split(named, "\x00")) {
		table.add(route)
	}
	if err == nil {
		t.latest.Store(table)
	}
	return table, err
}

func (t *routeTable) add(route string) {
	_, rest := splitRoute(route)
	if route == "" || slices.Contains(t.names[rest], route) {
		return
	}
	t.names[rest] = append(t.names[rest], route)
	if route == unrouted {
		return
	}
	pattern := muxPattern(route)
	register := func(mux *http.ServeMux) (isAccepted bool) {
		// A ServeMux has no other way to say that a pattern is invalid or conflicts.
		defer func() { isAccepted = recover() == nil }()
		mux.Handle(pattern, tableEntry(route))
		return
	}
	if !slices.ContainsFunc(t.muxes, register) {
		if mux := http.NewServeMux(); register(mux) {
			t.muxes = append(t.muxes, mux)
		}
	}
}

// muxPattern respells a route of chi, gin or the like for a ServeMux.
func muxPattern(route string) string {
	segments := strings.Split(route, "/")
	for at, segment := range segments {
		switch isLast := at == len(segments)-1; {
		case at == 0 || segment == "{$}":
		case isLast && segment == "" && at == 1:
			// Taken as a subtree, it would claim every route that the table does not know of.
			segments[at] = "{$}"
		case isLast && isSubtree(route):
			segments[at] = ""
		case strings.ContainsAny(segment, "{*") || strings.HasPrefix(segment, ":"):
			segments[at] = fmt.Sprintf("{part%d}", at)
		}
	}
	return strings.Join(segments, "/")
}

func (t *routeTable) match(r *http.Request) (routes []string) {
	for _, mux := range t.muxes {
		handler, _ := mux.Handler(r)
		if route, isRoute := handler.(tableEntry); isRoute {
			routes = append(routes, string(route))
		}
	}
	return routes
}

// matchAnySpelling also tries the path decoded, and with its dots and spare slashes taken out.
func (t *routeTable) matchAnySpelling(r *http.Request) []string {
	routes := t.match(r)
	if tidy := path.Clean("/" + r.URL.Path); routes == nil && (tidy != r.URL.Path || r.URL.RawPath != "") {
		return t.match(withPath(r, tidy))
	}
	return routes
}

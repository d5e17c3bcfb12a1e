package resilience

/*
#cgo noescape go_find
#cgo nocallback go_find
#include <resilience.h>

static inline rsl_status go_find(uintptr_t routes, const char *method, size_t method_length,
                                 const char *host, size_t host_length, const char *path,
                                 size_t path_length, const char *given, size_t given_length,
                                 uint32_t may_go_on, uint32_t prefix_segments, char *names,
                                 size_t capacity, rsl_http_found *found) {
    rsl_http_request request = {{method, method_length}, {host, host_length}, {path, path_length},
                                {given, given_length}, may_go_on, prefix_segments};
    return rsl_http_routes_find((rsl_http_routes *)routes, &request, names, capacity, found);
}

static inline int64_t go_rules_version(uintptr_t engine) {
    return rsl_engine_version((rsl_engine *)engine);
}
*/
import "C"

import (
	"cmp"
	"net/http"
	"runtime"
	"strings"
	"unsafe"
)

// routes asks the library which resources one handler's requests are calls to.
type routes struct {
	handle *C.rsl_http_routes
	engine *Engine
	// known holds the answers that follow from the route alone.
	known cache[routeKey, knownRoute]
}

type routeKey struct{ method, route, further string }

type knownRoute struct {
	rulesVersion C.int64_t
	guards       []*Guard
}

func (t *routes) rulesVersion() C.int64_t {
	version := C.go_rules_version(C.uintptr_t(uintptr(unsafe.Pointer(t.engine.handle))))
	runtime.KeepAlive(t)
	return version
}

func sentPath(r *http.Request) string { return cmp.Or(r.URL.RawPath, r.URL.Path) }

// A finding is the library's answer for one request.
type finding struct {
	// names each have a NUL after them. An exempt request has none.
	names string
	// guessCount is how many of the first names are guesses.
	guessCount int
	// isUnsure holds if there are guesses, or if rules need a route and there is none.
	isUnsure bool
	// prefixSegments is the longest prefix that a guess takes to be stripped.
	prefixSegments int
}

type routeMark = C.rsl_route_mark

const (
	visible       routeMark = C.RSL_ROUTE_VISIBLE
	guardedInside routeMark = C.RSL_ROUTE_GUARDED_INSIDE
)

func (e *Engine) newRoutes(exempt []string) (*routes, error) {
	defer runtime.KeepAlive(e)
	var memory arena
	defer memory.free()
	var handle *C.rsl_http_routes
	err := explaining(func(failure **C.rsl_error) C.rsl_status {
		return C.rsl_http_routes_new(e.handle, memory.text(strings.Join(exempt, "\x00")), &handle, failure)
	})
	if err != nil {
		return nil, err
	}
	made := &routes{handle: handle, engine: e}
	runtime.AddCleanup(made, func(handle *C.rsl_http_routes) { C.rsl_http_routes_free(handle) }, handle)
	return made, nil
}

// find keeps the names in room if they fit, so that must not be written while they are in use.
func (t *routes) find(r *http.Request, matched *match, prefixSegments int, room []byte) (finding, error) {
	path, given := sentPath(r), matched.route+matched.further
	for {
		var found C.rsl_http_found
		code := C.go_find(C.uintptr_t(uintptr(unsafe.Pointer(t.handle))), bytesOf(r.Method), C.size_t(len(r.Method)),
			bytesOf(r.Host), C.size_t(len(r.Host)), bytesOf(path), C.size_t(len(path)),
			bytesOf(given), C.size_t(len(given)), flag[C.uint32_t](matched.mayGoOn, 1),
			C.uint32_t(prefixSegments), bufferOf(room), C.size_t(len(room)), &found)
		runtime.KeepAlive(t)
		if int(found.length) <= len(room) {
			names := viewOf(room[:found.length])
			return finding{names, int(found.guess_count), found.is_unsure != 0, int(found.prefix_segments)}, errorOf(code)
		}
		room = make([]byte, found.length)
	}
}

func (t *routes) mark(method, route string, mark routeMark) {
	defer runtime.KeepAlive(t)
	var memory arena
	defer memory.free()
	C.rsl_http_routes_mark(t.handle, memory.text(method), memory.text(route), mark)
}

func (f finding) guesses() []string {
	return strings.Split(strings.Clone(f.names), "\x00")[:f.guessCount]
}

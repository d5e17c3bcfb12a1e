package resilience

import (
	"cmp"
	"net/http"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
)

// Behind http.StripPrefix a router's routes lack their prefix, and so may the rules that name them.
// The end of a path is matched only where that function has been seen: elsewhere "/blog/login" has
// nothing to do with "/login".

const (
	maxPrefixSegments = 8
	// maxPrefixes bounds what clients can add where a prefix ends within a segment.
	maxPrefixes = 1024
)

// prefixes are the first segments of the paths that a hidden http.StripPrefix has served.
type prefixes struct {
	known sync.Map
	count atomic.Int32
}

func firstSegment(r *http.Request) string {
	segment, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return segment
}

func (p *prefixes) add(r *http.Request) {
	if p.count.Load() < maxPrefixes {
		if _, isKnown := p.known.LoadOrStore(strings.Clone(firstSegment(r)), true); !isKnown {
			p.count.Add(1)
		}
	}
}

// segmentsOf gives the most segments that are known to be stripped from a request's path.
func (p *prefixes) segmentsOf(r *http.Request, matched *match) int {
	if function, isFunction := matched.hider.(http.HandlerFunc); isFunction &&
		isStripPrefix(runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()) {
		// It is given the prefix that it is mounted at, if that is more than "/".
		return cmp.Or(max(strings.Count(matched.route, "/")-1, 0), maxPrefixSegments)
	}
	if _, isKnown := p.known.Load(firstSegment(r)); isKnown {
		return maxPrefixSegments
	}
	return 0
}

// The function's closure takes the name of any caller that it is inlined in.
func isStripPrefix(function string) bool { return strings.Contains(function, ".StripPrefix.") }

// isBehindStripPrefix reports whether the running handler was reached through http.StripPrefix and
// then a router: a ServeMux, chi's Mux or gin's Engine.
func isBehindStripPrefix() bool {
	var callers [128]uintptr
	frames, isInRouter := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])]), false
	for hasMore := true; hasMore; {
		var frame runtime.Frame
		frame, hasMore = frames.Next()
		switch name := frame.Function; {
		case isStripPrefix(name) && isInRouter:
			return true
		case strings.HasSuffix(name, "Mux).ServeHTTP"), strings.HasSuffix(name, "Engine).ServeHTTP"):
			isInRouter = true
		case strings.HasSuffix(name, "(*guardedHandler).ServeHTTP"):
			return false
		}
	}
	return false
}

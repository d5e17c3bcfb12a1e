package resilience

import (
	"net/http"
	"net/url"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// net/http has no way to ask its own wrappers what they wrap, so that is read from them. If a release
// of Go lays them out otherwise, they hide their router as any other middleware does.

var timeoutHandlerType = reflect.TypeOf(http.TimeoutHandler(nil, 0, ""))

// unwrap gives the handler inside an http.TimeoutHandler or an http.StripPrefix, or else nil, and the
// prefix that a path loses on its way there.
func unwrap(handler http.Handler) (inner http.Handler, prefix string) {
	if reflect.TypeOf(handler) == timeoutHandlerType {
		field := reflect.ValueOf(handler).Elem().FieldByName("handler")
		if field.IsValid() && field.Type() == reflect.TypeFor[http.Handler]() {
			// The field has this type, and is never written after the handler is made.
			return *(*http.Handler)(field.Addr().UnsafePointer()), ""
		}
	}
	if function, isFunction := handler.(http.HandlerFunc); isFunction && isStripPrefix(function) {
		// isStripPrefix has checked whose closure this is, and its layout.
		closure := *(**stripPrefixClosure)(unsafe.Pointer(&function))
		return closure.handler, closure.prefix
	}
	return nil, ""
}

type stripPrefixClosure struct {
	code    uintptr
	prefix  string
	handler http.Handler
}

// stripPrefixCode says of a function's address whether it is a copy of StripPrefix's closure.
var stripPrefixCode sync.Map

func isStripPrefix(function http.HandlerFunc) bool {
	code := reflect.ValueOf(function).Pointer()
	known, isKnown := stripPrefixCode.Load(code)
	if !isKnown {
		// The closure is copied wherever StripPrefix is inlined, but each copy starts at the same line.
		made := http.StripPrefix("/probe", http.DefaultServeMux)
		known = sourceOf(code) == sourceOf(reflect.ValueOf(made).Pointer()) && hasKnownLayout(made)
		stripPrefixCode.Store(code, known)
	}
	return known.(bool)
}

func sourceOf(code uintptr) (place runtime.Frame) {
	if function := runtime.FuncForPC(code); function != nil {
		place.File, place.Line = function.FileLine(code)
	}
	return place
}

// hasKnownLayout compares the words of isStripPrefix's probe with those expected, and follows none.
func hasKnownLayout(probe http.Handler) bool {
	function, isFunction := probe.(http.HandlerFunc)
	if !isFunction || !strings.HasSuffix(sourceOf(reflect.ValueOf(function).Pointer()).File, "net/http/server.go") {
		return false
	}
	handler := http.Handler(http.DefaultServeMux)
	words := *(**[5]uintptr)(unsafe.Pointer(&function))
	return words[2] == uintptr(len("/probe")) && [2]uintptr(words[3:]) == *(*[2]uintptr)(unsafe.Pointer(&handler))
}

// withoutPrefix gives a router what StripPrefix would, or nil if that answers 404.
func withoutPrefix(r *http.Request, prefix string) *http.Request {
	path, hasPrefix := strings.CutPrefix(r.URL.Path, prefix)
	rawPath, hasRawPrefix := strings.CutPrefix(r.URL.RawPath, prefix)
	if !hasPrefix || rawPath != "" && !hasRawPrefix {
		return nil
	}
	return &http.Request{Method: r.Method, Host: r.Host, URL: &url.URL{Path: path, RawPath: rawPath}}
}

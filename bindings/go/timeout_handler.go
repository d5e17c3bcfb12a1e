package resilience

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"reflect"
	"runtime"
)

// An http.TimeoutHandler answers at its deadline and leaves its handler running on another goroutine.
// That handler must keep the request's seats, and only a wrapper around it can see it return. So
// requests go to a copy of the TimeoutHandler that has such a wrapper. The program's own is not changed.
// Behind a function there is none to copy, and the wrapper is a middleware that the program puts there.

var timeoutType = reflect.TypeOf(http.TimeoutHandler(nil, 0, ""))

// behindTimeout gives the field with the handler that an http.TimeoutHandler passes its requests to,
// and nil for any other handler.
func behindTimeout(handler http.Handler) *http.Handler {
	if reflect.TypeOf(handler) != timeoutType {
		return nil
	}
	field := reflect.ValueOf(handler).Elem().FieldByName("handler")
	if !field.IsValid() || field.Type() != reflect.TypeFor[http.Handler]() {
		return nil
	}
	// The field's type has just been checked, and net/http never writes it again.
	return (*http.Handler)(field.Addr().UnsafePointer())
}

// A timeoutRoute is an http.TimeoutHandler, and the pattern that has led to it if any has.
type timeoutRoute struct {
	handler http.Handler
	pattern string
}

// keepingSeats gives what serves a request as handler would, but follows it past an http.TimeoutHandler.
func (m *middleware) keepingSeats(handler http.Handler, r *http.Request) http.Handler {
	route := timeoutRoute{handler: handler}
	for mux, isMux := handler.(*http.ServeMux); isMux; mux, isMux = route.handler.(*http.ServeMux) {
		route.handler, route.pattern = mux.Handler(r)
	}
	inner := behindTimeout(route.handler)
	if inner == nil {
		return handler
	}
	keeper, isKnown := m.keepers.get(route)
	if isKnown {
		return keeper
	}
	keeper = m.newKeeper(route.handler, *inner)
	if route.pattern != "" {
		// Only a mux can give a request its path values.
		mux := http.NewServeMux()
		mux.Handle(route.pattern, keeper)
		keeper = mux
	}
	m.keepers.put(route, keeper)
	return keeper
}

func (m *middleware) newKeeper(timeout, inner http.Handler) http.Handler {
	made := reflect.New(timeoutType.Elem())
	made.Elem().Set(reflect.ValueOf(timeout).Elem())
	copied := made.Interface().(http.Handler)
	*behindTimeout(copied) = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer endWork(r)
		m.keepingSeats(inner, r).ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The request may end before the goroutine has begun.
		addWork(r)
		copied.ServeHTTP(w, r)
	})
}

// addWork has every middleware that a request has passed keep its seats until endWork.
func addWork(r *http.Request) {
	for p := chainOf(r.Context()).passage; p != nil; p = p.outer {
		p.recorder.watch.addWork()
	}
}

func endWork(r *http.Request) {
	isLate := errors.Is(r.Context().Err(), context.DeadlineExceeded)
	for p := chainOf(r.Context()).passage; p != nil; p = p.outer {
		p.recorder.watch.endWork(isLate)
	}
}

// isTimeoutWriter reports whether a handler has been called by an http.TimeoutHandler.
func isTimeoutWriter(w http.ResponseWriter) bool {
	return reflect.TypeOf(w).String() == "*http.timeoutWriter"
}

func isCalledByTimeoutHandler() bool {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, hasMore := frames.Next()
		if isFound := frame.Function == "net/http.(*timeoutHandler).ServeHTTP"; isFound || !hasMore {
			return isFound
		}
	}
}

func (m *middleware) warnOfHiddenTimeout(r *http.Request) {
	if _, isTold := m.warned.LoadOrStore(timeoutType, true); !isTold {
		slog.Warn("resilience: other code hides an http.TimeoutHandler from the middleware, so a handler that "+
			"outlives it loses its seat; write http.TimeoutHandler(middleware(handler), ...)", "path", r.URL.Path)
	}
}

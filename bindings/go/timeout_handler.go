package resilience

import (
	"context"
	"errors"
	"net/http"
	"reflect"
)

// An http.TimeoutHandler answers at its deadline and leaves its handler running on another goroutine.
// That handler must keep the request's seats, and only a wrapper around it can see it return. So
// requests go to a copy of the TimeoutHandler that has such a wrapper. The program's own is not changed.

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
		defer func() {
			isLate := errors.Is(r.Context().Err(), context.DeadlineExceeded)
			for p := chainOf(r.Context()).passage; p != nil; p = p.outer {
				p.recorder.watch.endWork(isLate)
			}
		}()
		m.keepingSeats(inner, r).ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The request may end before the goroutine has begun.
		for p := chainOf(r.Context()).passage; p != nil; p = p.outer {
			p.recorder.watch.addWork()
		}
		copied.ServeHTTP(w, r)
	})
}

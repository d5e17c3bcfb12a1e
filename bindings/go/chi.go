package resilience

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"reflect"
	"strings"
	"sync"
)

// A chi router is asked by reflection, so that the package need not import chi.

// A chiRouter holds the methods of one type of router.
type chiRouter struct {
	find reflect.Value
	// scratch holds the *chi.Context values that Find works in.
	scratch sync.Pool
}

// chiRouters maps a handler's type to its *chiRouter, which is nil if it is not chi's.
var chiRouters sync.Map

func chiRouterOf(handler http.Handler) (router *chiRouter) {
	if _, mayBeChi := handler.(interface{ NotFoundHandler() http.HandlerFunc }); !mayBeChi {
		return nil
	}
	kind := reflect.TypeOf(handler)
	if known, isKnown := chiRouters.Load(kind); isKnown {
		return known.(*chiRouter)
	}
	find, _ := kind.MethodByName("Find")
	if find.Type != nil && strings.HasSuffix(find.Type.String(), ", *chi.Context, string, string) string") {
		router = &chiRouter{find: find.Func}
		router.scratch.New = func() any { return reflect.New(find.Type.In(1).Elem()).Interface() }
	}
	chiRouters.Store(kind, router)
	return router
}

// routeOf gives a request's route, if it has one. It also tries what chi's own middleware may rewrite
// a request to: GetHead, StripSlashes, CleanPath and URLFormat. Without those, a request that is found
// so would only have got 404.
func (c *chiRouter) routeOf(handler http.Handler, r *http.Request) string {
	scratch := c.scratch.Get().(interface{ Reset() })
	defer c.scratch.Put(scratch)
	find := func(method, path string) string {
		scratch.Reset()
		return c.find.Call([]reflect.Value{
			reflect.ValueOf(handler), reflect.ValueOf(scratch), reflect.ValueOf(method), reflect.ValueOf(path),
		})[0].String()
	}
	sent := cmp.Or(r.URL.RawPath, r.URL.Path, "/")
	tidy := path.Clean(sent)
	for _, spelling := range []string{sent, tidy, strings.TrimSuffix(tidy, path.Ext(tidy))} {
		route := find(r.Method, spelling)
		if route == "" && r.Method == http.MethodHead {
			route = find(http.MethodGet, spelling)
		}
		if route != "" {
			return route
		}
	}
	return ""
}

// An enclosingChi finds the chi router that a middleware was given to with Use.
type enclosingChi struct {
	once sync.Once
	// key is that of chi's state in a request's context, or nil if the middleware is not inside chi.
	key any
}

func (e *enclosingChi) routeOf(r *http.Request) (route string, isInChi bool) {
	e.once.Do(func() { e.key = chiKeyIn(r.Context()) })
	if e.key == nil {
		return "", false
	}
	routes := fieldOf(reflect.ValueOf(r.Context().Value(e.key)), "Routes")
	if !routes.IsValid() {
		return "", false
	}
	handler, _ := routes.Interface().(http.Handler)
	router := chiRouterOf(handler)
	if router == nil {
		return "", false
	}
	route = router.routeOf(handler, r)
	// The outermost router knows nothing of a path that has lost its prefix since.
	if mount, isMounted := strings.CutSuffix(r.Pattern, "/*"); isMounted && !strings.HasPrefix(route, mount) {
		return "", true
	}
	return route, true
}

// chiKeyIn looks through a context and its parents for chi.RouteCtxKey.
func chiKeyIn(ctx context.Context) any {
	for at := reflect.ValueOf(ctx); at.IsValid(); at = fieldOf(at, "Context") {
		if key := fieldOf(at, "key"); key.IsValid() && key.Type().String() == "*chi.contextKey" {
			// The pointer keeps its type. Reflection does not hand out a private field in any other way.
			return reflect.NewAt(key.Type().Elem(), key.UnsafePointer()).Interface()
		}
	}
	return nil
}

// fieldOf gives what a field of a struct, or of a pointer to one, holds in an interface.
func fieldOf(holder reflect.Value, name string) (none reflect.Value) {
	if holder = reflect.Indirect(holder); holder.Kind() != reflect.Struct {
		return none
	}
	declared, isDeclared := holder.Type().FieldByName(name)
	if !isDeclared || declared.Type.Kind() != reflect.Interface {
		return none
	}
	field, err := holder.FieldByIndexErr(declared.Index)
	if err != nil {
		return none
	}
	return field.Elem()
}

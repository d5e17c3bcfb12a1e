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

// chiFinders holds the method Find of each type of router, or nothing if it is not chi's.
var chiFinders sync.Map

// askChi gives a request's route, if the handler is a chi router that has one. It also tries what
// chi's own middleware may rewrite a request to: GetHead, StripSlashes, CleanPath and URLFormat.
// Without those, a request that is found so would only have got 404.
func askChi(handler http.Handler, r *http.Request) string {
	finder := chiFinder(handler)
	if !finder.IsValid() {
		return ""
	}
	find := func(method, path string) string {
		scratch := reflect.New(finder.Type().In(1).Elem())
		return finder.Call([]reflect.Value{
			reflect.ValueOf(handler), scratch, reflect.ValueOf(method), reflect.ValueOf(path),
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

func chiFinder(handler http.Handler) (finder reflect.Value) {
	if _, mayBeChi := handler.(interface{ NotFoundHandler() http.HandlerFunc }); !mayBeChi {
		return finder
	}
	router := reflect.TypeOf(handler)
	if known, isKnown := chiFinders.Load(router); isKnown {
		return known.(reflect.Value)
	}
	find, _ := router.MethodByName("Find")
	if find.Type != nil && strings.HasSuffix(find.Type.String(), ", *chi.Context, string, string) string") {
		finder = find.Func
	}
	chiFinders.Store(router, finder)
	return finder
}

// An enclosingChi finds the chi router that a middleware was given to with Use.
type enclosingChi struct {
	once sync.Once
	// key is that of chi's state in a request's context, or nil if the middleware is not inside chi.
	key any
}

func (e *enclosingChi) routeOf(r *http.Request) string {
	e.once.Do(func() { e.key = chiKeyIn(r.Context()) })
	if e.key == nil {
		return ""
	}
	routes := fieldOf(reflect.ValueOf(r.Context().Value(e.key)), "Routes")
	if !routes.IsValid() {
		return ""
	}
	router, _ := routes.Interface().(http.Handler)
	route := askChi(router, r)
	// The outermost router knows nothing of a path that has lost its prefix since.
	if mount, isMounted := strings.CutSuffix(r.Pattern, "/*"); isMounted && !strings.HasPrefix(route, mount) {
		return ""
	}
	return route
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

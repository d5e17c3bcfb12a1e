package main

import (
	"net/http"
	"regexp"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"

	"libresilience.invalid/resilience"
	"libresilience.invalid/resilience/resiliencegin"
)

// routes are handlers of GET by their paths, which are written as for a ServeMux.
type routes map[string]http.HandlerFunc

type framework struct {
	build func(*resilience.Engine, resilience.MiddlewareOptions, routes) http.Handler
	// nameOf gives the resource of a route.
	nameOf func(path string) string
}

var frameworks = map[string]framework{
	"mux": {
		func(engine *resilience.Engine, options resilience.MiddlewareOptions, all routes) http.Handler {
			return engine.Middleware(&options)(newMux(all))
		},
		func(path string) string { return "GET " + path },
	},
	"chi": {
		func(engine *resilience.Engine, options resilience.MiddlewareOptions, all routes) http.Handler {
			router := chi.NewRouter()
			router.Use(engine.Middleware(&options))
			return addToChi(router, all)
		},
		func(path string) string { return path },
	},
	"gin": {
		func(engine *resilience.Engine, options resilience.MiddlewareOptions, all routes) http.Handler {
			return newGin(all, resiliencegin.Middleware(engine, &options))
		},
		ginPath,
	},
}

func newMux(all routes) *http.ServeMux {
	mux := http.NewServeMux()
	for path, handler := range all {
		mux.Handle("GET "+path, handler)
	}
	return mux
}

func addToChi(router chi.Router, all routes) chi.Router {
	for path, handler := range all {
		router.Get(path, handler)
	}
	return router
}

var placeholder = regexp.MustCompile(`\{(\w+)\}`)

func ginPath(path string) string { return placeholder.ReplaceAllString(path, ":$1") }

func newGin(all routes, middleware ...gin.HandlerFunc) *gin.Engine {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(middleware...)
	for path, handler := range all {
		router.GET(ginPath(path), gin.WrapF(handler))
	}
	return router
}

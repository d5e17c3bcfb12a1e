// Package resiliencegin guards the routes of a gin engine.
package resiliencegin

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"libresilience.invalid/resilience"
)

// A passage is one request's way through the middleware.
type passage struct {
	gin         *gin.Context
	writer      writer
	hasReturned bool
}

// A writer is gin's own, whose body goes by way of the middleware's. That excuses a slow reader.
type writer struct {
	gin.ResponseWriter
	guarded   http.ResponseWriter
	hasStatus bool
}

// body first passes on the status, which gin holds back until then.
func (w *writer) body() http.ResponseWriter {
	if !w.hasStatus {
		w.hasStatus = true
		w.guarded.WriteHeader(w.Status())
	}
	return w.guarded
}

func (w *writer) Write(bytes []byte) (int, error)      { return w.body().Write(bytes) }
func (w *writer) WriteString(text string) (int, error) { return io.WriteString(w.body(), text) }
func (w *writer) Flush()                               { _ = http.NewResponseController(w.body()).Flush() }
func (w *writer) Unwrap() http.ResponseWriter          { return w.ResponseWriter }

// Hijack lets the middleware know that the rest of the connection is not the handler's time.
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.guarded).Hijack()
}

type passageKey struct{}

// rest is the handlers that come after the middleware.
type rest http.HandlerFunc

func (serve rest) ServeHTTP(w http.ResponseWriter, r *http.Request) { serve(w, r) }

// RoutesHideTheirMounts tells the middleware that a rule on "/api/" is for the routes of that group.
func (rest) RoutesHideTheirMounts() {}

// Middleware is [resilience.Engine.Middleware] for gin. A request's resource is the route that gin
// matched, such as "/items/:id", and a rule may put a method before that. The options may be nil.
//
// A handler that gives a guard's refusal to c.Error, and sends nothing, is answered as that refusal.
func Middleware(engine *resilience.Engine, options *resilience.MiddlewareOptions) gin.HandlerFunc {
	refuse := resilience.Refuse
	if options != nil && options.Refuse != nil {
		refuse = options.Refuse
	}
	guarded := engine.Middleware(options)(rest(func(w http.ResponseWriter, r *http.Request) {
		p := r.Context().Value(passageKey{}).(*passage)
		c := p.gin
		p.writer = writer{ResponseWriter: c.Writer, guarded: w}
		c.Request, c.Writer = r, &p.writer
		c.Next()
		p.hasReturned = true

		last := c.Errors.Last()
		if last != nil && errors.Is(last.Err, resilience.ErrRejected) && !c.Writer.Written() {
			refuse(w, c.Request, last.Err)
		} else if c.Writer.Written() || c.Writer.Status() != http.StatusOK {
			// gin's own writer ignores a status that it already has.
			w.WriteHeader(c.Writer.Status())
		}
	}))
	return func(c *gin.Context) {
		p, original := &passage{gin: c}, c.Request
		c.Request = original.WithContext(context.WithValue(original.Context(), passageKey{}, p))
		c.Request.Pattern = cmp.Or(c.FullPath(), "http")
		defer func() {
			if c.Writer == &p.writer {
				c.Writer = p.writer.ResponseWriter
			}
			// The server removes the temporary files of the form that it finds in its own request.
			original.MultipartForm = c.Request.MultipartForm
			// Outer middleware must not get a context that has ended with our timeout.
			c.Request = c.Request.WithContext(outliving{original.Context(), c.Request.Context()})
		}()
		guarded.ServeHTTP(c.Writer, c.Request)
		if !p.hasReturned {
			c.Abort()
		}
	}
}

// outliving is the request's own context, with the values that the handlers have added.
type outliving struct {
	context.Context
	values context.Context
}

func (o outliving) Value(key any) any { return context.WithoutCancel(o.values).Value(key) }

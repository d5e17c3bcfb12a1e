package resiliencegin_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"libresilience.invalid/resilience"
	"libresilience.invalid/resilience/resiliencegin"
)

// A slowReader is the writer of a client that takes 700 ms over each write.
type slowReader struct {
	http.ResponseWriter
	clock *resilience.ManualClock
}

func (s slowReader) Write(bytes []byte) (int, error) {
	s.clock.Advance(700 * time.Millisecond)
	return s.ResponseWriter.Write(bytes)
}

func TestASlowReaderIsNotTheHandlersTime(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	for _, status := range []int{http.StatusCreated, http.StatusBadGateway} {
		clock := new(resilience.ManualClock)
		rules := resilience.Text(`timeout = [{resource = "/work", after = "1s"}]`)
		engine, err := resilience.Open(rules, &resilience.Options{Clock: clock})
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		router, body := gin.New(), strings.Repeat(".", 5000)
		router.Use(resiliencegin.Middleware(engine, nil))
		router.GET("/work", func(c *gin.Context) {
			clock.Advance(500 * time.Millisecond)
			c.String(status, body)
		})

		response := httptest.NewRecorder()
		router.ServeHTTP(slowReader{response, clock}, httptest.NewRequest("GET", "/work", nil))
		if response.Code != status || response.Body.String() != body {
			t.Errorf("got %d with %d bytes, want %d", response.Code, response.Body.Len(), status)
		}
		guard, _ := engine.Guard("/work")
		stats, _ := guard.Stats()
		isFailure := status == http.StatusBadGateway
		if stats.TimedOut != 0 || stats.Succeeded+stats.Failed != 1 || (stats.Failed == 1) != isFailure {
			t.Errorf("%d counted as %+v", status, stats)
		}
	}
}

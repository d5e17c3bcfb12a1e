package resiliencegin_test

import (
	"bufio"
	"net"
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

type hijackable struct{ http.ResponseWriter }

func (hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) { return nil, nil, nil }

func TestAHijackedConnectionIsNotTheHandlersTime(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	clock := new(resilience.ManualClock)
	engine, err := resilience.Open(resilience.Text(`timeout = [{resource = "/ws", after = "1s"}]
		breaker = [{resource = "/ws", slow_ratio = 0.5, slow_after = "1s", min_calls = 1}]`),
		&resilience.Options{Clock: clock})
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	router := gin.New()
	router.Use(resiliencegin.Middleware(engine, nil))
	router.GET("/ws", func(c *gin.Context) {
		if _, _, err := c.Writer.Hijack(); err != nil || !c.Writer.Written() {
			t.Errorf("gin knows of no hijack: %v", err)
		}
		clock.Advance(time.Hour)
		select {
		case <-c.Request.Context().Done():
			t.Error("the timeout ended the connection's context")
		case <-time.After(50 * time.Millisecond):
		}
	})

	request := httptest.NewRequest("GET", "/ws", nil)
	request.Header.Set("Upgrade", "websocket")
	router.ServeHTTP(hijackable{httptest.NewRecorder()}, request)
	guard, _ := engine.Guard("/ws")
	if stats, _ := guard.Stats(); stats.Succeeded != 1 || stats.Breaker != resilience.StateClosed {
		t.Errorf("counted as %+v", stats)
	}
}

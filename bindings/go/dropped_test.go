package resilience_test

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"

	"libresilience.invalid/resilience"
)

// bothProtocols runs a test with a guarded client of a handler, over HTTP/1.1 and over HTTP/2.
func bothProtocols(t *testing.T, handler http.HandlerFunc, test func(*testing.T, rig, func() *http.Response)) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			server := httptest.NewUnstartedServer(handler)
			server.EnableHTTP2 = protocol == "HTTP/2.0"
			server.StartTLS()
			defer server.Close()
			defer server.CloseClientConnections()
			r, client := newRig(t, oneSeat), server.Client()
			client.Transport = &resilience.Transport{Engine: r.engine, Resource: namedR, Base: client.Transport}
			test(t, r, func() *http.Response {
				response := must(client.Get(server.URL))
				equal(t, response.Proto, protocol)
				return response
			})
		})
	}
}

func TestABodyThatIsDroppedGivesBackItsSeatAndItsConnection(t *testing.T) {
	left := make(chan struct{}, 2)
	bothProtocols(t, func(w http.ResponseWriter, request *http.Request) {
		w.Write([]byte("42"))
		w.(http.Flusher).Flush()
		<-request.Context().Done()
		left <- struct{}{}
	}, func(t *testing.T, r rig, get func() *http.Response) {
		body := get().Body
		runtime.GC()
		equal(t, r.counts(), counts{inFlight: 1})
		equal(t, must(body.Read(make([]byte, 1))), 1)
		eventually(t, func() bool { runtime.GC(); return r.counts().inFlight == 0 })
		equal(t, r.counts(), counts{cancelled: 1})
		<-left
	})
}

func TestTrailersReachTheCaller(t *testing.T) {
	for _, announced := range [][]string{nil, {"Sum"}} {
		bothProtocols(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Trailer"] = announced
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"Sum", "7")
		}, func(t *testing.T, _ rig, get func() *http.Response) {
			response := get()
			bodyOf(response)
			equal(t, response.Trailer.Get("Sum"), "7")
		})
	}
}

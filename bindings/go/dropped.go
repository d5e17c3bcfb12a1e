package resilience

import (
	"io"
	"net/http"
	"runtime"
)

// A handedResponse is what the caller of a Transport holds. net/http keeps its own response for as
// long as the body is open, so only a copy can become unreachable when the caller drops it.
type handedResponse struct {
	response http.Response
	original *http.Response
	body     *guardedBody
	cleanup  runtime.Cleanup
}

// handOver gives a copy of the response, whose attempt ends if its body is dropped.
func handOver(original *http.Response, body *guardedBody) *http.Response {
	h := &handedResponse{response: *original, original: original, body: body}
	h.response.Body = h
	// Closing may block, and would hold up the program's other cleanups.
	h.cleanup = runtime.AddCleanup(h, func(body *guardedBody) { go body.closeAs(ignored) }, body)
	return &h.response
}

func (h *handedResponse) Read(buffer []byte) (int, error) {
	defer runtime.KeepAlive(h)
	count, err := h.body.Read(buffer)
	if err == io.EOF {
		h.cleanup.Stop()
		// Trailers that were announced share their map with the copy. Others get a new one.
		if h.response.Trailer == nil && h.original.Trailer != nil {
			h.response.Trailer = h.original.Trailer
		}
	}
	return count, err
}

func (h *handedResponse) Close() error {
	defer runtime.KeepAlive(h)
	h.cleanup.Stop()
	return h.body.Close()
}

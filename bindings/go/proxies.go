package resilience

/*
#cgo noescape go_client_key
#cgo nocallback go_client_key
#include <resilience.h>

static inline int32_t go_client_key(uintptr_t proxies, const char *peer, size_t peer_length,
                                    const char *forwarded, size_t forwarded_length, char *key) {
    return rsl_http_client_key((rsl_http_proxies *)proxies, peer, peer_length, forwarded,
                               forwarded_length, key);
}
*/
import "C"

import (
	"runtime"
	"strings"
	"unsafe"
)

// Proxies are the peers whose word on a client's address is believed.
type Proxies struct{ handle *C.rsl_http_proxies }

// ParseProxies reads addresses, networks such as "10.0.0.0/8", and the words "loopback" and "private".
func ParseProxies(trusted ...string) (*Proxies, error) {
	var memory arena
	defer memory.free()
	var handle *C.rsl_http_proxies
	err := explaining(func(failure **C.rsl_error) C.rsl_status {
		return C.rsl_http_proxies_new(memory.text(strings.Join(trusted, ",")), &handle, failure)
	})
	if err != nil {
		return nil, err
	}
	proxies := &Proxies{handle}
	runtime.AddCleanup(proxies, func(handle *C.rsl_http_proxies) { C.rsl_http_proxies_free(handle) }, handle)
	return proxies, nil
}

// ClientKeys gives the default Keys of a request: its client's IPv4 address or IPv6 /64, or none if
// nothing says who that is. forwarded holds the lines of the header that the proxies write, which is
// read only if the peer is one of them or is on a Unix socket.
func (p *Proxies) ClientKeys(peer string, forwarded []string) []string {
	var room [keyRoom]byte
	if key := p.clientKey(peer, forwarded, &room); key != "" {
		return []string{strings.Clone(key)}
	}
	return nil
}

const keyRoom = C.RSL_HTTP_KEY_SIZE

// clientKey keeps the key in room, so that must not be written while the key is in use.
func (p *Proxies) clientKey(peer string, forwarded []string, room *[keyRoom]byte) string {
	header := strings.Join(forwarded, ",")
	length := C.go_client_key(C.uintptr_t(uintptr(unsafe.Pointer(p.handle))), bytesOf(peer), C.size_t(len(peer)),
		bytesOf(header), C.size_t(len(header)), bufferOf(room[:]))
	runtime.KeepAlive(p)
	return viewOf(room[:max(length, 0)])
}

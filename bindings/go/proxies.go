package resilience

/*
#cgo noescape rsl_http_client_key
#cgo nocallback rsl_http_client_key
#include <resilience.h>
*/
import "C"

import (
	"runtime"
	"strings"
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
	defer runtime.KeepAlive(p)
	var key [C.RSL_HTTP_KEY_SIZE]C.char
	header := strings.Join(forwarded, ",")
	length := C.rsl_http_client_key(p.handle, bytesOf(peer), C.size_t(len(peer)),
		bytesOf(header), C.size_t(len(header)), &key[0])
	if length <= 0 {
		return nil
	}
	return []string{stringOf(&key[0], C.size_t(length))}
}

package resilience

/*
#cgo noescape go_allow_key
#cgo nocallback go_allow_key
#cgo noescape go_decide
#cgo nocallback go_decide
#include "crossing.h"
*/
import "C"

import (
	"runtime"
	"unsafe"
)

// A call with more keys than this, or with several that are longer together, allocates.
const (
	stackKeys     = 4
	stackKeyBytes = 256
)

type answer = C.go_answer

// The handles are C's memory, so an integer can stand for each.
func (e *Engine) address() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(e.handle))) }
func (g *Guard) address() C.uintptr_t  { return C.uintptr_t(uintptr(unsafe.Pointer(g.handle))) }

func (g *Guard) allow() bool {
	quick := C.go_allow(g.address())
	runtime.KeepAlive(g)
	return quick&^C.RSL_QUICK_EVENTS == 0
}

func (g *Guard) allowKey(key string) bool {
	status := C.go_allow_key(g.address(), key)
	runtime.KeepAlive(g)
	return status == C.RSL_OK
}

// enter asks for the default call.
func (g *Guard) enter() answer {
	given := C.go_enter(g.engine.address(), g.address())
	runtime.KeepAlive(g)
	return given
}

// decide asks for any call. An instant one enters and succeeds in one step.
func (g *Guard) decide(call *Call, isInstant bool) answer {
	var oneRoom [1]C.go_key_room
	rooms, keys := oneRoom[:], ""
	if len(call.Keys) == 1 {
		keys = call.Keys[0]
		rooms[0].words[0] = C.uint64_t(len(keys))
	} else if len(call.Keys) > 1 {
		rooms = make([]C.go_key_room, 0, stackKeys)
		bytes := make([]byte, 0, stackKeyBytes)
		for _, key := range call.Keys {
			rooms = append(rooms, C.go_key_room{words: [4]C.uint64_t{C.uint64_t(len(key))}})
			bytes = append(bytes, key...)
		}
		// Nothing writes to the bytes again.
		keys = unsafe.String(unsafe.SliceData(bytes), len(bytes))
	}
	scalars := C.go_call{
		max_wait_ns: C.RSL_NEVER,
		cost:        C.uint32_t(max(call.Cost, 1)),
		key_count:   C.uint32_t(len(call.Keys)),
		is_instant:  flag[C.uint8_t](isInstant, 1),
		is_inbound:  flag[C.uint8_t](call.Inbound, 1),
	}
	if call.MaxWait != 0 {
		scalars.max_wait_ns = nanoseconds(call.MaxWait)
	}
	given := C.go_decide(g.engine.address(), g.address(), scalars,
		call.Origin, call.Entrance, keys, &rooms[0])
	runtime.KeepAlive(g)
	return given
}

func (g *Guard) exit(permit C.rsl_permit, how outcome) C.rsl_status {
	status := C.go_exit(g.address(), permit, how)
	runtime.KeepAlive(g)
	return status
}

// exitOwned is a cheaper exit, for a permit that no other goroutine can be using.
func (g *Guard) exitOwned(permit C.rsl_permit, how outcome) {
	// It fails only once the engine is closed, which must not cost the caller the work's result.
	C.go_exit_owned(g.address(), permit, how)
	runtime.KeepAlive(g)
}

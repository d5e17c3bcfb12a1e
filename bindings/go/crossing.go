package resilience

/*
#cgo noescape go_allow_key
#cgo nocallback go_allow_key
#cgo noescape go_ask_default
#cgo nocallback go_ask_default
#cgo noescape go_ask_any
#cgo nocallback go_ask_any
#cgo noescape go_look
#cgo nocallback go_look
#include "crossing.h"
*/
import "C"

import (
	"math"
	"runtime"
	"time"
	"unsafe"
)

// A call with more keys than this, or with several that are longer together, allocates.
const (
	stackKeys     = 4
	stackKeyBytes = 256
)

type (
	answer = C.go_answer
	mode   = C.go_mode
)

const (
	toEnter mode = C.GO_ENTER
	toAllow mode = C.GO_ALLOW
	toBegin mode = C.GO_BEGIN
	toJoin  mode = C.GO_JOIN
	toWait  mode = C.GO_WAIT
)

// The handle is C's memory, so an integer can stand for it.
func (g *Guard) address() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(g.handle))) }

// bytesOf lends a string to C, which only reads it.
func bytesOf(text string) *C.char { return (*C.char)(unsafe.Pointer(unsafe.StringData(text))) }

// bufferOf lends bytes to C, which may write them.
func bufferOf(bytes []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(bytes))) }

// viewOf makes a string without a copy. The bytes must not be written while it is in use.
func viewOf(bytes []byte) string { return unsafe.String(unsafe.SliceData(bytes), len(bytes)) }

// Allow reports whether a call with these keys may go now, and counts it as a success if so.
func (g *Guard) Allow(keys ...string) bool {
	var quick C.rsl_quick
	if len(keys) == 0 {
		quick = C.go_allow(g.address())
	} else if len(keys) == 1 && len(keys[0]) <= math.MaxInt32 {
		quick = C.go_allow_key(g.address(), bytesOf(keys[0]), C.int32_t(len(keys[0])))
	} else {
		return g.allowKeys(keys)
	}
	runtime.KeepAlive(g)
	return quick&^C.RSL_QUICK_EVENTS == 0
}

func (g *Guard) allowKeys(keys []string) bool {
	return g.ask(toAllow, &Call{Keys: keys}, new(answer)) == C.RSL_OK
}

func (g *Guard) askDefault(how mode, given *answer) C.rsl_status {
	code := C.go_ask_default(g.address(), how, given)
	runtime.KeepAlive(g)
	return code
}

// ask puts a call to the engine. A nil call is the default one.
func (g *Guard) ask(how mode, call *Call, given *answer) C.rsl_status {
	if call == nil {
		return g.askDefault(how, given)
	}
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
		keys = viewOf(bytes)
	}
	var maxWaitNs C.uint64_t = C.RSL_NEVER
	if call.MaxWait != 0 {
		maxWaitNs = nanoseconds(call.MaxWait)
	}
	direction := flag[C.rsl_direction](call.Inbound, C.RSL_DIRECTION_INBOUND) |
		flag[C.rsl_direction](call.isInboundAgain, C.RSL_DIRECTION_INBOUND_AGAIN)
	code := C.go_ask_any(g.address(), how, C.uint32_t(max(call.Cost, 1)),
		maxWaitNs, direction, C.rsl_priority(call.Priority),
		bytesOf(call.Origin), C.size_t(len(call.Origin)),
		bytesOf(call.Entrance), C.size_t(len(call.Entrance)),
		bytesOf(keys), C.uint32_t(len(call.Keys)), unsafe.SliceData(rooms), given)
	runtime.KeepAlive(g)
	return code
}

func (g *Guard) look(how mode, given *answer) C.rsl_status {
	code := C.go_look(g.address(), how, given)
	runtime.KeepAlive(g)
	waiters.wake(given.to_wake)
	return code
}

// decide ends a permit, if there is one, and has the engine say what follows.
func (g *Guard) decide(permit C.rsl_permit, told report, remaining time.Duration) decision {
	ended := C.go_end_attempt(g.address(), waiters.notifierInUse(), permit, told.facts,
		C.uint32_t(max(told.attempts, 1)), nanoseconds(told.retryAfter), nanoseconds(remaining))
	runtime.KeepAlive(g)
	waiters.wake(ended.to_wake)
	return decision(ended.answer)
}

func (g *Guard) exit(permit C.rsl_permit, how outcome) C.rsl_status {
	ended := C.go_exit(g.address(), waiters.notifierInUse(), permit, how)
	runtime.KeepAlive(g)
	waiters.wake(ended.to_wake)
	return C.rsl_status(ended.answer)
}

// exitOwned is a cheaper exit, for a permit that no other goroutine can be using. It fails only once
// the engine is closed, which must not cost the caller the work's result.
func (g *Guard) exitOwned(permit C.rsl_permit, how outcome) {
	waiters.wake(C.go_exit_owned(g.address(), waiters.notifierInUse(), permit, how))
	runtime.KeepAlive(g)
}

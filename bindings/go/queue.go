package resilience

// #include "crossing.h"
import "C"

import (
	"context"
	"runtime"
	"sync"
	"time"
	"unsafe"
)

// mustQueue is the answer to a call that has to wait for a seat.
const mustQueue = C.GO_QUEUE

// dispatcherIdleTime is how long the dispatcher outlives the last wait.
const dispatcherIdleTime = time.Second

// waiters are this process's calls in any bulkhead's queue. The engine keeps their order and their
// time. They wait on channels, and only the one goroutine that wakes them blocks a thread.
var waiters = waiterSet{wakers: map[C.int64_t]chan<- struct{}{}}

type waiterSet struct {
	lock          sync.Mutex
	notifier      *C.rsl_notifier
	wakers        map[C.int64_t]chan<- struct{}
	isDispatching bool
}

// awaitSeat waits in the queue until the engine admits or refuses the call, or its caller gives up.
func (g *Guard) awaitSeat(ctx context.Context, how mode, call *Call, given *answer) (C.rsl_status, error) {
	notifier, code := waiters.open()
	if code != C.RSL_OK {
		return code, nil
	}
	given.notifier = C.uintptr_t(uintptr(unsafe.Pointer(notifier)))
	given.remaining_ns = nanoseconds(remaining(ctx))
	if code := g.ask(toJoin, call, given); code != C.RSL_OK {
		return code, nil
	}
	answered := waiters.add(given.waiter)
	defer waiters.remove(given.waiter)
	done := ctx.Done()
	for {
		// The first look finds an answer that came before there was a channel to tell.
		if code := g.look(how, given); code != mustQueue {
			return code, nil
		}
		select {
		case <-answered:
		case <-done:
			// The engine has the same deadline, and is about to refuse the call and count that.
			if g.engine.clock == nil && remaining(ctx) <= 0 {
				done = nil
				continue
			}
			g.leaveQueue(given.waiter)
			return 0, ctx.Err()
		case <-g.engine.closed:
			g.leaveQueue(given.waiter)
			return 0, ErrClosed
		}
	}
}

func (g *Guard) leaveQueue(waiter C.int64_t) {
	defer runtime.KeepAlive(g)
	C.rsl_guard_leave_queue(g.handle, waiter)
}

func (w *waiterSet) open() (*C.rsl_notifier, C.rsl_status) {
	w.lock.Lock()
	defer w.lock.Unlock()
	if w.notifier == nil {
		var notifier *C.rsl_notifier
		if code := C.rsl_notifier_new(&notifier); code != C.RSL_OK {
			return nil, code
		}
		w.notifier = notifier
	}
	return w.notifier, C.RSL_OK
}

func (w *waiterSet) add(waiter C.int64_t) <-chan struct{} {
	w.lock.Lock()
	defer w.lock.Unlock()
	answered := make(chan struct{}, 1)
	w.wakers[waiter] = answered
	if !w.isDispatching {
		w.isDispatching = true
		go func() {
			for w.wake(C.rsl_notifier_take(w.notifier, nanoseconds(dispatcherIdleTime))) {
			}
		}()
	}
	return answered
}

func (w *waiterSet) remove(waiter C.int64_t) {
	w.lock.Lock()
	defer w.lock.Unlock()
	delete(w.wakers, waiter)
}

// wake tells a waiter that its answer is ready, and reports whether the dispatcher is to go on.
func (w *waiterSet) wake(waiter C.int64_t) bool {
	w.lock.Lock()
	defer w.lock.Unlock()
	select {
	case w.wakers[waiter] <- struct{}{}:
	default:
	}
	w.isDispatching = waiter > 0 || len(w.wakers) > 0
	return w.isDispatching
}

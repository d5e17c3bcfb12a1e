package resilience

// #include "crossing.h"
import "C"

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// mustQueue is the answer to a call that has to wait for a seat.
const mustQueue = C.GO_QUEUE

// dispatcherIdleTime is how long the dispatcher outlives the last wait.
const dispatcherIdleTime = time.Second

// waiters are this process's calls in any bulkhead's queue. The engine keeps their order and their
// time, and they wait on channels. The goroutine that gives a seat back wakes the next of them. One
// dispatcher, which alone blocks a thread, wakes those whose time is up or whose seat was another process's.
var waiters = waiterSet{wakers: map[C.int64_t]chan struct{}{}}

type waiterSet struct {
	// inUse is the notifier's address while there is a dispatcher. Every exit reads it, so it keeps
	// clear of the cache line that every wait writes.
	inUse atomic.Uintptr
	_     [64]byte

	lock     sync.Mutex
	notifier *C.rsl_notifier
	wakers   map[C.int64_t]chan struct{}
	// missed counts the wake-ups that found no waiter, which may have been about to add itself.
	missed atomic.Uint64
	spare  sync.Pool
}

// awaitSeat waits in the queue until the engine admits or refuses the call, or its caller gives up.
func (g *Guard) awaitSeat(ctx context.Context, how mode, call *Call, given *answer) (C.rsl_status, error) {
	notifier, code := waiters.open()
	if code != C.RSL_OK {
		return code, nil
	}
	given.notifier, given.remaining_ns = notifier, nanoseconds(remaining(ctx))
	missed := waiters.missed.Load()
	if code := g.ask(toJoin, call, given); code != C.RSL_OK {
		return code, nil
	}
	woken := waiters.add(given.waiter)
	defer waiters.remove(given.waiter, woken)
	waiters.wake(given.to_wake)
	if waiters.missed.Load() != missed {
		signal(woken)
	}
	for done := ctx.Done(); ; {
		if done == nil {
			<-woken
		} else {
			select {
			case <-woken:
			case <-done:
				// The engine has the same deadline, and is about to refuse the call and count that.
				if done = nil; g.engine.clock != nil || remaining(ctx) > 0 {
					C.rsl_guard_leave_queue(g.handle, given.waiter)
					runtime.KeepAlive(g)
					return 0, ctx.Err()
				}
			}
		}
		if code := g.look(how, given); code != mustQueue {
			return code, nil
		}
	}
}

func signal(woken chan<- struct{}) {
	select {
	case woken <- struct{}{}:
	default:
	}
}

func (w *waiterSet) notifierInUse() C.uintptr_t { return C.uintptr_t(w.inUse.Load()) }

func (w *waiterSet) open() (C.uintptr_t, C.rsl_status) {
	if address := w.notifierInUse(); address != 0 {
		return address, C.RSL_OK
	}
	w.lock.Lock()
	defer w.lock.Unlock()
	if w.notifier == nil {
		var notifier *C.rsl_notifier
		if code := C.rsl_notifier_new(&notifier); code != C.RSL_OK {
			return 0, code
		}
		w.notifier = notifier
	}
	return C.uintptr_t(uintptr(unsafe.Pointer(w.notifier))), C.RSL_OK
}

func (w *waiterSet) add(waiter C.int64_t) chan struct{} {
	// A used channel may hold a wake-up, which costs its next waiter one look.
	woken, isSpare := w.spare.Get().(chan struct{})
	if !isSpare {
		woken = make(chan struct{}, 1)
	}
	w.lock.Lock()
	defer w.lock.Unlock()
	w.wakers[waiter] = woken
	if w.inUse.Load() == 0 {
		w.inUse.Store(uintptr(unsafe.Pointer(w.notifier)))
		go w.dispatch()
	}
	return woken
}

func (w *waiterSet) remove(waiter C.int64_t, woken chan struct{}) {
	w.lock.Lock()
	delete(w.wakers, waiter)
	w.lock.Unlock()
	w.spare.Put(woken)
}

func (w *waiterSet) dispatch() {
	for {
		if waiter := C.rsl_notifier_take(w.notifier, nanoseconds(dispatcherIdleTime)); waiter > 0 {
			w.wake(waiter)
		} else if w.retire() {
			return
		}
	}
}

func (w *waiterSet) retire() bool {
	w.lock.Lock()
	defer w.lock.Unlock()
	if len(w.wakers) == 0 {
		w.inUse.Store(0)
	}
	return len(w.wakers) == 0
}

// wake tells a waiter to look for its answer. Zero stands for none.
func (w *waiterSet) wake(waiter C.int64_t) {
	if waiter > 0 {
		signal(w.wakerOf(waiter))
	}
}

func (w *waiterSet) wakerOf(waiter C.int64_t) chan struct{} {
	w.lock.Lock()
	defer w.lock.Unlock()
	woken := w.wakers[waiter]
	if woken == nil {
		w.missed.Add(1)
	}
	return woken
}

// wakeAll lets the waiters of an engine that has closed find that out.
func (w *waiterSet) wakeAll() {
	w.lock.Lock()
	defer w.lock.Unlock()
	w.missed.Add(1)
	for _, woken := range w.wakers {
		signal(woken)
	}
}

package resilience

// #include <resilience.h>
import "C"

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"
)

// A ManualClock moves only when told to, for tests. A wait or a pause moves it on at once, and moving
// it past an attempt's timeout cancels that attempt. The zero value is a clock at zero.
type ManualClock struct {
	create sync.Once
	native *C.rsl_clock

	lock     sync.Mutex
	timeouts map[*manualTimeout]struct{}
}

func (c *ManualClock) handle() *C.rsl_clock {
	c.create.Do(func() {
		c.native, c.timeouts = C.rsl_clock_new(), map[*manualTimeout]struct{}{}
		runtime.AddCleanup(c, func(native *C.rsl_clock) { C.rsl_clock_free(native) }, c.native)
	})
	return c.native
}

// Now is the time since the clock's zero.
func (c *ManualClock) Now() time.Duration {
	defer runtime.KeepAlive(c)
	return time.Duration(C.rsl_clock_now_ns(c.handle()))
}

// Set sets the time, forwards or back. A negative time counts as zero.
func (c *ManualClock) Set(now time.Duration) {
	C.rsl_clock_set(c.handle(), C.uint64_t(max(now, 0)))
	c.expire()
}

// Advance moves the time on. A negative step counts as zero.
func (c *ManualClock) Advance(step time.Duration) {
	C.rsl_clock_advance(c.handle(), C.uint64_t(max(step, 0)))
	c.expire()
}

func (c *ManualClock) expire() {
	c.lock.Lock()
	defer c.lock.Unlock()
	now := c.Now()
	byDue := func(a, b *manualTimeout) int { return cmp.Compare(a.due, b.due) }
	for _, timeout := range slices.SortedFunc(maps.Keys(c.timeouts), byDue) {
		if now >= timeout.due && timeout.Err() == nil {
			timeout.cancel(timeout.cause)
		}
	}
}

// A manualTimeout is a context that ends at a time on a manual clock.
type manualTimeout struct {
	context.Context
	parent context.Context
	cancel context.CancelCauseFunc
	cause  error
	due    time.Duration
	// With the channel of the context that it embeds, those made from it would end as cancelled.
	done      chan struct{}
	closeDone func()
}

func (t *manualTimeout) Done() <-chan struct{} { return t.done }

func (t *manualTimeout) Err() error {
	// The end of a parent that is itself manual is passed on only later, by a goroutine.
	parentErr := t.parent.Err()
	if parentErr != nil {
		t.cancel(context.Cause(t.parent))
	}
	if t.Context.Err() == nil {
		return nil
	}
	t.closeDone()
	if context.Cause(t.Context) == t.cause {
		return context.DeadlineExceeded
	}
	return cmp.Or(t.parent.Err(), context.Canceled)
}

func (g *Guard) withTimeout(ctx context.Context, after time.Duration) (context.Context, func()) {
	clock := g.engine.clock
	if clock == nil {
		return context.WithTimeoutCause(ctx, after, timeoutError{g})
	}
	clock.lock.Lock()
	defer clock.lock.Unlock()
	timeout := &manualTimeout{parent: ctx, cause: timeoutError{g}, due: clock.Now() + after, done: make(chan struct{})}
	timeout.Context, timeout.cancel = context.WithCancelCause(ctx)
	timeout.closeDone = sync.OnceFunc(func() { close(timeout.done) })
	context.AfterFunc(timeout.Context, timeout.closeDone)
	clock.timeouts[timeout] = struct{}{}
	return timeout, func() {
		clock.lock.Lock()
		defer clock.lock.Unlock()
		delete(clock.timeouts, timeout)
		timeout.cancel(nil)
	}
}

// sleep waits on the engine's clock.
func (e *Engine) sleep(ctx context.Context, duration time.Duration) error {
	if e.clock == nil {
		return e.sleepReally(ctx, duration)
	}
	e.clock.Advance(duration)
	return ctx.Err()
}

func (e *Engine) sleepReally(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-e.closed:
		return ErrClosed
	}
}

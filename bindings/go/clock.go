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

	lock   sync.Mutex
	alarms map[*alarm]time.Duration // when each is due
}

func (c *ManualClock) handle() *C.rsl_clock {
	c.create.Do(func() {
		c.native, c.alarms = C.rsl_clock_new(), map[*alarm]time.Duration{}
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
	byDue := func(a, b *alarm) int { return cmp.Compare(c.alarms[a], c.alarms[b]) }
	for _, alarm := range slices.SortedFunc(maps.Keys(c.alarms), byDue) {
		if now >= c.alarms[alarm] && alarm.Err() == nil {
			alarm.ring()
		}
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

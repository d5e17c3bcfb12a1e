package resilience

import (
	"cmp"
	"context"
	"time"
)

// An alarm is a context that ends with a timeout, at a time that can be moved, on any clock.
type alarm struct {
	// The embedded context has the cause, and its child ended has the channel. If one had both, the
	// contexts that are made from an alarm would end as cancelled, and not as past their deadline.
	context.Context
	parent, ended context.Context
	cancel        context.CancelCauseFunc
	release       context.CancelFunc
	guard         *Guard
	// timer is nil on a manual clock.
	timer *time.Timer
}

func (g *Guard) newAlarm(ctx context.Context, after time.Duration) *alarm {
	a := &alarm{parent: ctx, guard: g}
	a.Context, a.cancel = context.WithCancelCause(ctx)
	a.ended, a.release = context.WithCancel(a.Context)
	if g.engine.clock == nil {
		a.timer = time.AfterFunc(after, a.ring)
	} else {
		a.set(after)
	}
	return a
}

func (g *Guard) withTimeout(ctx context.Context, after time.Duration) (context.Context, func()) {
	if g.engine.clock == nil {
		return context.WithTimeoutCause(ctx, after, timeoutError{g})
	}
	a := g.newAlarm(ctx, after)
	return a, a.stop
}

// set has it ring after this time from now, or never if that is Forever.
func (a *alarm) set(after time.Duration) {
	switch clock := a.guard.engine.clock; {
	case clock != nil:
		clock.lock.Lock()
		defer clock.lock.Unlock()
		if delete(clock.alarms, a); after != Forever {
			clock.alarms[a] = clock.Now() + after
		}
	case after == Forever:
		a.timer.Stop()
	default:
		a.timer.Reset(after)
	}
}

func (a *alarm) ring() { a.cancel(timeoutError{a.guard}) }

func (a *alarm) stop() {
	a.set(Forever)
	a.cancel(nil)
	a.release()
}

func (a *alarm) Done() <-chan struct{} { return a.ended.Done() }

// AfterFunc spares each context that is made from an alarm a goroutine to watch it.
func (a *alarm) AfterFunc(run func()) func() bool { return context.AfterFunc(a.ended, run) }

func (a *alarm) Err() error {
	// The end of a parent that is itself an alarm is passed on only later, by a goroutine.
	if a.parent.Err() != nil {
		a.cancel(context.Cause(a.parent))
	}
	if a.ended.Err() == nil {
		return nil
	}
	if context.Cause(a.Context) == (timeoutError{a.guard}) {
		return context.DeadlineExceeded
	}
	return cmp.Or(a.parent.Err(), context.Canceled)
}

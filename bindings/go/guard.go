package resilience

// #include <resilience.h>
import "C"

import (
	"cmp"
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
	"weak"
)

// A Guard is the way in to one resource. It follows every reload, and needs no closing.
type Guard struct {
	handle   *C.rsl_guard
	engine   *Engine
	resource string

	grounds      [8]atomic.Pointer[grounds]
	groundsFound atomic.Uint32
	// lastRefusal is given again while it says the same, so that an open breaker makes no garbage.
	lastRefusal atomic.Pointer[RejectedError]
	// abandoned counts isolated attempts that still run after their callers have left.
	abandoned atomic.Int32
}

// Guard gives the guard of a resource. A resource that no rule covers is admitted and measured.
// Asking again for a name is a look-up in a map.
func (e *Engine) Guard(resource string) (*Guard, error) {
	if known, isKnown := e.guards.Load(resource); isKnown {
		if guard := known.(weak.Pointer[Guard]).Value(); guard != nil {
			return guard, nil
		}
	}
	return e.newGuard(strings.Clone(resource))
}

func (e *Engine) newGuard(resource string) (*Guard, error) {
	var memory arena
	defer memory.free()
	var handle *C.rsl_guard
	err := explaining(func(failure **C.rsl_error) C.rsl_status {
		return C.rsl_engine_guard(e.handle, memory.text(resource), &handle, failure)
	})
	if err != nil {
		return nil, err
	}
	guard := &Guard{handle: handle, engine: e, resource: resource}
	// The map is weak, so that names which come from requests cannot make it grow without bound.
	entry := weak.Make(guard)
	e.guards.Store(resource, entry)
	runtime.AddCleanup(guard, func(handle *C.rsl_guard) {
		e.guards.CompareAndDelete(resource, entry)
		C.rsl_guard_free(handle)
	}, handle)
	return guard, nil
}

// Resource is the resource's name.
func (g *Guard) Resource() string { return g.resource }

// AllowWith is [Guard.Allow] for any call, and says why not.
func (g *Guard) AllowWith(call Call) error {
	var given answer
	if code := g.ask(toAllow, &call, &given); code != C.RSL_OK {
		return g.declined(code, &given, nil)
	}
	return nil
}

// Wait blocks until a call may go, and counts it as a success. It waits for a seat and for its turn
// for as long as the rules allow. A call whose turn would come after the deadline is refused at once.
func (g *Guard) Wait(ctx context.Context) error { return g.await(ctx, toWait, nil, new(answer)) }

// WaitWith is [Guard.Wait] for any call.
func (g *Guard) WaitWith(ctx context.Context, call Call) error {
	return g.await(ctx, toWait, &call, new(answer))
}

// Enter asks to make a call, and never blocks: the work must not start before [Permit.Wait] is over.
func (g *Guard) Enter() (Permit, error) {
	var given answer
	return g.permitOf(g.askDefault(toEnter, &given), &given)
}

// EnterWith is [Guard.Enter] for any call.
func (g *Guard) EnterWith(call Call) (Permit, error) {
	var given answer
	return g.permitOf(g.ask(toEnter, &call, &given), &given)
}

// Acquire asks to make a call, and waits for its turn as [Guard.Wait] does.
func (g *Guard) Acquire(ctx context.Context) (Permit, error) { return g.AcquireWith(ctx, Call{}) }

// AcquireWith is [Guard.Acquire] for any call.
func (g *Guard) AcquireWith(ctx context.Context, call Call) (Permit, error) {
	var given answer
	if err := g.await(ctx, toBegin, &call, &given); err != nil {
		return Permit{}, err
	}
	given.verdict.wait_ns = 0
	permit, err := g.permitOf(C.RSL_OK, &given)
	permit.inherited = chainOf(ctx)
	return permit, err
}

// await admits a call under a context, and waits for its seat and its turn. A nil call is the
// default one.
func (g *Guard) await(ctx context.Context, how mode, call *Call, given *answer) error {
	if err := ctx.Err(); err != nil {
		return g.engine.unlessClosed(unstarted(ctx, err))
	}
	inherited, left := chainOf(ctx), remaining(ctx)
	if left <= 0 {
		return g.engine.unlessClosed(unstarted(ctx, context.DeadlineExceeded))
	}
	if inherited != &noChain || left != Forever {
		var whole Call
		if call != nil {
			whole = *call
		}
		whole = inherited.complete(whole)
		whole.MaxWait = min(cmp.Or(whole.MaxWait, Forever), left)
		call = &whole
	}
	code := g.ask(how, call, given)
	if code == mustQueue {
		var err error
		if code, err = g.awaitSeat(ctx, how, call, given); err != nil {
			return unstarted(ctx, err)
		}
	}
	inherited.noteRefusal(code > C.RSL_OK)
	if code != C.RSL_OK {
		return g.declined(code, given, inherited)
	}
	if given.verdict.wait_ns == 0 {
		return nil
	}
	err := g.engine.sleep(ctx, durationOf(given.verdict.wait_ns))
	if err != nil {
		g.exitOwned(given.verdict.permit, neutral)
	} else if how == toWait {
		g.exitOwned(given.verdict.permit, success)
	}
	return unstarted(ctx, err)
}

// Retry decides whether to repeat a call that has failed so many times, and gives the pause before
// doing so. It is for code that holds its own permits; ask only after errors that are safe to retry.
// retryAfter is the pause that the server asked for, and remaining is the time until the caller's
// deadline, or [Forever]. The error is [ErrNoAttempts], [ErrNoTime] or [ErrNoBudget].
func (g *Guard) Retry(attempts uint32, retryAfter, remaining time.Duration) (time.Duration, error) {
	defer runtime.KeepAlive(g)
	var pauseNs C.uint64_t
	code := C.rsl_guard_retry(g.handle, C.uint32_t(attempts), nanoseconds(retryAfter),
		nanoseconds(remaining), &pauseNs)
	return durationOf(pauseNs), errorOf(code)
}

// CountFallback counts a fallback that was run in place of a call. [DoWith] counts its own.
func (g *Guard) CountFallback() {
	defer runtime.KeepAlive(g)
	C.rsl_guard_count_fallback(g.handle)
}

// A Force is the state that an operator holds a resource's breakers in.
type Force string

// The forces.
const (
	ForceAuto   Force = "auto"
	ForceOpen   Force = "open"
	ForceClosed Force = "closed"
)

var forces = [...]Force{
	C.RSL_FORCE_AUTO: ForceAuto, C.RSL_FORCE_OPEN: ForceOpen, C.RSL_FORCE_CLOSED: ForceClosed,
}

// Force holds the resource's breakers open or closed for every process, through reloads.
func (g *Guard) Force(force Force) error {
	defer runtime.KeepAlive(g)
	for code, known := range forces {
		if force == known {
			return explaining(func(failure **C.rsl_error) C.rsl_status {
				return C.rsl_guard_force(g.handle, C.rsl_force(code), failure)
			})
		}
	}
	return &explained{C.RSL_ERROR_INVALID, `a force is "auto", "open" or "closed"`}
}

package resilience

// #include <resilience.h>
import "C"

import (
	"context"
	"errors"
	"runtime"
	"time"
)

type outcome = C.rsl_outcome

const (
	success  outcome = C.RSL_SUCCESS
	failure  outcome = C.RSL_FAILURE
	neutral  outcome = C.RSL_NEUTRAL
	timedOut outcome = C.RSL_TIMEOUT
)

// A Permit is one admitted call. It may be copied, and ended on any goroutine. Only its first end
// counts: later ones give [ErrStale], so `defer permit.Cancel()` is a safe way to cover a panic.
type Permit struct {
	guard         *Guard
	id            C.rsl_permit
	wait, timeout time.Duration
	inherited     *chain
}

func (g *Guard) permitOf(code C.rsl_status, given *answer) (Permit, error) {
	if code != C.RSL_OK {
		return Permit{}, g.declined(code, given, nil)
	}
	verdict := &given.verdict
	return Permit{g, verdict.permit, durationOf(verdict.wait_ns), durationOf(verdict.timeout_ns), nil}, nil
}

// Wait is how long after its admission the work may start.
func (p Permit) Wait() time.Duration { return p.wait }

// Timeout is how long the work may take once the wait is over, or zero if no rule says. A call that
// takes longer counts as timed out, unless it is cancelled.
func (p Permit) Timeout() time.Duration { return p.timeout }

// Succeed ends the call as a success.
func (p Permit) Succeed() error { return p.exit(success) }

// Fail ends the call as a failure.
func (p Permit) Fail() error { return p.exit(failure) }

// Cancel ends the call in a way that says nothing of the dependency.
func (p Permit) Cancel() error { return p.exit(neutral) }

// End ends the call by the work's error, as [Do] does: nil succeeds, an inner call that was
// refused or too late to begin is neutral, a context's error means that the caller gave up, and any
// other error fails.
func (p Permit) End(err error) error {
	told := report{facts: raised}
	switch {
	case err == nil:
		return p.Succeed()
	case p.guard == nil:
		return ErrStale
	case isRefusal(err):
		told.facts = innerRefusal
	case errors.Is(err, errTooLate):
		told.facts = innerDeadline
	case errors.Is(err, context.Canceled):
		told.facts = cancelled
	case errors.Is(err, context.DeadlineExceeded):
		told.facts = pastDeadline
	}
	if p.guard.decide(p.id, told, Forever).isStale() {
		// This changes nothing, and tells a permit that has ended from an engine that is closed.
		return p.Cancel()
	}
	return nil
}

// PushBack tells a throttle rule that the server refused the call, and how long it asked for, or
// zero. Call it before the permit is ended.
func (p Permit) PushBack(retryAfter time.Duration) error {
	if p.guard == nil {
		return ErrStale
	}
	defer runtime.KeepAlive(p.guard)
	return errorOf(C.rsl_guard_push_back(p.guard.handle, p.id, nanoseconds(retryAfter)))
}

// TimeOut counts the call as timed out while its work still runs. It keeps its seats until it is
// ended. The error is [ErrStale] if the end came first.
func (p Permit) TimeOut() error {
	if p.guard == nil {
		return ErrStale
	}
	defer runtime.KeepAlive(p.guard)
	return errorOf(C.rsl_guard_time_out(p.guard.handle, p.id))
}

func (p Permit) exit(how outcome) error {
	if p.guard == nil {
		return ErrStale
	}
	return errorOf(p.guard.exit(p.id, how))
}

package resilience

// #include <resilience.h>
import "C"

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// facts are what the engine is told of an attempt: one ending, and any of the flags.
type facts = C.uint32_t

const (
	returned      facts = C.RSL_END_RETURNED
	raised        facts = C.RSL_END_RAISED
	ignored       facts = C.RSL_END_IGNORED
	innerRefusal  facts = C.RSL_END_INNER_REFUSAL
	innerDeadline facts = C.RSL_END_INNER_DEADLINE
	pastTimeout   facts = C.RSL_END_TIMED_OUT
	pastDeadline  facts = C.RSL_END_DEADLINE
	cancelled     facts = C.RSL_END_CANCELLED
	clientLeft    facts = C.RSL_END_CLIENT_LEFT
	notStarted    facts = C.RSL_END_NOT_STARTED
	declined      facts = C.RSL_END_DECLINED

	safeToRetry  facts = C.RSL_SAFE_TO_RETRY
	hasFallback  facts = C.RSL_HAS_FALLBACK
	stillRunning facts = C.RSL_STILL_RUNNING
	pushedBack   facts = C.RSL_PUSHED_BACK
)

// endingOf is the ending of work whose result, such as a response's status, has this outcome.
var endingOf = [...]facts{success: returned, failure: raised, neutral: declined, timedOut: pastTimeout}

type report struct {
	facts      facts
	attempts   uint32
	retryAfter time.Duration
}

// A decision is what the engine says is to follow an attempt. The zero value says to return.
type decision C.rsl_quick

func (d decision) isRetry() bool    { return d > 0 && d&C.RSL_NEXT_RETRY != 0 }
func (d decision) isFallback() bool { return d > 0 && d&C.RSL_NEXT_FALL_BACK != 0 }
func (d decision) pause() time.Duration {
	return time.Duration(d &^ C.RSL_QUICK_EVENTS >> C.RSL_NEXT_PAUSE_SHIFT)
}
func (d decision) isStale() bool { return d&C.RSL_QUICK_STALE != 0 }

// A heldPermit is a permit that only this package can end.
type heldPermit struct {
	guard  *Guard
	permit C.rsl_permit
}

// end says what is to follow.
func (p heldPermit) end(told report, caller context.Context) decision {
	if told.facts == returned {
		p.guard.exitOwned(p.permit, success)
		return 0
	}
	return p.guard.decide(p.permit, told, remaining(caller))
}

// An attempt has been admitted and may run now. It must be ended exactly once.
type attempt struct {
	heldPermit
	// number counts from 1.
	number uint32
	// caller is the context of the whole call, and ctx is that with the rule's timeout.
	caller, ctx context.Context
	// timeout is zero, and stopTimer nil, if no rule has one.
	timeout   time.Duration
	stopTimer func()
}

// begin admits an attempt, waits for its seat and its turn, and fills in a. A nil call is the default.
func (g *Guard) begin(ctx context.Context, call *Call, a *attempt) error {
	err := g.admit(ctx, call, a)
	if a.timeout != 0 {
		a.ctx, a.stopTimer = g.withTimeout(a.ctx, a.timeout)
	}
	return err
}

// admit is begin for an attempt whose timeout is left to a stopwatch.
func (g *Guard) admit(ctx context.Context, call *Call, a *attempt) error {
	var given answer
	if err := g.await(ctx, toBegin, call, &given); err != nil {
		return err
	}
	if call != nil && call.Priority != 0 && call.Priority != chainOf(ctx).priority {
		ctx = WithPriority(ctx, call.Priority)
	}
	a.start(ctx, heldPermit{g, given.verdict.permit}, durationOf(given.verdict.timeout_ns))
	return nil
}

func (a *attempt) start(ctx context.Context, permit heldPermit, timeout time.Duration) {
	a.heldPermit, a.caller, a.ctx, a.timeout = permit, ctx, ctx, timeout
}

// An inboundContext holds a request's chain, in one allocation.
type inboundContext struct {
	context.Context
	chain    chain
	request  request
	counting counting
}

func (c *inboundContext) Value(key any) any {
	if key == (chainKey{}) {
		return &c.chain
	}
	return c.Context.Value(key)
}

// enter makes a call that of a request from outside. The calls made to serve it inherit its origin and
// priority, and have its resource as their entrance.
func (c *inboundContext) enter(g *Guard, call *Call) {
	inner := &c.chain
	inner.request = cmp.Or(inner.request, &c.request)
	call.isInboundAgain = inner.counted.includes(g.engine)
	if call.Inbound = !call.isInboundAgain; call.Inbound {
		c.counting.engine, c.counting.outer = g.engine, inner.counted
		inner.counted = &c.counting
	}
	inner.origin = cmp.Or(call.Origin, inner.origin)
	inner.entrance = cmp.Or(call.Entrance, inner.entrance, g.resource)
	inner.priority = cmp.Or(call.Priority, inner.priority)
}

// decideUnstarted asks what follows an error of begin.
func (g *Guard) decideUnstarted(ctx context.Context, err error, canFallBack bool) decision {
	if _, isFault := err.(status); isFault || !canFallBack || errors.Is(ctx.Err(), context.Canceled) {
		return 0
	}
	return g.decide(0, report{facts: notStarted | hasFallback}, remaining(ctx))
}

// interruption says whose context has ended, if any has: pastTimeout, pastDeadline or cancelled.
func (a *attempt) interruption() (ending facts, isInterrupted bool) {
	// A socket that was given a deadline can notice it before its context does.
	isCallerLate := remaining(a.caller) <= 0
	switch left := a.caller.Err(); {
	case a.stopTimer != nil && context.Cause(a.ctx) == timeoutError{a.guard},
		a.stopTimer != nil && remaining(a.ctx) <= 0 && !isCallerLate:
		return pastTimeout, true
	case errors.Is(left, context.Canceled):
		return cancelled, true
	default:
		return pastDeadline, left != nil || isCallerLate
	}
}

// explain says how an attempt came to end in an error, and what its caller is to be told.
func (a *attempt) explain(err error) (facts, error) {
	ending, isInterrupted := a.interruption()
	timeout := timeoutError{a.guard}
	switch {
	case ending != cancelled && isRefusal(err):
		return innerRefusal, err
	case !isInterrupted && errors.Is(err, errTooLate):
		return innerDeadline, err
	case !isInterrupted:
		return raised, err
	case ending != pastTimeout:
		return ending, err
	case err == context.DeadlineExceeded || err == errTooLate || err == timeout:
		return pastTimeout, timeout
	default:
		return pastTimeout, &cutShort{timeout, err}
	}
}

// explainServed says how an inbound request ended whose handler's answer has this outcome.
func (a *attempt) explainServed(answered outcome, isError bool) facts {
	if ending, isInterrupted := a.interruption(); ending == cancelled {
		return clientLeft
	} else if isInterrupted {
		return ending
	}
	if isError && chainOf(a.ctx).request.isRefused.Load() {
		return innerRefusal
	}
	return endingOf[answered]
}

func (a *attempt) end(told report) (next decision) {
	told.attempts = a.number
	next = a.heldPermit.end(told, a.caller)
	if a.stopTimer != nil {
		a.stopTimer()
	}
	return next
}

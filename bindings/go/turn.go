package resilience

import (
	"context"
	"errors"
)

// A turn is one attempt that has been admitted and may run now. It must be ended exactly once.
type turn struct {
	permit Permit
	// caller is the context of the whole call, and ctx is that with the rule's timeout.
	caller, ctx context.Context
	stopTimer   func()
	pool        *pool
}

// begin admits an attempt, waits for its turn and for room in its pool, and fills in a new turn. A
// nil call is the default one.
func (g *Guard) begin(ctx context.Context, call *Call, t *turn) error {
	var given answer
	if err := g.await(ctx, toEnter, call, &given); err != nil {
		return err
	}
	t.permit.guard, t.permit.id, t.caller, t.ctx = g, given.verdict.permit, ctx, ctx
	if given.verdict.timeout_ns != 0 {
		t.ctx, t.stopTimer = g.withTimeout(ctx, durationOf(given.verdict.timeout_ns))
	}
	if pool := g.poolAt(given.version); pool != nil {
		if err := pool.acquire(t.ctx, g.engine.closed); err != nil {
			how, err := t.judge(err)
			t.end(how)
			return err
		}
		t.pool = pool
	}
	return nil
}

// judge says how an attempt that ended in an error counts, and what its caller is to be told.
func (t *turn) judge(err error) (outcome, error) {
	hasRule, timeout := t.stopTimer != nil, timeoutError{t.permit.guard}
	// A socket that was given a deadline can notice it before its context does.
	isLate, isCallerLate := remaining(t.ctx) <= 0, remaining(t.caller) <= 0
	switch left := t.caller.Err(); {
	case hasRule && (context.Cause(t.ctx) == timeout || (isLate && !isCallerLate)):
		if err == context.DeadlineExceeded || err == timeout {
			return timedOut, timeout
		}
		return timedOut, &cutShort{timeout, err}
	case left == nil && !isCallerLate:
		return failure, err
	// A caller that is more impatient than the rule says nothing of the dependency. With no rule, its
	// deadline is the only measure of a hang.
	case hasRule || errors.Is(left, context.Canceled):
		return neutral, err
	default:
		return timedOut, err
	}
}

func (t *turn) end(how outcome) {
	if t.pool != nil {
		t.pool.release()
	}
	t.permit.guard.exitOwned(t.permit.id, how)
	if t.stopTimer != nil {
		t.stopTimer()
	}
}

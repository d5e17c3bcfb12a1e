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

// begin admits an attempt, and waits for its turn and for room in its pool. A nil call is the
// default one.
func (g *Guard) begin(ctx context.Context, call *Call, t *turn) error {
	given, err := g.await(ctx, call)
	if err != nil {
		return err
	}
	*t = turn{permit: Permit{guard: g, id: given.verdict.permit}, caller: ctx, ctx: ctx}
	if given.verdict.timeout_ns != 0 {
		t.ctx, t.stopTimer = g.engine.withTimeout(ctx, durationOf(given.verdict.timeout_ns))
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
	hasTimeout := t.stopTimer != nil
	switch {
	case errors.Is(t.caller.Err(), context.Canceled):
		return neutral, err
	// A socket that was given a deadline can notice it before its context does.
	case remaining(t.caller) <= 0 || t.caller.Err() != nil:
		// A caller that is more impatient than the rule says nothing of the dependency. With no
		// rule, its deadline is the only measure of a hang.
		if hasTimeout && context.Cause(t.ctx) == context.Cause(t.caller) {
			return neutral, err
		}
		return timedOut, err
	case !hasTimeout || (t.ctx.Err() == nil && remaining(t.ctx) > 0):
		return failure, err
	case err == context.DeadlineExceeded || err == ErrTimeout:
		return timedOut, ErrTimeout
	default:
		return timedOut, cutShort{err}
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

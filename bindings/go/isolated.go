package resilience

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
)

// maxAbandoned keeps one hung dependency with no bulkhead from taking all of the engine's permits.
const maxAbandoned = 256

var errGoexit = errors.New("resilience: the work called runtime.Goexit")

// DoIsolated is [DoWith] for work that may not heed its context. Each attempt runs on a goroutine of
// its own, and the caller is freed at the timeout, at its own deadline, or when it cancels.
//
// Work that is left behind keeps its seat in any bulkhead until it really ends. While a guard has 256
// such attempts, it refuses more with [ErrNoRoom]. A panic is raised again in the caller, or logged
// with slog if the caller has left.
func DoIsolated[T any](
	ctx context.Context, guard *Guard, policy Policy[T], work func(context.Context) (T, error),
) (T, error) {
	return policy.protect(ctx, guard, func() (value T, how outcome, err error) {
		if guard.abandoned.Load() >= maxAbandoned {
			return value, notAdmitted, guard.noRoom()
		}
		var t turn
		if err := guard.begin(ctx, &policy.Call, &t); err != nil {
			return value, notBegun(err), err
		}
		return runApart(&t, policy.Ignore, work)
	})
}

// An ending is how work on another goroutine ended.
type ending[T any] struct {
	value T
	err   error
	panic any
}

func (e *ending[T]) replay(context.Context) (T, error) {
	if e.panic != nil {
		panic(e.panic)
	}
	return e.value, e.err
}

func runApart[T any](
	t *turn, ignore func(error) bool, work func(context.Context) (T, error),
) (value T, how outcome, err error) {
	guard := t.permit.guard
	// Neither has a buffer, so exactly one side is left with the turn to end.
	ended, callerLeft := make(chan *ending[T]), make(chan struct{})
	go func() {
		end := ending[T]{err: errGoexit}
		defer func() {
			end.panic = recover()
			select {
			case ended <- &end:
			case <-callerLeft:
				if end.panic != nil {
					slog.Error("resilience: work panicked after its caller had left",
						"resource", guard.resource, "panic", end.panic, "stack", string(debug.Stack()))
				}
				guard.abandoned.Add(-1)
				t.end(neutral)
			}
		}()
		end.value, end.err = work(t.ctx)
	}()

	select {
	case end := <-ended:
		return runHere(t, ignore, end.replay)
	case <-t.ctx.Done():
		defer close(callerLeft)
		guard.abandoned.Add(1)
		if how, err = t.judge(t.ctx.Err()); how == timedOut {
			// Nothing else can have ended the permit, so it fails only on a closed engine.
			_ = t.permit.TimeOut()
		}
		return value, how, err
	}
}

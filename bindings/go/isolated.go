package resilience

// #include <resilience.h>
import "C"

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
)

// maxAbandoned keeps one hung dependency with no bulkhead from taking all of the engine's permits.
const maxAbandoned = C.RSL_MAX_POOL_THREADS

var errGoexit = errors.New("resilience: the work called runtime.Goexit")

// DoIsolated is [DoWith] for work that may not heed its context. Each attempt runs on a goroutine of
// its own, and the caller is freed at the timeout, at its own deadline, or when it cancels.
//
// Work that is left behind keeps its seat in any bulkhead until it really ends. While a guard has 1,024
// such attempts, it refuses more with [ErrNoRoom]. A panic is raised again in the caller, or logged
// with slog if the caller has left.
func DoIsolated[T any](
	ctx context.Context, guard *Guard, policy Policy[T], work func(context.Context) (T, error),
) (T, error) {
	return repeat(ctx, guard, policy.Fallback, func(number uint32) (value T, next decision, err error) {
		a := attempt{number: number}
		if guard.abandoned.Load() >= maxAbandoned {
			err = guard.noRoom()
		} else {
			err = guard.begin(ctx, &policy.Call, &a)
		}
		if err != nil {
			return value, guard.decideUnstarted(ctx, err, policy.Fallback != nil), err
		}
		return runApart(&a, &policy, work)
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
	a *attempt, policy *Policy[T], work func(context.Context) (T, error),
) (value T, next decision, err error) {
	// Neither has a buffer, so exactly one side is left with the permit to end.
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
						"resource", a.guard.resource, "panic", end.panic, "stack", string(debug.Stack()))
				}
				a.guard.abandoned.Add(-1)
				a.guard.exit(a.permit, neutral)
			}
		}()
		end.value, end.err = work(a.ctx)
	}()

	select {
	case end := <-ended:
		return runHere(a, policy, end.replay)
	case <-a.ctx.Done():
		defer close(callerLeft)
		a.guard.abandoned.Add(1)
		told, err := policy.describe(a.explain(a.ctx.Err()))
		told.facts |= stillRunning
		return value, a.end(told), err
	}
}

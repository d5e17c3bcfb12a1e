package resilience

import (
	"context"
	"errors"
	"time"
)

// A Policy is what the code knows of a call and the rules cannot. The zero value retries nothing and
// has no fallback.
type Policy[T any] struct {
	// Call gives every attempt its keys, origin, entrance and cost.
	Call Call
	// RetryOn names the errors after which the work is safe to repeat. No others are retried,
	// whatever the rules say, and neither is a refusal or a cancelled call.
	RetryOn func(error) bool
	// RetryAfter reads from an error the pause that the server asked for, or gives zero.
	RetryAfter func(error) time.Duration
	// Ignore names the errors that say nothing of the dependency, such as "not found". They count
	// as cancelled and go straight to the caller.
	Ignore func(error) bool
	// Fallback answers in place of a call that was refused, failed or ran out of time. It is not
	// run once the caller has cancelled.
	Fallback func(ctx context.Context, cause error) (T, error)
}

// On makes a RetryOn or an Ignore that matches any of these errors, as errors.Is does.
func On(targets ...error) func(error) bool {
	return func(err error) bool {
		for _, target := range targets {
			if errors.Is(err, target) {
				return true
			}
		}
		return false
	}
}

// Do runs work on this goroutine if the rules admit it, and counts how it ends. The work's context
// carries the timeout of the rules, so the work must be done with it when it returns. A panic counts
// as a failure and goes on up.
func Do[T any](ctx context.Context, guard *Guard, work func(context.Context) (T, error)) (T, error) {
	var t turn
	if err := guard.begin(ctx, nil, &t); err != nil {
		var none T
		return none, err
	}
	value, _, err := runHere(&t, nil, work)
	return value, err
}

// Run is [Do] for work that gives no value.
func (g *Guard) Run(ctx context.Context, work func(context.Context) error) error {
	_, err := Do(ctx, g, func(ctx context.Context) (struct{}, error) { return struct{}{}, work(ctx) })
	return err
}

// DoWith is [Do] with retries and a fallback: fallback(retry(admission(timeout(work)))). Each attempt
// is admitted on its own, and no pause is begun that would end after the context's deadline.
func DoWith[T any](
	ctx context.Context, guard *Guard, policy Policy[T], work func(context.Context) (T, error),
) (T, error) {
	return policy.protect(ctx, guard, func() (value T, how outcome, err error) {
		var t turn
		if err := guard.begin(ctx, &policy.Call, &t); err != nil {
			return value, notBegun(err), err
		}
		return runHere(&t, policy.Ignore, work)
	})
}

// What an attempt can come to besides the library's outcomes.
const (
	notAdmitted outcome = -1 - iota
	ignored
)

// notBegun tells an attempt that timed out in its pool's queue from one that was never admitted.
func notBegun(err error) outcome {
	if errors.Is(err, ErrTimeout) {
		return timedOut
	}
	return notAdmitted
}

func runHere[T any](
	t *turn, ignore func(error) bool, work func(context.Context) (T, error),
) (value T, how outcome, err error) {
	counted := failure
	defer func() { t.end(counted) }()
	if value, err = work(t.ctx); err == nil {
		counted = success
		return value, success, nil
	}
	if ignore != nil && ignore(err) {
		counted = neutral
		return value, ignored, err
	}
	counted, err = t.judge(err)
	return value, counted, err
}

func (p *Policy[T]) protect(
	ctx context.Context, guard *Guard, attempt func() (T, outcome, error),
) (T, error) {
	for attempts := uint32(1); ; attempts++ {
		value, how, err := attempt()
		if err == nil || how == ignored {
			return value, err
		}
		if how != notAdmitted && ctx.Err() == nil && p.RetryOn != nil && p.RetryOn(err) {
			var retryAfter time.Duration
			if p.RetryAfter != nil {
				retryAfter = p.RetryAfter(err)
			}
			if pause, gaveUp := guard.Retry(attempts, retryAfter, remaining(ctx)); gaveUp == nil {
				interrupted := guard.engine.sleep(ctx, pause)
				if interrupted == nil {
					continue
				}
				err = errors.Join(interrupted, err)
			}
		}
		if p.Fallback == nil || errors.Is(ctx.Err(), context.Canceled) {
			return value, err
		}
		guard.CountFallback()
		return p.Fallback(ctx, err)
	}
}

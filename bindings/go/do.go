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
	// RetryAfter reads from an error the pause that the server asked for, or gives zero. A throttle
	// rule heeds it too.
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

// Do runs work on this goroutine once the rules admit it, and counts how it ends. The work's context
// carries the timeout of the rules, so the work must be done with it when it returns. A panic counts
// as a failure and goes on up.
func Do[T any](ctx context.Context, guard *Guard, work func(context.Context) (T, error)) (T, error) {
	var a attempt
	if err := guard.begin(ctx, nil, &a); err != nil {
		var none T
		return none, err
	}
	value, _, err := runHere(&a, &Policy[T]{}, work)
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
	return repeat(ctx, guard, policy.Fallback, func(number uint32) (value T, next decision, err error) {
		a := attempt{number: number}
		if err := guard.begin(ctx, &policy.Call, &a); err != nil {
			return value, guard.decideUnstarted(ctx, err, policy.Fallback != nil), err
		}
		return runHere(&a, &policy, work)
	})
}

func runHere[T any](
	a *attempt, policy *Policy[T], work func(context.Context) (T, error),
) (value T, next decision, err error) {
	// This stands if the work or one of the policy's functions panics.
	told := report{facts: raised}
	defer func() { next = a.end(told) }()
	if value, err = work(a.ctx); err == nil {
		told.facts = returned
	} else if policy.Ignore != nil && policy.Ignore(err) {
		told.facts = ignored
	} else {
		told, err = policy.describe(a.explain(err))
	}
	return value, next, err
}

// describe adds what the policy says of an error to how it came about.
func (p *Policy[T]) describe(ending facts, err error) (report, error) {
	told := report{facts: ending | flag(p.Fallback != nil, hasFallback)}
	if p.RetryOn != nil && p.RetryOn(err) {
		told.facts |= safeToRetry
	}
	if p.RetryAfter != nil {
		told.retryAfter = p.RetryAfter(err)
	}
	return told, err
}

// repeat makes attempts for as long as the engine says so, and then runs any fallback that it asks for.
func repeat[T any](
	ctx context.Context, guard *Guard, fallback func(context.Context, error) (T, error),
	try func(number uint32) (T, decision, error),
) (T, error) {
	var previous error
	for number := uint32(1); ; number++ {
		value, next, err := try(number)
		if next.isRetry() {
			if interrupted := guard.engine.sleep(ctx, next.pause()); interrupted != nil {
				return value, errors.Join(interrupted, err)
			}
			previous = err
			continue
		}
		if refusal, isRefusal := err.(*RejectedError); isRefusal && previous != nil {
			err = &RejectedError{refusal.grounds, refusal.retryAfterNs, previous, refusal.inherited}
		}
		if !next.isFallback() {
			return value, err
		}
		chainOf(ctx).noteRefusal(false)
		return fallback(ctx, err)
	}
}

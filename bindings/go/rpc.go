package resilience

// #include <resilience.h>
import "C"

import (
	"context"
	"errors"
	"time"
)

// An RPCResult is how a remote call ended, in the status codes of gRPC. It and the other RPC names
// are what interceptors are made of, so that this package need not import gRPC.
type RPCResult struct {
	// Err is nil for a call that worked.
	Err error
	// Code is the status code of Err.
	Code uint32
	// Pushback is the value of the trailer grpc-retry-pushback-ms, if HasPushback. A negative one
	// asks for no retry.
	Pushback    time.Duration
	HasPushback bool
}

// RPCCode is the status code that a server answers a guard's error with: PERMISSION_DENIED for access,
// RESOURCE_EXHAUSTED for a limit, and otherwise UNAVAILABLE.
func RPCCode(err error) uint32 {
	why := C.rsl_status(C.RSL_ERROR_INTERNAL)
	var rejected *RejectedError
	if errors.As(err, &rejected) {
		why = rejected.status
	}
	return uint32(C.rsl_grpc_code(why))
}

// An RPC is one admitted remote call, of a server or of a client.
type RPC struct {
	attempt   attempt
	watch     stopwatch
	isInbound bool
	// call is kept for a refund, if it is inbound.
	call Call
}

// BeginRPC admits a remote call, and waits as [Guard.Acquire] does. The calls that are made to serve
// an inbound one inherit from it, as they do from a request of [Engine.Middleware].
func (g *Guard) BeginRPC(ctx context.Context, call Call) (*RPC, error) {
	// A client's timeout goes to its server as a deadline, and so cannot stand still.
	return g.beginRPC(ctx, call, call.Inbound)
}

// BeginUnaryRPC is BeginRPC for a call that is never paused, so that its deadline is just its timeout.
func (g *Guard) BeginUnaryRPC(ctx context.Context, call Call) (*RPC, error) {
	return g.beginRPC(ctx, call, false)
}

func (g *Guard) beginRPC(ctx context.Context, call Call, canStandStill bool) (*RPC, error) {
	rpc := &RPC{isInbound: call.Inbound}
	if call.Inbound {
		inbound := &inboundContext{Context: ctx, chain: *chainOf(ctx)}
		inbound.enter(g, &call)
		ctx, rpc.call = inbound, inbound.chain.complete(call)
	}
	var err error
	if canStandStill {
		err = g.admit(ctx, &call, &rpc.attempt)
	} else {
		err = g.begin(ctx, &call, &rpc.attempt)
	}
	if rpc.isInbound {
		chainOf(ctx).request.noteAdmission(err)
	}
	if err != nil {
		return nil, err
	}
	rpc.watch.start(&rpc.attempt, rpc.isInbound)
	return rpc, nil
}

// Context carries the timeout of the rules. It ends with the call.
func (r *RPC) Context() context.Context { return r.attempt.ctx }

// End counts the call. It must be called exactly once.
func (r *RPC) End(result RPCResult) {
	if r.isInbound && result.Err != nil && chainOf(r.attempt.caller).request.isTurnedAway.Load() {
		r.watch.refund(r.call)
	}
	told := r.describe(result)
	// A DEADLINE_EXCEEDED that comes before the deadline is the server's own, whatever was excused.
	ctx := r.attempt.ctx
	if excused := r.watch.stop(told.facts); ctx.Err() != nil || remaining(ctx) < deadlineSlack || r.watch.isOverdue() {
		told.facts = excused
	}
	r.attempt.end(told)
}

// Pause stops the call's time until Resume, while a stream waits for its client and not for its server.
func (r *RPC) Pause() { r.watch.pause() }

// Resume undoes Pause.
func (r *RPC) Resume() { r.watch.resume() }

func (r *RPC) describe(result RPCResult) report {
	a, code := &r.attempt, C.int32_t(result.Code)
	if result.Err == nil {
		if errors.Is(a.caller.Err(), context.Canceled) && r.isInbound {
			return report{facts: clientLeft}
		}
		return report{facts: returned}
	}
	answered := C.rsl_grpc_outcome(code)
	if errors.Is(result.Err, ErrRejected) {
		return report{facts: innerRefusal}
	}
	ending, isInterrupted := a.interruption()
	if r.isInbound {
		ending = a.explainServed(answered, answered != success)
	} else if !isInterrupted {
		ending = endingOf[answered]
	}
	// The deadline travels with the call, so the other side may notice it a moment before we do.
	if !isInterrupted && ending == pastTimeout && remaining(a.caller) < deadlineSlack {
		ending = pastDeadline
	}
	if r.isInbound || ending == returned {
		return report{facts: ending}
	}
	isRetryable := C.rsl_grpc_is_retryable(code, C.int32_t(flag[uint8](result.HasPushback, 1))) != 0
	return report{
		facts: ending | flag(isRetryable && result.Pushback >= 0, safeToRetry) |
			flag(C.rsl_grpc_is_overload(code) != 0, pushedBack),
		retryAfter: result.Pushback,
	}
}

const deadlineSlack = 5 * time.Millisecond

// DoRPC makes a client's unary call. With a retry rule it is made again after UNAVAILABLE, and after
// RESOURCE_EXHAUSTED with a pushback.
func (g *Guard) DoRPC(ctx context.Context, call Call, send func(context.Context) RPCResult) error {
	_, err := repeat(ctx, g, nil, func(number uint32) (_ struct{}, next decision, err error) {
		rpc := RPC{attempt: attempt{number: number}}
		if err := g.begin(ctx, &call, &rpc.attempt); err != nil {
			return struct{}{}, 0, err
		}
		told := report{facts: raised}
		defer func() { next = rpc.attempt.end(told) }()
		result := send(rpc.attempt.ctx)
		told = rpc.describe(result)
		return struct{}{}, next, result.Err
	})
	return err
}

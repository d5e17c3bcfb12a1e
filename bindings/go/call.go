package resilience

// #include <resilience.h>
import "C"

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"
)

// A Call is what rules may ask about a call. The zero value is an outbound call of cost 1.
type Call struct {
	// Keys are the values that keyed rules divide calls by. An empty string is a key like any other.
	Keys []string
	// Origin is who is calling. If it is empty, a function that takes a context reads it from there.
	Origin string
	// Entrance is where the call chain came into the service. It falls back as Origin does.
	Entrance string
	// Cost is how many calls it counts as in rate limits. Zero means 1.
	Cost uint32
	// Priority says which calls are refused first under overload. The calls that its work makes
	// inherit it. It falls back as Origin does, and then to PriorityNormal.
	Priority Priority
	// Inbound marks a call from outside, so that system rules apply.
	Inbound bool
	// isInboundAgain marks a request's later resources, since system rules count only its first.
	isInboundAgain bool
	// MaxWait is the longest that it will wait for a seat or a turn. Zero leaves that to the rules and
	// the context's deadline, and a negative time means no wait.
	MaxWait time.Duration
}

// A Priority says how much a call matters. Under a bulkhead or a system rule the lowest is refused
// first. The zero value inherits.
type Priority int32

// The priorities, highest first.
const (
	PriorityCritical Priority = C.RSL_PRIORITY_CRITICAL
	PriorityHigh     Priority = C.RSL_PRIORITY_HIGH
	PriorityNormal   Priority = C.RSL_PRIORITY_NORMAL
	PriorityLow      Priority = C.RSL_PRIORITY_LOW
)

// A chain is what a context tells of the calls that are made under it.
type chain struct {
	origin, entrance string
	priority         Priority
	// request is set once an adapter has guarded the request.
	request *request
	// counted lists the engines whose system rules have counted it.
	counted *counting
	// passage is the request's way through the innermost middleware so far, if there is one.
	passage *passage
}

// A request is what all the guards that one inbound request passes have in common.
type request struct {
	// isRefused holds if the latest call made for the request was refused, and got no fallback. An
	// error that the request is then answered with is ours, and says nothing of its handler.
	isRefused atomic.Bool
	// isTurnedAway holds if the latest of our adapters did not let it in. Those further out then refund it.
	isTurnedAway atomic.Bool
}

func (r *request) noteAdmission(err error) {
	if isTurnedAway := err != nil; r.isTurnedAway.Load() != isTurnedAway {
		r.isTurnedAway.Store(isTurnedAway)
	}
}

// A counting is the call by which one engine's system rules count a request.
type counting struct {
	engine   *Engine
	isUndone atomic.Bool
	outer    *counting
}

func (c *counting) includes(engine *Engine) bool {
	return c != nil && (c.engine == engine && !c.isUndone.Load() || c.outer.includes(engine))
}

// complete fills in what a call leaves to its context. A nil chain has nothing to give.
func (c *chain) complete(call Call) Call {
	if c != nil {
		call.Origin = cmp.Or(call.Origin, c.origin)
		call.Entrance = cmp.Or(call.Entrance, c.entrance)
		call.Priority = cmp.Or(call.Priority, c.priority)
	}
	return call
}

func (c *chain) noteRefusal(isRefused bool) {
	if c.request != nil && c.request.isRefused.Load() != isRefused {
		c.request.isRefused.Store(isRefused)
	}
}

type chainKey struct{}

var noChain chain

func chainOf(ctx context.Context) *chain {
	if found, isFound := ctx.Value(chainKey{}).(*chain); isFound {
		return found
	}
	return &noChain
}

// WithOrigin names the caller of every call that is made under the context.
func WithOrigin(ctx context.Context, origin string) context.Context {
	changed := *chainOf(ctx)
	changed.origin = origin
	return context.WithValue(ctx, chainKey{}, &changed)
}

// WithEntrance names the entrance of every call that is made under the context.
func WithEntrance(ctx context.Context, entrance string) context.Context {
	changed := *chainOf(ctx)
	changed.entrance = entrance
	return context.WithValue(ctx, chainKey{}, &changed)
}

// WithPriority gives a priority to every call that is made under the context.
func WithPriority(ctx context.Context, priority Priority) context.Context {
	changed := *chainOf(ctx)
	changed.priority = priority
	return context.WithValue(ctx, chainKey{}, &changed)
}

// remaining is the time until the context's deadline.
func remaining(ctx context.Context) time.Duration {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		return Forever
	}
	// A handler's timeout comes before its deadline, unless its client is slow.
	if served, isServed := ctx.Value(servedKey{}).(*servedContext); isServed && served.deadline.Equal(deadline) {
		return served.remaining()
	}
	return time.Until(deadline)
}

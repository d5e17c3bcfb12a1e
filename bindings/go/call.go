package resilience

import (
	"context"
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
	// Inbound marks a call from outside, so that system rules apply.
	Inbound bool
	// MaxWait is the longest that it will wait for a turn. Zero leaves that to the rules and the
	// context's deadline, and a negative time means no wait.
	MaxWait time.Duration
}

// A chain is what a context tells of the calls that are made under it.
type chain struct {
	origin, entrance string
	// isAdmitted is set once a middleware has put the request through the system rules.
	isAdmitted bool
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
	links := *chainOf(ctx)
	links.origin = origin
	return context.WithValue(ctx, chainKey{}, &links)
}

// WithEntrance names the entrance of every call that is made under the context.
func WithEntrance(ctx context.Context, entrance string) context.Context {
	links := *chainOf(ctx)
	links.entrance = entrance
	return context.WithValue(ctx, chainKey{}, &links)
}

// remaining is the time until the context's deadline.
func remaining(ctx context.Context) time.Duration {
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		return time.Until(deadline)
	}
	return Forever
}

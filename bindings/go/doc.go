// Package resilience protects calls between services with rate limits, circuit breakers, bulkheads,
// load shedding, timeouts, retries and fallbacks. Every process on a host can share their state,
// whatever its language.
//
// [Open] an [Engine] with some [Rules], and take a [Guard] for each resource. Then run work through
// [Do], ask [Guard.Allow] or [Guard.Wait] for a turn, or hold a [Permit] yourself. For net/http there
// are [Engine.Middleware] and [Transport].
//
// Everything here is safe for concurrent use.
package resilience

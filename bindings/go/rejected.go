package resilience

// #include <resilience.h>
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"time"
)

// Every refusal is an ErrRejected and one of the others, to errors.Is.
var (
	ErrRejected = errors.New("resilience: the call is refused")

	ErrDenied       error = status(C.RSL_REFUSED_ACCESS)
	ErrOverloaded   error = status(C.RSL_REFUSED_SYSTEM)
	ErrBreakerOpen  error = status(C.RSL_REFUSED_BREAKER)
	ErrBulkheadFull error = status(C.RSL_REFUSED_BULKHEAD)
	ErrRateLimited  error = status(C.RSL_REFUSED_LIMIT)
	// ErrThrottled means that the call was held back because its server has been refusing calls.
	ErrThrottled error = status(C.RSL_REFUSED_THROTTLE)
	// ErrNoRoom means that one of the library's own tables is full.
	ErrNoRoom error = status(C.RSL_REFUSED_CAPACITY)
)

// A RejectedError says why a call was refused. The work was not run.
type RejectedError struct {
	*grounds
	retryAfterNs C.uint64_t
	cause        error
	inherited    *chain
}

// isRefusal reports whether an error holds a refusal, and tells the library whose that is, for the
// report that follows. It may have come from another goroutine.
func isRefusal(err error) bool {
	if !errors.Is(err, ErrRejected) {
		return false
	}
	var refusal *RejectedError
	if errors.As(err, &refusal) && refusal.grounds != nil {
		C.rsl_guard_recall_refusal(refusal.guard.handle, refusal.ruleID)
		runtime.KeepAlive(refusal)
	}
	return true
}

// grounds are what all of one rule's refusals of one resource have in common.
type grounds struct {
	guard                           *Guard
	status                          C.rsl_status
	ruleID                          C.uint32_t
	reason, resource, rule, message string
}

// Reason is "access", "system", "breaker", "bulkhead", "limit", "throttle" or "capacity".
func (e *RejectedError) Reason() string { return e.reason }

// Resource is the name of the guard that refused.
func (e *RejectedError) Resource() string { return e.resource }

// Rule is the name of the rule that refused. It is empty for an operator's force or a full table.
func (e *RejectedError) Rule() string { return e.rule }

// Message is the rule's own message, if it has one.
func (e *RejectedError) Message() string { return e.message }

// RetryAfter is when to try again, if a time can be given.
func (e *RejectedError) RetryAfter() (after time.Duration, isKnown bool) {
	return durationOf(e.retryAfterNs), e.retryAfterNs != C.RSL_NEVER
}

// StatusCode is the HTTP status to answer with: 403 for access, 429 for a limit, else 503.
func (e *RejectedError) StatusCode() int { return int(C.rsl_http_status(e.status)) }

// Is matches [ErrRejected], and the error of this refusal's reason.
func (e *RejectedError) Is(target error) bool {
	return target == ErrRejected || target == status(e.status)
}

// Unwrap gives the error of the attempt before, if this refusal ended a run of retries.
func (e *RejectedError) Unwrap() error { return e.cause }

func (e *RejectedError) Error() string {
	text := fmt.Sprintf("resilience: %q refused (%s)", e.resource, e.reason)
	if e.rule != "" {
		text += fmt.Sprintf(" by rule %q", e.rule)
	}
	if e.message != "" {
		text += fmt.Sprintf(": %q", e.message)
	}
	if after, isKnown := e.RetryAfter(); isKnown {
		text += fmt.Sprintf("; retry in %v", after)
	} else if why := C.GoString(C.rsl_why_no_retry_time(e.status)); why != "" {
		text += "; " + why
	}
	if e.cause != nil {
		text += "; the attempt before failed: " + e.cause.Error()
	}
	return text
}

// declined makes an error of an answer that admits nothing.
func (g *Guard) declined(code C.rsl_status, given *answer, inherited *chain) error {
	if code < 0 {
		return status(code)
	}
	ruleID, retryAfterNs := given.verdict.rule, given.verdict.retry_after_ns
	if last := g.lastRefusal.Load(); last != nil && last.retryAfterNs == retryAfterNs &&
		last.inherited == inherited && last.ruleID == ruleID && last.status == code {
		return last
	}
	refusal := &RejectedError{g.groundsOf(code, ruleID), retryAfterNs, nil, inherited}
	// A shorter time, which has six digits, is seldom the same twice. A request's chain must not be kept.
	if inherited == &noChain && retryAfterNs >= C.uint64_t(time.Second) {
		g.lastRefusal.Store(refusal)
	}
	return refusal
}

func (g *Guard) noRoom() error {
	return &RejectedError{g.groundsOf(C.RSL_REFUSED_CAPACITY, 0), C.RSL_NEVER, nil, nil}
}

// groundsOf spares a refusal a second crossing: a rule's id always stands for the same words.
func (g *Guard) groundsOf(code C.rsl_status, ruleID C.uint32_t) *grounds {
	for at := range g.grounds {
		known := g.grounds[at].Load()
		if known != nil && known.ruleID == ruleID && known.status == code {
			return known
		}
	}
	var label C.rsl_label
	C.rsl_guard_label(g.handle, ruleID, &label)
	runtime.KeepAlive(g)
	found := &grounds{
		guard:    g,
		status:   code,
		ruleID:   ruleID,
		reason:   C.GoString(C.rsl_reason_name(code)),
		resource: g.resource,
		rule:     stringOf(&label.name[0], label.name_length),
		message:  stringOf(&label.message[0], label.message_length),
	}
	g.grounds[(g.groundsFound.Add(1)-1)%uint32(len(g.grounds))].Store(found)
	return found
}

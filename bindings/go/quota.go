package resilience

// #include "crossing.h"
import "C"

import (
	"errors"
	"net/http"
	"time"
)

// A Quota is where a call stands with one limit.
type Quota struct {
	// Limit is the most cost that it admits at once, and Remaining what it would admit now.
	Limit, Remaining uint64
	// ResetAfter is the time until all of the limit is back.
	ResetAfter time.Duration
	// Period is a window's length, or the time that a bucket takes to refill.
	Period time.Duration
}

// ErrNoLimit means that no limit applies to the call that was asked about.
var ErrNoLimit = errors.New("resilience: no limit applies to the call")

// Quota gives where a call stands with its tightest limit, and takes nothing. The error is
// [ErrNoLimit] if it has none.
func (g *Guard) Quota(call Call) (Quota, error) { return g.quotaOf(call, 0) }

// Quota is [Guard.Quota] for the call that this permit was given to, which the permit does not keep.
func (p Permit) Quota(call Call) (Quota, error) {
	if p.guard == nil {
		return Quota{}, ErrStale
	}
	return p.guard.quotaOf(p.inherited.complete(call), 0)
}

// Quota is [Guard.Quota] for the call that was refused, and for the limit that refused it if one did.
func (e *RejectedError) Quota(call Call) (Quota, error) {
	return e.guard.quotaOf(e.inherited.complete(call), e.ruleID)
}

func (g *Guard) quotaOf(call Call, ruleID C.uint32_t) (Quota, error) {
	inquiry := C.go_inquiry{rule: ruleID}
	err := g.inquire(C.GO_QUOTA, &call, &inquiry)
	found := &inquiry.quota
	return Quota{
		uint64(found.limit), uint64(found.remaining), durationOf(found.reset_after_ns), durationOf(found.period_ns),
	}, err
}

// Charge makes cost the true cost of the call that this permit was given to. More goes into debt, and
// less comes back. It must come before the permit's end. A later charge replaces this one.
func (p Permit) Charge(call Call, cost uint32) error {
	if p.guard == nil {
		return ErrStale
	}
	call = p.inherited.complete(call)
	return p.guard.inquire(C.GO_CHARGE, &call, &C.go_inquiry{permit: p.id, cost: C.uint32_t(cost)})
}

// Reset forgets what a call's key or origin owes to each limit that is divided by it. The error is
// [ErrNoLimit] if there is no such limit.
func (g *Guard) Reset(call Call) error { return g.inquire(C.GO_RESET, &call, &C.go_inquiry{}) }

// A HeaderStyle says which headers tell a client its quota. The two may be added.
type HeaderStyle uint32

const (
	// HeadersIETF are RateLimit and RateLimit-Policy.
	HeadersIETF HeaderStyle = C.RSL_HEADERS_IETF
	// HeadersLegacy are X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset.
	HeadersLegacy HeaderStyle = C.RSL_HEADERS_LEGACY
)

// setQuotaHeaders sets them if the call's limit is tighter than the one that they tell of so far.
// refusal is nil for a call that was admitted.
func (g *Guard) setQuotaHeaders(header http.Header, tightness *uint64, style HeaderStyle, call Call, refusal *RejectedError) {
	asked := C.go_header_inquiry{style: C.rsl_header_style(style)}
	if refusal != nil {
		asked.inquiry.rule, asked.retry_after_ns = refusal.ruleID, refusal.retryAfterNs
	}
	if g.inquire(C.GO_HEADERS, &call, &asked.inquiry) != nil || uint64(asked.headers.tightness) <= *tightness {
		return
	}
	*tightness = uint64(asked.headers.tightness)
	for at := range asked.headers.count {
		item := &asked.headers.items[at]
		header.Set(stringOf(&item.name[0], item.name_length), stringOf(&item.value[0], item.value_length))
	}
}

func (g *Guard) inquire(how mode, call *Call, inquiry *C.go_inquiry) error {
	code := g.ask(how, call, &inquiry.answer)
	if code == C.RSL_NOT_FOUND {
		return ErrNoLimit
	}
	return errorOf(code)
}

package resilience

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// A passage is one request's way through one middleware, in one allocation.
type passage struct {
	by   *guardedHandler
	next http.Handler
	// outer is the passage through the nearest middleware around this one, if there is one.
	outer *passage
	// guards is shared with other requests, and is never written.
	guards             []*Guard
	isUnsure           bool
	isRouteKnownInside atomic.Bool
	// tightness is that of the quota in the response's headers, from here or from further out.
	tightness uint64

	ctx      inboundContext
	attempt  attempt
	recorder recorder
	request  http.Request
}

// takeOver leaves out the routes that an outer middleware has charged for this request. From now on
// that one leaves the route to this one, whose options were written for it.
func (p *passage) takeOver(r *http.Request, matched *match) {
	for outer := p.outer; outer != nil; outer = outer.outer {
		by := outer.by
		if by == p.by || by.engine != p.by.engine || by.Resource != nil {
			continue
		}
		isCharged := func(guard *Guard) bool { return guard.resource != unrouted && outer.passes(guard) }
		hasOverlap, route := slices.ContainsFunc(p.guards, isCharged), matched.route
		if p.by.Resource != nil {
			// The option may give any number of names, which must not all be kept.
			if route = ""; hasOverlap {
				route = p.guards[0].resource
			}
		}
		// A route that has lost a prefix is not the one that the outer middleware knows by that name.
		isStripped := len(r.URL.Path) < len(outer.request.URL.Path)
		if route != "" && route != unrouted {
			if hasOverlap || outer.isUnsure && !isStripped {
				by.routes.mark(r.Method, route, guardedInside)
				by.routes.known.clear()
			} else if outer.isUnsure && !p.isUnsure {
				outer.refundPatterns(withPath(r, pathOf(route)))
			}
		}
		if p.by.Resource == nil && !p.isUnsure {
			outer.isRouteKnownInside.Store(true)
		}
		if hasOverlap {
			hasOwnKeys := p.by.Call != nil && p.by.middleware != by.middleware
			p.guards = slices.DeleteFunc(slices.Clone(p.guards), func(guard *Guard) bool {
				return isCharged(guard) && !(hasOwnKeys && outer.refund(guard.resource))
			})
		}
	}
}

func (p *passage) passes(guard *Guard) bool {
	return slices.ContainsFunc(p.guards, func(own *Guard) bool { return own.resource == guard.resource })
}

// refund undoes the request's call to a resource, and reports whether there was one to undo.
func (p *passage) refund(resource string) bool {
	held, isHeld := p.recorder.watch.release(resource)
	if isHeld {
		permit, call := Permit{guard: held.guard, id: held.permit}, p.callAgain()
		// If system rules have counted this call, they must count the one that takes its place.
		call.Inbound = held.guard == p.guards[0] && p.ctx.counting.engine != nil
		if call.isInboundAgain = !call.Inbound; call.Inbound {
			p.ctx.counting.isUndone.Store(true)
		}
		_, _ = permit.Charge(call, 0), permit.Cancel()
	}
	return isHeld
}

// refundPatterns undoes the calls for the patterns that a middleware further in applies to its route.
// That route is the path of asRoute.
func (p *passage) refundPatterns(asRoute *http.Request) {
	found, _ := p.by.routes.find(asRoute, &match{mayGoOn: true}, 0, nil)
	for _, guess := range found.guesses() {
		if isPattern(guess) {
			p.refund(guess)
		}
	}
}

// callAgain gives the call that the request was admitted as. It is too seldom needed to be kept.
func (p *passage) callAgain() (call Call) {
	r := p.request
	if p.by.Call != nil {
		call = p.by.Call(&r)
	}
	return p.complete(call, &r)
}

// complete fills in what the option Call has left to the request and its context.
func (p *passage) complete(call Call, r *http.Request) Call {
	if h := p.by; call.Keys == nil {
		call.Keys = h.proxies.ClientKeys(r.RemoteAddr, r.Header[h.ForwardedHeader])
	}
	return p.ctx.chain.complete(call)
}

func (p *passage) serve(w http.ResponseWriter, r *http.Request) {
	h := p.by
	var call Call
	if h.Call != nil {
		call = h.Call(r)
	}
	p.ctx.chain.passage = p
	if len(p.guards) == 0 {
		p.ctx.chain.origin = cmp.Or(call.Origin, p.ctx.chain.origin)
		p.request = *r.WithContext(&p.ctx)
		defer copyBack(&p.request, r)
		p.next.ServeHTTP(w, &p.request)
		return
	}
	p.ctx.enter(p.guards[0], &call)
	err := p.admit(w, r, call)
	if p.ctx.chain.request.noteAdmission(err); err != nil {
		h.Refuse(w, r, err)
		return
	}

	a, recorded := &p.attempt, &p.recorder
	recorded.ResponseWriter, recorded.ctx = w, r.Context()
	ctx := a.ctx
	if a.stopTimer != nil && len(r.Header["Upgrade"]) > 0 {
		var release context.CancelFunc
		ctx, release = recorded.timeoutUntilHijacked(a)
		defer release()
	}
	p.request = *r.WithContext(ctx)
	if hasBody(r) {
		p.request.Body = recorded.watchBody(r.Body)
	}
	ending, hasReturned := raised, false
	defer func() {
		copyBack(&p.request, r)
		if recorded.status >= http.StatusBadRequest && p.ctx.chain.request.isTurnedAway.Load() {
			recorded.watch.refund(p.complete(call, r))
		}
		recorded.watch.end(ending)
	}()
	defer func() {
		if hasReturned {
			return
		}
		raisedValue := recover()
		if err, isError := raisedValue.(error); isError && errors.Is(err, ErrRejected) {
			if ending = innerRefusal; recorded.status == 0 {
				h.Refuse(w, r, err)
				return
			}
		} else if err == http.ErrAbortHandler {
			ending = a.explainServed(failure, true)
		}
		// It is nil after runtime.Goexit, which goes on by itself.
		if raisedValue != nil {
			panic(raisedValue)
		}
	}()
	p.next.ServeHTTP(recorded.writer(), &p.request)
	hasReturned, ending = true, p.ending()
	if recorded.isBehindTimeout && !recorded.watch.hadWork.Load() {
		h.warnOfHiddenTimeout(r)
	}
	// A handler that gave up with its context may have sent nothing, which would read as 200.
	if recorded.status == 0 && (ending == pastTimeout || ending == pastDeadline) {
		h.Refuse(recorded, r, timeoutError{a.guard})
	}
}

// admit gets a permit of each guard, and starts the attempt with the shortest of their timeouts.
func (p *passage) admit(w http.ResponseWriter, r *http.Request, given Call) error {
	h, watch := p.by, &p.recorder.watch
	// The context keeps parts of the given call, so only a copy's key can stay on the stack.
	call := given
	var room [keyRoom]byte
	if call.Keys == nil {
		if key := h.proxies.clientKey(r.RemoteAddr, r.Header[h.ForwardedHeader], &room); key != "" {
			call.Keys = []string{key}
		}
	}
	var timeout time.Duration
	for at, guard := range p.guards {
		// No permit counts the time that it takes to get the later ones.
		if at > 0 {
			watch.permits[at-1].pause()
		}
		var answered answer
		err := guard.await(&p.ctx, toBegin, &call, &answered)
		if h.QuotaHeaders != 0 {
			refusal, _ := err.(*RejectedError)
			guard.setQuotaHeaders(w.Header(), &p.tightness, h.QuotaHeaders, p.ctx.chain.complete(call), refusal)
		}
		if err != nil {
			call.Inbound, call.isInboundAgain = given.Inbound, given.isInboundAgain
			watch.refund(p.ctx.chain.complete(call))
			for _, permit := range watch.permits {
				permit.guard.exitOwned(permit.permit, neutral)
			}
			return err
		}
		watch.add(heldPermit{guard, answered.verdict.permit})
		if own := durationOf(answered.verdict.timeout_ns); own != 0 {
			timeout = min(cmp.Or(timeout, own), own)
		}
		call.Inbound, call.isInboundAgain = false, true
	}
	for _, permit := range watch.permits[:len(p.guards)-1] {
		permit.startWork()
	}
	p.attempt.start(&p.ctx, watch.permits[0], timeout)
	watch.hasNoUpload = r.ContentLength == 0 || !hasBody(r)
	watch.start(&p.attempt, true)
	return nil
}

// ending says how a request ended whose handler has returned.
func (p *passage) ending() facts {
	status := p.recorder.status
	if status == http.StatusSwitchingProtocols {
		// The client's closing of the connection is how such a request ends.
		return returned
	}
	ending := p.attempt.explainServed(outcomeOfStatus(status), status >= http.StatusBadRequest)
	if ending == raised && p.recorder.body.hasFailed.Load() {
		return ignored
	}
	return ending
}

// copyBack gives the server's request what the handler has put in its copy. The server removes the
// temporary files of the form that it finds there, and outer middleware reads the pattern.
func copyBack(served, original *http.Request) {
	if served.Pattern != original.Pattern {
		original.Pattern = served.Pattern
	}
	if served.MultipartForm != original.MultipartForm {
		original.MultipartForm = served.MultipartForm
	}
	if served.Form != nil && original.Form == nil {
		original.Form, original.PostForm = served.Form, served.PostForm
	}
}

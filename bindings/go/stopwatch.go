package resilience

// #include "crossing.h"
import "C"

import (
	"context"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A stopwatch keeps out of an attempt's time what is not its work's doing: for a client, the wait for
// a connection and its own slow reading, and for a server, a slow client. Any goroutine may use it.
type stopwatch struct {
	attempt *attempt
	// permits are the attempt's own, and then those of a request's further guards.
	permits []heldPermit
	room    [2]heldPermit
	// alarm is the attempt's timeout, if that stands still in a pause.
	alarm     *alarm
	isServing bool
	// hasNoUpload holds for a request with no body. Few of those ever wait for their client.
	hasNoUpload bool

	lock sync.Mutex
	// The attempt's time is what has passed since startedAt, less what is excused.
	startedAt, pausedAt, excused time.Duration
	isPaused, isStopped          bool
	// running counts the work on other goroutines. isLate holds if any has ended after its deadline.
	running int32
	isLate  bool
	// isKept holds while the attempt has ended, but such work still has its seats.
	isKept  bool
	hadWork atomic.Bool
	// hasFailedInTime holds if a handler chose a 5xx before any deadline could have caused that.
	hasFailedInTime atomic.Bool
}

func (s *stopwatch) add(permit heldPermit) {
	if s.permits == nil {
		s.permits = s.room[:0]
	}
	s.permits = append(s.permits, permit)
}

// release hands over a resource's permit. The zero that takes its place ends nothing.
func (s *stopwatch) release(resource string) (held heldPermit, isHeld bool) {
	s.lock.Lock()
	defer s.lock.Unlock()
	at := slices.IndexFunc(s.permits, func(p heldPermit) bool { return p.guard.resource == resource && p.permit != 0 })
	if at < 0 || s.isStopped {
		return held, false
	}
	held, s.permits[at].permit = s.permits[at], 0
	s.attempt.permit = s.permits[0].permit
	return held, true
}

// refund gives back what a request whose handler never ran has used of its limits. call is as the first
// permit was asked for.
func (s *stopwatch) refund(call Call) {
	s.lock.Lock()
	defer s.lock.Unlock()
	for _, held := range s.permits {
		_ = Permit{guard: held.guard, id: held.permit}.Charge(call, 0)
		call.Inbound, call.isInboundAgain = false, true
	}
}

// start takes the attempt's permit, unless permits have been added, and its timeout, unless that has begun.
func (s *stopwatch) start(a *attempt, isServing bool) {
	if s.permits == nil {
		s.add(a.heldPermit)
	}
	s.attempt, s.isServing = a, isServing
	s.startedAt = s.now()
	if a.timeout != 0 && a.stopTimer == nil {
		s.alarm = a.guard.newAlarm(a.ctx, a.timeout)
		a.ctx, a.stopTimer = s.alarm, s.alarm.stop
		if isServing && a.guard.engine.clock == nil {
			a.ctx = s.newServedContext()
		}
	}
}

// allowed is how long the attempt may last in all, if so much is excused. A server's client can add no
// more than a second timeout, or one that stalls would keep its seat for good.
func (s *stopwatch) allowed(excused time.Duration) time.Duration {
	if s.isServing {
		excused = min(excused, s.attempt.timeout)
	}
	return s.attempt.timeout + excused
}

func (s *stopwatch) setAlarm(now time.Duration) {
	switch elapsed := now - s.startedAt; {
	case s.alarm == nil:
	case !s.isPaused:
		s.alarm.set(s.allowed(s.excused) - elapsed)
	case s.isServing:
		s.alarm.set(s.allowed(Forever) - elapsed)
	default:
		s.alarm.set(Forever)
	}
}

// A servedContext gives a handler a deadline for the calls that it makes. That is the latest that a slow
// upload can make it, and never moves: context.WithDeadline sets no timer for a time after its parent's.
type servedContext struct {
	*alarm
	watch    *stopwatch
	deadline time.Time
}

type servedKey struct{}

func (s *stopwatch) newServedContext() context.Context {
	latest := s.allowed(Forever)
	if s.hasNoUpload {
		// A socket that goes by the deadline must not wait for two timeouts.
		latest = s.attempt.timeout
	}
	deadline := time.Now().Add(latest)
	if outer, hasOuter := s.alarm.parent.Deadline(); hasOuter && outer.Before(deadline) {
		deadline = outer
	}
	return &servedContext{s.alarm, s, deadline}
}

func (c *servedContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (c *servedContext) Value(key any) any {
	if key == (servedKey{}) {
		return c
	}
	return c.alarm.Value(key)
}

// remaining is the time that is left if the client takes no more.
func (c *servedContext) remaining() time.Duration {
	s := c.watch
	s.lock.Lock()
	now, excused := s.now(), s.excused
	if s.isPaused {
		excused += now - s.pausedAt
	}
	s.lock.Unlock()
	return min(s.allowed(excused)-(now-s.startedAt), remaining(c.parent))
}

var programStart = time.Now()

// now spares a crossing. Only differences are used, so any clock with the engine's pace will do.
func (s *stopwatch) now() time.Duration {
	if clock := s.attempt.guard.engine.clock; clock != nil {
		return clock.Now()
	}
	return time.Since(programStart)
}

func (s *stopwatch) pause() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.pauseLocked()
}

func (s *stopwatch) pauseLocked() {
	if !s.isPaused && !s.isStopped {
		s.isPaused, s.pausedAt = true, s.now()
		for _, permit := range s.permits {
			permit.pause()
		}
		s.setAlarm(s.pausedAt)
	}
}

func (s *stopwatch) resume() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.resumeLocked()
}

func (s *stopwatch) resumeLocked() {
	if s.isPaused {
		s.isPaused = false
		for _, permit := range s.permits {
			permit.resume()
		}
		now := s.now()
		s.excused += now - s.pausedAt
		s.setAlarm(now)
	}
}

func (p heldPermit) pause() {
	C.go_pause(p.guard.address(), p.permit)
	runtime.KeepAlive(p.guard)
}

func (p heldPermit) resume() {
	C.go_resume(p.guard.address(), p.permit)
	runtime.KeepAlive(p.guard)
}

func (p heldPermit) startWork() {
	C.go_start_work(p.guard.address(), p.permit)
	runtime.KeepAlive(p.guard)
}

// end ends the attempt and every further permit.
func (s *stopwatch) end(ending facts) {
	told := report{facts: s.stop(ending)}
	for _, permit := range s.permits[1:] {
		permit.end(told, s.attempt.caller)
	}
	s.attempt.end(told)
	if told.facts&stillRunning != 0 {
		s.endWork(false)
	}
}

// addWork has the permits keep their seats until endWork, even if the attempt ends before that.
func (s *stopwatch) addWork() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.running++
	s.hadWork.Store(true)
}

func (s *stopwatch) endWork(isLate bool) {
	s.lock.Lock()
	s.running--
	isLast := s.isKept && s.running == 0
	s.isKept, s.isLate = s.isKept && !isLast, s.isLate || isLate
	s.lock.Unlock()
	if isLast {
		for _, held := range s.permits {
			held.guard.exit(held.permit, neutral)
		}
	}
}

// stop must come before the attempt's end, and gives the facts to end it with.
func (s *stopwatch) stop(told facts) facts {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.resumeLocked()
	s.isStopped = true
	if (s.running > 0 || s.isLate && told == raised) && told != clientLeft && told != pastDeadline {
		told = pastTimeout
	}
	mayBeLate := s.isOverdue() && !s.hasFailedInTime.Load()
	if ending := told &^ safeToRetry; ending == pastTimeout || ending == pastDeadline || ending == raised && mayBeLate {
		switch elapsed, timeout := s.now()-s.startedAt, s.attempt.timeout; {
		case timeout != 0 && elapsed-s.excused >= timeout:
		case s.isOverdue() && s.excused > timeout:
			// The client has taken some of the handler's own time.
			told = ignored
		case s.excused > elapsed/2:
			// A deadline that could not move says as little of the work as a client's leaving does.
			told = clientLeft
		}
	}
	if s.running > 0 {
		// The count includes the caller, so that no permit exits before it has been counted.
		s.running++
		s.isKept = true
		told |= stillRunning
	}
	return told
}

// isOverdue reports whether a handler's timeout would have passed, had it not stood still. Its client may
// then have used up a deadline of the handler's own, which does not stand still.
func (s *stopwatch) isOverdue() bool {
	return s.isServing && s.alarm != nil && s.now()-s.startedAt >= s.attempt.timeout
}

// A watchedBody is the body of a request. The time that its sender takes is excused, and a failure to
// read it is not the fault of the work that it is sent to.
type watchedBody struct {
	io.ReadCloser
	watch *stopwatch
	// isOver holds once the body says no more of how the attempt goes.
	isOver, hasFailed atomic.Bool
}

func (b *watchedBody) Read(buffer []byte) (int, error) {
	b.unlessOver((*stopwatch).pauseLocked)
	count, err := b.ReadCloser.Read(buffer)
	if b.unlessOver((*stopwatch).resumeLocked) && err != nil && err != io.EOF {
		b.hasFailed.Store(true)
	}
	return count, err
}

// unlessOver asks under the lock, since a pause that came late would stop the timeout of the response.
func (b *watchedBody) unlessOver(step func(*stopwatch)) (isDone bool) {
	b.watch.lock.Lock()
	defer b.watch.lock.Unlock()
	if isDone = !b.isOver.Load(); isDone {
		step(b.watch)
	}
	return isDone
}

func (b *watchedBody) Close() error {
	// A server reads the rest of the upload before it closes the body.
	if wasOver := b.isOver.Swap(true); !wasOver && b.watch.isServing {
		b.watch.pause()
		defer b.watch.resume()
	}
	return b.ReadCloser.Close()
}

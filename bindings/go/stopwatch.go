package resilience

// #include <resilience.h>
import "C"

import (
	"runtime"
	"sync"
	"time"
)

// A stopwatch keeps out of an attempt's time what is not its work's doing: for a client, the wait for
// a connection and its own slow reading, and for a server, a slow client. Any goroutine may use it.
type stopwatch struct {
	attempt *attempt

	lock sync.Mutex
	// The attempt's time is what has passed since startedAt, less what is excused.
	startedAt, pausedAt, excused time.Duration
	isPaused, isStopped          bool
}

func newStopwatch(a *attempt) *stopwatch {
	return &stopwatch{attempt: a, startedAt: a.guard.engine.Now()}
}

// pause, like the other methods, does nothing to a nil stopwatch.
func (s *stopwatch) pause() {
	if s == nil {
		return
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	if !s.isPaused && !s.isStopped {
		s.isPaused, s.pausedAt = true, s.attempt.guard.engine.Now()
		s.setElapsed(Forever)
	}
}

func (s *stopwatch) resume() {
	if s == nil {
		return
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.resumeLocked()
}

func (s *stopwatch) resumeLocked() {
	if s.isPaused {
		s.isPaused = false
		s.excused += s.attempt.guard.engine.Now() - s.pausedAt
		s.setElapsed(s.attempt.guard.engine.Now() - s.startedAt - s.excused)
	}
}

func (s *stopwatch) setElapsed(elapsed time.Duration) {
	defer runtime.KeepAlive(s.attempt.guard)
	C.rsl_guard_set_elapsed(s.attempt.guard.handle, s.attempt.permit, nanoseconds(elapsed))
}

// stop must come before the attempt's end, and gives the facts to end it with. If time ran out and
// most of it was excused, that is no more than a caller's giving up.
func (s *stopwatch) stop(told facts) facts {
	if s == nil {
		return told
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.resumeLocked()
	s.isStopped = true
	if ending := told &^ safeToRetry; ending != pastTimeout && ending != pastDeadline {
		return told
	}
	if s.excused > (s.attempt.guard.engine.Now()-s.startedAt)/2 {
		return cancelled
	}
	return told
}

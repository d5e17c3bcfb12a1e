package resilience

// #include <resilience.h>
import "C"

import (
	"io"
	"runtime"
	"sync"
	"sync/atomic"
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

func (s *stopwatch) start(a *attempt) { s.attempt, s.startedAt = a, a.guard.engine.Now() }

func (s *stopwatch) pause() {
	s.lock.Lock()
	defer s.lock.Unlock()
	if !s.isPaused && !s.isStopped {
		s.isPaused, s.pausedAt = true, s.attempt.guard.engine.Now()
		s.setElapsed(Forever)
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

// A watchedBody is the body of a request. The time that its sender takes is excused, and a failure to
// read it is not the fault of the work that it is sent to.
type watchedBody struct {
	io.ReadCloser
	watch *stopwatch
	// isOver holds once the body says no more of how the attempt goes.
	isOver, hasFailed atomic.Bool
}

func (b *watchedBody) Read(buffer []byte) (int, error) {
	if b.isOver.Load() {
		return b.ReadCloser.Read(buffer)
	}
	b.watch.pause()
	count, err := b.ReadCloser.Read(buffer)
	if !b.isOver.Load() {
		b.watch.resume()
		if err != nil && err != io.EOF {
			b.hasFailed.Store(true)
		}
	}
	return count, err
}

func (b *watchedBody) Close() error {
	b.isOver.Store(true)
	return b.ReadCloser.Close()
}

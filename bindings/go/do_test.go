package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

const (
	timed    = `timeout = [{resource = "r", after = "100ms"}]` + "\n"
	retrying = `retry = [{resource = "r", backoff = "20min", max_backoff = "1h", jitter = false}]` + "\n"
)

type (
	policy = resilience.Policy[int]
	work   = func(context.Context) (int, error)
	doer   = func(context.Context, *resilience.Guard, policy, work) (int, error)
)

func always(error) bool { return true }

// bothWays runs a test with the work on the caller's goroutine, and on another.
func bothWays(t *testing.T, test func(*testing.T, doer)) {
	t.Run("here", func(t *testing.T) { test(t, resilience.DoWith[int]) })
	t.Run("isolated", func(t *testing.T) { test(t, resilience.DoIsolated[int]) })
}

func (r rig) settlesAt(t *testing.T, want counts) {
	t.Helper()
	eventually(t, func() bool { return r.counts().inFlight == want.inFlight })
	equal(t, r.counts(), want)
}

func TestAProbeThatItsOwnBreakerRefusesLetsItClose(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRig(t, `breaker = [{resource = "r", consecutive_errors = 1, open_for = "1s"}]`)
		nested := func(ctx context.Context) (int, error) { return resilience.Do(ctx, r.Guard, succeed) }
		_, err := do(background, r.Guard, policy{}, fail)
		is(t, err, errDown)
		r.clock.Advance(time.Second)
		_, err = do(background, r.Guard, policy{}, nested)
		is(t, err, resilience.ErrBreakerOpen)
		equal(t, must(do(background, r.Guard, policy{}, nested)), 7)
	})
}

func TestDoCountsHowTheWorkEnds(t *testing.T) {
	r := newRig(t, fragile)
	equal(t, must(resilience.Do(background, r.Guard, succeed)), 7)
	equal(t, r.Run(background, func(context.Context) error { return errDown }), errDown)
	_, err := resilience.Do(background, r.Guard, func(context.Context) (int, error) { panic("it ran") })
	is(t, err, resilience.ErrBreakerOpen)
	equal(t, r.counts(), counts{succeeded: 1, failed: 1})
}

func TestAPanicOrGoexitReleasesThePermit(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRig(t, oneSeat)
		equal(t, panicOf(func() {
			do(background, r.Guard, policy{}, func(context.Context) (int, error) { panic(errDown) })
		}), any(errDown))
		exited := make(chan struct{})
		go func() {
			defer close(exited)
			do(background, r.Guard, policy{}, func(context.Context) (int, error) {
				runtime.Goexit()
				return 0, nil
			})
		}()
		<-exited
		equal(t, r.counts(), counts{failed: 2})
	})
}

func TestOnlyNamedErrorsAreRetried(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRig(t, retrying)
		do(background, r.Guard, policy{}, fail)
		do(background, r.Guard, policy{RetryOn: resilience.On(resilience.ErrTimeout)}, fail)
		equal(t, r.counts().failed, 2)

		_, err := do(background, r.Guard, policy{RetryOn: resilience.On(errDown)}, fail)
		equal(t, err, errDown)
		equal(t, r.counts().failed, 5)
		equal(t, r.clock.Now(), time.Hour)
	})
}

func TestARetryHeedsTheServerTheDeadlineAndTheBreaker(t *testing.T) {
	r := newRig(t, `retry = [{resource = "r", attempts = 2}]`)
	asked := policy{RetryOn: always, RetryAfter: func(error) time.Duration { return 30 * time.Second }}
	resilience.DoWith(background, r.Guard, asked, fail)
	equal(t, r.clock.Now(), 30*time.Second)

	r = newRig(t, retrying)
	hurried, cancel := context.WithTimeout(background, 30*time.Minute)
	defer cancel()
	resilience.DoWith(hurried, r.Guard, policy{RetryOn: always}, fail)
	equal(t, r.counts().failed, 2)

	r = newRig(t, fragile+`retry = [{resource = "r", attempts = 5}]`)
	_, err := resilience.DoWith(background, r.Guard, policy{RetryOn: always}, fail)
	is(t, err, resilience.ErrBreakerOpen, errDown)
	equal(t, must(r.Stats()).Refused, 1)
}

func TestInAnOutageRetriesKeepToTheBudget(t *testing.T) {
	r := newRig(t, `retry = [{resource = "r", backoff = "1us", budget = 0.1, min_retries = 0}]`)
	for range 1000 {
		resilience.DoWith(background, r.Guard, policy{RetryOn: always}, fail)
	}
	attempts := r.counts().failed
	equal(t, attempts > 1090 && attempts <= 1100, true)
}

func TestTheFallbackGetsTheCauseButNoIgnoredError(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRig(t, fragile)
		var causes []error
		p := policy{Fallback: func(_ context.Context, cause error) (int, error) {
			causes = append(causes, cause)
			return -1, nil
		}}
		ignoring := p
		ignoring.Ignore = resilience.On(errDown)
		_, err := do(background, r.Guard, ignoring, fail)
		equal(t, err, errDown)

		equal(t, must(do(background, r.Guard, p, succeed)), 7)
		equal(t, must(do(background, r.Guard, p, fail)), -1)
		equal(t, must(do(background, r.Guard, p, fail)), -1)
		equal(t, causes[0], errDown)
		is(t, causes[1], resilience.ErrBreakerOpen)
		equal(t, r.counts(), counts{succeeded: 1, failed: 1, cancelled: 1})
		equal(t, must(r.Stats()).Fallbacks, 2)
	})
}

func TestATimeoutCancelsTheWork(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRealRig(t, `timeout = [{resource = "r", after = "5ms"}]
			retry = [{resource = "r", attempts = 2, backoff = "1ms"}]`)
		_, err := do(background, r.Guard, policy{RetryOn: resilience.On(resilience.ErrTimeout)}, untilDone)
		is(t, err, resilience.ErrTimeout, context.DeadlineExceeded)
		r.settlesAt(t, counts{timedOut: 2})
	})
}

func TestATimeoutKeepsTheWorksOwnErrorOrResult(t *testing.T) {
	r := newRig(t, timed)
	err := r.Run(background, func(ctx context.Context) error {
		r.clock.Advance(99 * time.Millisecond)
		is(t, ctx.Err(), nil)
		r.clock.Advance(2 * time.Millisecond)
		is(t, ctx.Err(), context.DeadlineExceeded)
		return errDown
	})
	is(t, err, resilience.ErrTimeout, errDown)
	is(t, r.Run(background, func(context.Context) error { r.clock.Advance(time.Second); return nil }), nil)
	equal(t, r.counts(), counts{timedOut: 2})
}

func TestNestedCallsEachCountTheirOwnTimeout(t *testing.T) {
	for _, c := range []struct {
		inner string
		want  counts
	}{{"50ms", counts{timedOut: 1}}, {"1h", counts{cancelled: 1}}, {"200ms", counts{timedOut: 1}}} {
		r := newRig(t, `timeout = [{resource = "r", after = "100ms"}, {resource = "s", after = "`+c.inner+`"}]`)
		inner := must(r.engine.Guard("s"))
		err := r.Run(background, func(ctx context.Context) error {
			return inner.Run(ctx, func(ctx context.Context) error {
				r.clock.Advance(60 * time.Millisecond)
				r.clock.Advance(60 * time.Millisecond)
				return ctx.Err()
			})
		})
		is(t, err, resilience.ErrTimeout, context.DeadlineExceeded)
		equal(t, r.counts(), counts{timedOut: 1})
		equal(t, countsOf(inner), c.want)
	}
}

func TestCancellingIsNeutralAndFinal(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRealRig(t, fragile+retrying)
		p := policy{RetryOn: always, Fallback: func(context.Context, error) (int, error) { return -1, nil }}
		ctx, cancel := context.WithCancel(background)
		_, err := do(ctx, r.Guard, p, func(ctx context.Context) (int, error) {
			cancel()
			return untilDone(ctx)
		})
		is(t, err, context.Canceled)
		r.settlesAt(t, counts{cancelled: 1})

		ctx, cancel = context.WithCancel(background)
		pausing := start(func() (int, error) { return do(ctx, r.Guard, p, fail) })
		eventually(t, func() bool { return must(r.Stats()).Retries == 1 })
		cancel()
		is(t, <-pausing, context.Canceled, errDown)
	})
}

// A deadlineAtWill is a context whose deadline passes when it is cancelled.
type deadlineAtWill struct{ context.Context }

func (d deadlineAtWill) Err() error {
	if d.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAMissedDeadlineCountsOnlyIfTheWorkLooksHung(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		for allowed, want := range map[time.Duration]counts{
			10 * time.Millisecond: {succeeded: 1, cancelled: 1},
			5 * time.Second:       {succeeded: 1, timedOut: 1},
		} {
			r := newRig(t, "[]")
			r.Run(background, func(context.Context) error { r.clock.Advance(100 * time.Millisecond); return nil })
			ctx, expire := context.WithCancel(background)
			p := policy{Fallback: func(context.Context, error) (int, error) { return -1, nil }}
			equal(t, must(do(deadlineAtWill{ctx}, r.Guard, p, func(ctx context.Context) (int, error) {
				r.clock.Advance(allowed)
				expire()
				return untilDone(ctx)
			})), -1)
			r.settlesAt(t, want)
		}
	})
}

func TestAnInnerRefusalIsNeutralAndNotRetried(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRig(t, fragile+retrying+`limit = [{resource = "inner", rate = "0/s"}]`)
		_, err := do(background, r.Guard, policy{RetryOn: always}, func(ctx context.Context) (int, error) {
			return 0, fmt.Errorf("wrapped: %w", must(r.engine.Guard("inner")).Wait(ctx))
		})
		is(t, err, resilience.ErrRateLimited)
		is(t, must(r.Enter()).End(err), nil)
		equal(t, r.counts(), counts{cancelled: 2})
	})
}

// hang starts a call whose work heeds nothing until it is let go.
func (r rig) hang(ctx context.Context, do doer) (result <-chan error, letGo func()) {
	running, gate := make(chan struct{}), make(chan struct{})
	result = start(func() (int, error) {
		return do(ctx, r.Guard, policy{}, func(context.Context) (int, error) {
			close(running)
			<-gate
			return 7, nil
		})
	})
	<-running
	return result, func() { close(gate) }
}

func TestWorkThatIsLeftBehindKeepsItsSeat(t *testing.T) {
	r := newRig(t, oneSeat+timed)
	result, letGo := r.hang(background, resilience.DoIsolated[int])
	r.clock.Set(200 * time.Millisecond)
	is(t, <-result, resilience.ErrTimeout)
	equal(t, r.counts(), counts{inFlight: 1, timedOut: 1})
	equal(t, r.Allow(), false)
	letGo()
	r.settlesAt(t, counts{timedOut: 1})
	equal(t, r.Allow(), true)
}

func TestWorkThatIsLeftBehindIsBounded(t *testing.T) {
	r := newRig(t, timed)
	var gates []func()
	for range 1024 {
		result, letGo := r.hang(background, resilience.DoIsolated[int])
		gates = append(gates, letGo)
		r.clock.Advance(time.Second)
		is(t, <-result, resilience.ErrTimeout)
	}
	_, err := resilience.DoIsolated(background, r.Guard, policy{}, succeed)
	is(t, err, resilience.ErrNoRoom)
	for _, letGo := range gates {
		letGo()
	}
	r.settlesAt(t, counts{timedOut: 1024})
	equal(t, must(resilience.DoIsolated(background, r.Guard, policy{}, succeed)), 7)
}

func queueOf(seats, queue int) string {
	return fmt.Sprintf(`bulkhead = [{resource = "r", max = %d, queue = %d}]`+"\n", seats, queue)
}

// waitInLine fills a queue of one place: of two calls one is refused, and this gives the other's result.
func (r rig) waitInLine(t *testing.T, ctx context.Context, do doer) <-chan error {
	results := make(chan error, 2)
	for range 2 {
		go func() {
			_, err := do(ctx, r.Guard, policy{}, succeed)
			results <- err
		}()
	}
	is(t, <-results, resilience.ErrBulkheadFull)
	return results
}

func TestACallWaitsForASeatAndItsTimeoutStartsWithItsWork(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRig(t, queueOf(1, 1)+timed)
		seat := must(r.Enter())
		queued := r.waitInLine(t, background, do)
		r.clock.Advance(90 * time.Millisecond)
		equal(t, r.counts(), counts{inFlight: 1})
		is(t, seat.Succeed(), nil)
		is(t, <-queued, nil)
		equal(t, must(r.Stats()).TotalTime, 90*time.Millisecond)
	})
}

func TestAWaitForASeatEndsWithItsRuleItsContextOrItsEngine(t *testing.T) {
	r := newRig(t, `bulkhead = [{resource = "r", max = 1, queue = 1, max_wait = "1h"}]`)
	must(r.Enter())
	queued := r.waitInLine(t, background, resilience.DoWith[int])
	r.clock.Advance(2 * time.Hour)
	is(t, <-queued, resilience.ErrBulkheadFull)

	ctx, cancel := context.WithCancel(background)
	queued = r.waitInLine(t, ctx, resilience.DoWith[int])
	cancel()
	is(t, <-queued, context.Canceled)

	queued = r.waitInLine(t, background, resilience.DoWith[int])
	equal(t, r.counts(), counts{inFlight: 1})
	r.engine.Close()
	is(t, <-queued, resilience.ErrClosed)
}

func TestAWaitForASeatKeepsToTheDeadline(t *testing.T) {
	r := newRealRig(t, queueOf(1, 1))
	must(r.Enter())
	ctx, cancel := context.WithTimeout(background, 10*time.Millisecond)
	defer cancel()
	p := policy{Fallback: func(context.Context, error) (int, error) { return -1, nil }}
	equal(t, must(resilience.DoWith(ctx, r.Guard, p, succeed)), -1)
	equal(t, r.counts(), counts{inFlight: 1})
}

func TestWaitersBlockNoThreadsAndAllGetASeat(t *testing.T) {
	r := newRealRig(t, queueOf(2, 500))
	threads := pprof.Lookup("threadcreate").Count()
	seats := []resilience.Permit{must(r.Enter()), must(r.Enter())}
	results := make(chan error)
	for range 501 {
		go func() { results <- r.Wait(background) }()
	}
	is(t, <-results, resilience.ErrBulkheadFull)
	equal(t, pprof.Lookup("threadcreate").Count()-threads < 250, true)
	for _, seat := range seats {
		is(t, seat.Succeed(), nil)
	}
	for range 500 {
		is(t, <-results, nil)
	}
	equal(t, r.counts(), counts{succeeded: 502})
}

func TestCancellingAnywhereHoldsNothingAndNeverOverfillsABulkhead(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		r := newRealRig(t, queueOf(2, 4)+`limit = [{resource = "r", rate = "50000/s", max_wait = "1s"}]`)
		var running atomic.Int32
		var callers sync.WaitGroup
		for seed := range uint64(8) {
			callers.Add(1)
			go func() {
				defer callers.Done()
				random := rand.New(rand.NewPCG(seed, 0))
				for range 100 {
					ctx, cancel := context.WithCancel(background)
					time.AfterFunc(time.Duration(random.IntN(500))*time.Microsecond, cancel)
					_, err := do(ctx, r.Guard, policy{}, func(ctx context.Context) (int, error) {
						defer running.Add(-1)
						if running.Add(1) > 2 {
							t.Error("the bulkhead is overfull")
						}
						return untilDone(ctx)
					})
					if !errors.Is(err, context.Canceled) && !errors.Is(err, resilience.ErrBulkheadFull) {
						t.Error(err)
					}
				}
			}()
		}
		callers.Wait()
		eventually(t, func() bool { return r.counts().inFlight == 0 })
		equal(t, r.counts(), counts{cancelled: must(r.Stats()).Admitted})
		for range 2 {
			_, letGo := r.hang(background, do)
			defer letGo()
		}
	})
}

func TestAnOpenBreakerMakesNoGarbageAndGivesThePresentTime(t *testing.T) {
	r := newRig(t, `breaker = [{resource = "r", consecutive_errors = 1, open_for = "1min"}]`)
	_, err := resilience.Do(background, r.Guard, fail)
	is(t, err, errDown)
	for _, left := range []time.Duration{time.Minute, 59 * time.Second} {
		equal(t, testing.AllocsPerRun(100, func() { _, err = resilience.Do(background, r.Guard, succeed) }), 0)
		after, _ := err.(*resilience.RejectedError).RetryAfter()
		equal(t, after.Round(time.Second), left)
		r.clock.Advance(time.Second)
	}
}

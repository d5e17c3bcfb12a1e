package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

const (
	oneSeat = `bulkhead = [{resource = "r", max = 1}]` + "\n"
	paced   = `limit = [{resource = "r", rate = "1/h", max_wait = "3h"}]` + "\n"
)

func TestARefusalSaysWhyAndWhen(t *testing.T) {
	r := newRig(t, `limit = [{resource = "r", rate = "1/s", burst = 1, name = "slow", message = "no\nmore"}]`)
	equal(t, r.Allow(), true)
	r.clock.Advance(123456789)
	err := fmt.Errorf("wrapped: %w", r.AllowWith(resilience.Call{}))

	is(t, err, resilience.ErrRejected, resilience.ErrRateLimited)
	equal(t, errors.Is(err, resilience.ErrBreakerOpen), false)
	var rejected *resilience.RejectedError
	equal(t, errors.As(err, &rejected), true)
	equal(t, fmt.Sprintln(rejected.RetryAfter()), "876.543211ms true\n")
	equal(t, rejected.Resource()+rejected.Rule()+rejected.Message(), "rslowno\nmore")
	equal(t, rejected.Error(),
		`resilience: "r" refused (limit) by rule "slow": "no\nmore"; retry in 876.543211ms`)
}

func TestEachReasonHasItsErrorAndStatus(t *testing.T) {
	for rules, want := range map[string]struct {
		err    error
		status int
	}{
		`access = [{resource = "r", allow = ["ops"]}]`: {resilience.ErrDenied, 403},
		`system = {max_in_flight = 0}`:                 {resilience.ErrOverloaded, 503},
		`breaker = [{resource = "r", force = "open"}]`: {resilience.ErrBreakerOpen, 503},
		`bulkhead = [{resource = "r", max = 0}]`:       {resilience.ErrBulkheadFull, 503},
		`limit = [{resource = "r", rate = "0/s"}]`:     {resilience.ErrRateLimited, 429},
	} {
		_, err := newRig(t, rules).EnterWith(resilience.Call{Inbound: true})
		is(t, err, want.err)
		equal(t, err.(*resilience.RejectedError).StatusCode(), want.status)
	}
}

func TestRefusalsFollowManyReloads(t *testing.T) {
	r := newRig(t, "[]")
	for round := range 40 {
		message := fmt.Sprint("message ", round%13)
		rules := fmt.Sprintf(`limit = [{resource = "r", rate = "0/s", message = %q}]`, message)
		is(t, r.engine.Load(resilience.Text(rules)), nil)
		equal(t, r.AllowWith(resilience.Call{}).(*resilience.RejectedError).Message(), message)
	}
}

func TestAKeyIsTheSameHoweverItIsPassed(t *testing.T) {
	r := newRig(t, `limit = [{resource = "r", rate = "1/h", per = "key", key_index = -1}]`)
	for _, key := range []string{"", "a", "a\x00b", "\xff", strings.Repeat("long", 1000)} {
		equal(t, r.Allow(key), true)
		equal(t, r.Allow(key), false)
		is(t, r.WaitWith(background, resilience.Call{Keys: []string{key}}), resilience.ErrRateLimited)
		for _, before := range []int{1, 3, 4, 100} {
			equal(t, r.Allow(append(slices.Repeat([]string{"other"}, before), key)...), false)
		}
		equal(t, r.Allow("other", key+"!"), true)
	}
	equal(t, r.Allow() && r.Allow(), true)
}

func TestOriginAndEntranceFollowTheContext(t *testing.T) {
	r := newRig(t, `limit = [{resource = "r", rate = "0/s", origin = "batch", entrance = "cron"}]`)
	batch := resilience.WithOrigin(background, "batch")
	both := resilience.WithEntrance(batch, "cron")
	is(t, r.Wait(batch), nil)
	is(t, r.Wait(both), resilience.ErrRateLimited)
	is(t, r.WaitWith(batch, resilience.Call{Entrance: "cron"}), resilience.ErrRateLimited)
	is(t, r.WaitWith(both, resilience.Call{Origin: "web"}), nil)
	_, err := resilience.Do(both, r.Guard, succeed)
	is(t, err, resilience.ErrRateLimited)
}

func TestWaitTakesItsTurnUnlessThatIsTooLate(t *testing.T) {
	r := newRig(t, paced)
	is(t, r.Wait(background), nil)
	equal(t, r.Allow(), false)
	is(t, r.WaitWith(background, resilience.Call{MaxWait: -1}), resilience.ErrRateLimited)
	is(t, r.WaitWith(background, resilience.Call{MaxWait: time.Minute}), resilience.ErrRateLimited)
	hurried, cancel := context.WithTimeout(background, 30*time.Minute)
	defer cancel()
	is(t, r.Wait(hurried), resilience.ErrRateLimited)

	is(t, r.Wait(background), nil)
	equal(t, r.clock.Now(), time.Hour)
	equal(t, must(r.Acquire(background)).Wait(), 0)
	equal(t, r.clock.Now(), 2*time.Hour)
	equal(t, must(r.Enter()).Wait(), time.Hour)
	equal(t, r.engine.Now(), 2*time.Hour)
}

func TestWaitSleepsOnTheRealClock(t *testing.T) {
	r := newRealRig(t, `limit = [{resource = "r", rate = "50/s", max_wait = "1s"}]`)
	started := time.Now()
	for range 3 {
		is(t, r.Wait(background), nil)
	}
	equal(t, time.Since(started) > 39*time.Millisecond, true)
}

func TestAWaitEndsWithItsContextOrItsEngine(t *testing.T) {
	r := newRealRig(t, paced)
	is(t, r.Wait(background), nil)
	wait := func(ctx context.Context) <-chan error {
		result := start(func() (int, error) { return 0, r.Wait(ctx) })
		eventually(t, func() bool { return r.counts().inFlight == 1 })
		return result
	}
	ctx, cancel := context.WithCancel(background)
	result := wait(ctx)
	cancel()
	is(t, <-result, context.Canceled)
	is(t, r.Wait(ctx), context.Canceled)
	equal(t, r.counts(), counts{succeeded: 1, cancelled: 1})

	result = wait(background)
	r.engine.Close()
	is(t, <-result, resilience.ErrClosed)
}

func TestAPermitEndsOnceOnAnyGoroutine(t *testing.T) {
	r := newRig(t, oneSeat)
	for range 200 {
		permit := must(r.Enter())
		var ended atomic.Int32
		var racers sync.WaitGroup
		for range 3 {
			racers.Add(1)
			go func() {
				defer racers.Done()
				if permit.Succeed() == nil {
					ended.Add(1)
				}
			}()
		}
		racers.Wait()
		equal(t, ended.Load(), 1)
		later := must(r.Enter())
		is(t, permit.Cancel(), resilience.ErrStale)
		is(t, later.Fail(), nil)
	}
	equal(t, r.counts(), counts{succeeded: 200, failed: 200})
	is(t, resilience.Permit{}.Succeed(), resilience.ErrStale)
	is(t, resilience.Permit{}.TimeOut(), resilience.ErrStale)
}

func TestEndGoesByTheError(t *testing.T) {
	r := newRig(t, "[]")
	for _, err := range []error{nil, errDown, errDown, fmt.Errorf("left: %w", context.Canceled)} {
		is(t, must(r.Enter()).End(err), nil)
	}
	equal(t, r.counts(), counts{succeeded: 1, failed: 2, cancelled: 1})
}

func TestAdmittedCallsAllocateNothing(t *testing.T) {
	r := newRealRig(t, oneSeat+`
		limit = [{resource = "r", rate = "1000000/s", per = "key"}]
		breaker = [{resource = "r", error_ratio = 0.5}]
		retry = [{resource = "r"}]`)
	ctx, cancel := context.WithTimeout(resilience.WithOrigin(background, "web"), time.Hour)
	defer cancel()
	user := fmt.Sprint("user", 1)
	for name, call := range map[string]func() bool{
		"Allow":     func() bool { return r.Allow() && r.Allow(user) && r.Allow(user, "eu") },
		"AllowWith": func() bool { return r.AllowWith(resilience.Call{Keys: []string{user}}) == nil },
		"Wait":      func() bool { return r.Wait(ctx) == nil },
		"Enter":     func() bool { return must(r.Enter()).Succeed() == nil },
		"Acquire":   func() bool { return must(r.Acquire(ctx)).Succeed() == nil },
		"Guard":     func() bool { return must(r.engine.Guard(r.Resource())).Allow() },
		"Do": func() bool {
			local := len(user)
			return must(resilience.Do(ctx, r.Guard, func(context.Context) (int, error) { return local, nil })) == 5
		},
		"Run": func() bool {
			ran := false
			return r.Run(ctx, func(context.Context) error { ran = true; return nil }) == nil && ran
		},
		"DoWith": func() bool {
			local := len(user)
			return must(resilience.DoWith(ctx, r.Guard, resilience.Policy[int]{
				Call:     resilience.Call{Keys: []string{user}},
				Fallback: func(context.Context, error) (int, error) { return -local, nil },
			}, func(context.Context) (int, error) { return local, nil })) == 5
		},
	} {
		if allocations := testing.AllocsPerRun(100, func() { equal(t, call(), true) }); allocations != 0 {
			t.Errorf("%s allocates %v times", name, allocations)
		}
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/fallback"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sony/gobreaker/v2"

	"libresilience.invalid/resilience"
)

var (
	background = context.Background()
	errDown    = errors.New("down")
)

// A job is the protected work, which is given the call's running number.
type job func(number int) (int, error)

func succeeds(number int) (int, error) { return number, nil }
func fails(int) (int, error)           { return 0, errDown }

func failsOneInTen(number int) (int, error) {
	if number%10 == 9 {
		return 0, errDown
	}
	return number, nil
}

func ran(_ int, err error) bool { return err == nil || err == errDown }

func throughGuard(guard *resilience.Guard, work job) call {
	return func(number int) bool {
		return ran(resilience.Do(background, guard, func(context.Context) (int, error) {
			return work(number)
		}))
	}
}

func throughFailsafe(executor failsafe.Executor[int], work job) map[string]call {
	return map[string]call{"failsafe-go": func(number int) bool {
		return ran(executor.Get(func() (int, error) { return work(number) }))
	}}
}

func breakerRule(resource int) string {
	return fmt.Sprintf("[[breaker]]\nresource = '%d'\nerror_ratio = 0.5\nopen_for = '1h'\n", resource)
}

func threeRules(resource, perSecond int) string {
	seated := fmt.Sprintf("[[bulkhead]]\nresource = '%d'\nmax = %d\n", resource, seats)
	return limitRule(resource, perSecond, "") + seated + breakerRule(resource)
}

func threePolicies(perSecond uint) []failsafe.Policy[int] {
	return []failsafe.Policy[int]{
		ratelimiter.NewBursty[int](perSecond, time.Second),
		bulkhead.New[int](seats),
		circuitbreaker.NewBuilder[int]().WithFailureRateThreshold(0.5, 20, 10*time.Second).Build(),
	}
}

func breakers(t *table) {
	for _, c := range []struct {
		contest
		work job
	}{
		{contest{name: "breaker", threads: oneThread, crossings: 2}, succeeds},
		{contest{name: "breaker, open", threads: fewThreads, crossings: 1, isRefused: true}, fails},
	} {
		peer := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{
			Interval: 10 * time.Second, BucketPeriod: time.Second, Timeout: time.Hour,
			ReadyToTrip: func(counts gobreaker.Counts) bool {
				return counts.Requests >= 20 && 2*counts.TotalFailures >= counts.Requests
			},
		})
		c.ours, c.goal = throughGuard(guardOf(breakerRule(0)), c.work), 1
		c.peers = map[string]call{"gobreaker": func(number int) bool {
			return ran(peer.Execute(func() (int, error) { return c.work(number) }))
		}}
		t.run(c.contest)
	}
}

func guardedCalls(t *table) {
	run := func(c contest, perSecond int, work job) {
		engine := must(resilience.Open(resilience.Text(threeRules(0, perSecond)), nil))
		defer engine.Close()
		c.ours, c.goal = throughGuard(must(engine.Guard("0")), work), 5
		c.peers = throughFailsafe(failsafe.With(threePolicies(uint(perSecond))...), work)
		t.run(c)
	}
	run(contest{name: "guarded call, 10% fail", threads: allThreads, crossings: 2}, huge, failsOneInTen)
	run(contest{name: "guarded call, 1,000/s, nearly all refused", threads: oneThread, crossings: 1, isRefused: true},
		everyday, succeeds)
}

func wholeCalls(t *table) {
	guard := guardOf(threeRules(0, huge) +
		"[[retry]]\nresource = '0'\n[[timeout]]\nresource = '0'\nafter = '10s'")
	policy := resilience.Policy[int]{
		RetryOn:  resilience.On(errDown),
		Fallback: func(context.Context, error) (int, error) { return -1, nil },
	}
	policies := []failsafe.Policy[int]{fallback.NewWithResult(-1), retrypolicy.NewWithDefaults[int]()}
	policies = append(append(policies, threePolicies(huge)...), timeout.New[int](10*time.Second))
	executor := failsafe.With(policies...)
	work := func(context.Context) (int, error) { return 1, nil }
	peerWork := func() (int, error) { return 1, nil }

	t.run(contest{
		name: "guarded call with timeout, retry and fallback", threads: oneThread, goal: 2,
		crossings: 2,
		ours:      func(int) bool { return must(resilience.DoWith(background, guard, policy, work)) == 1 },
		peers:     map[string]call{"failsafe-go": func(int) bool { return must(executor.Get(peerWork)) == 1 }},
	})
	t.run(contest{
		name: "isolated call with timeout, retry and fallback", threads: oneThread, goal: 2,
		ours: func(int) bool { return must(resilience.DoIsolated(background, guard, policy, work)) == 1 },
		peers: map[string]call{
			"failsafe-go": func(int) bool { return must(executor.GetAsync(peerWork).Get()) == 1 },
		},
	})
}

func overload(t *table) {
	run := func(name string, threads []int, rule string, policy failsafe.Policy[int], work job) {
		t.run(contest{
			name: name, threads: threads, crossings: 2, goal: 2,
			ours: throughGuard(guardOf(rule), work), peers: throughFailsafe(failsafe.With(policy), work),
		})
	}
	run("bulkhead of automatic size", oneThread, `bulkhead = [{resource = "0", max = "auto"}]`,
		adaptivelimiter.NewWithDefaults[int](), succeeds)
	run("throttle", oneThread, `throttle = [{resource = "0"}]`, adaptivethrottler.NewWithDefaults[int](), succeeds)
	yields := func(number int) (int, error) { runtime.Gosched(); return number, nil }
	run("bulkhead of 4 seats, with a queue", []int{16}, `bulkhead = [{resource = "0", max = 4, max_wait = "1min"}]`,
		bulkhead.NewBuilder[int](4).WithMaxWaitTime(time.Minute).Build(), yields)
}

func many(t *table) {
	const name, count = "guarded call, 10,000 resources at random", 10_000
	if !t.only.MatchString(name) {
		return
	}
	var rules strings.Builder
	for resource := range count {
		rules.WriteString(threeRules(resource, huge))
	}
	engine := must(resilience.Open(resilience.Text(rules.String()), nil))
	defer engine.Close()
	ours, peers := make([]call, count), make([]call, count)
	for at := range count {
		ours[at] = throughGuard(must(engine.Guard(fmt.Sprint(at))), succeeds)
		peers[at] = throughFailsafe(failsafe.With(threePolicies(huge)...), succeeds)["failsafe-go"]
	}
	anyOf := func(calls []call) call {
		return func(number int) bool { return calls[scatter(number, count)](number) }
	}
	t.run(contest{
		name: name, threads: oneThread, crossings: 2, goal: 2,
		ours: anyOf(ours), peers: map[string]call{"failsafe-go": anyOf(peers)},
	})
}

package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"
	"golang.org/x/time/rate"

	"libresilience.invalid/resilience"
)

func limitRule(resource, perSecond int, more string) string {
	const rule = "[[limit]]\nresource = '%d'\nrate = '%d/s'\nburst = %[2]d\n%s\n"
	return fmt.Sprintf(rule, resource, perSecond, more)
}

func limiters(t *table) {
	for _, perSecond := range []int{huge, everyday} {
		ours := guardOf(limitRule(0, perSecond, ""))
		peer := rate.NewLimiter(rate.Limit(perSecond), perSecond)
		c := contest{
			name: "limiter", threads: fewThreads, crossings: 1, goal: 1.5,
			ours:  func(int) bool { return ours.Allow() },
			peers: map[string]call{"x/time/rate": func(int) bool { return peer.Allow() }},
		}
		if perSecond == everyday {
			c.name, c.isRefused, c.threads = "limiter, 1,000/s, nearly all refused", true, oneThread
		}
		t.run(c)
	}
}

func quotas(t *table) {
	ours := guardOf(`limit = [{resource = "0", rate = "1000000000/min", per = "key"}]`)
	store := must(memorystore.New(&memorystore.Config{Tokens: huge, Interval: time.Minute}))
	defer store.Close(background)
	keys := userKeys(100)
	t.run(contest{
		name: "quota: take, and read what is left", threads: oneThread, crossings: 2,
		ours: func(number int) bool {
			key := keys[scatter(number, len(keys))]
			return ours.Allow(key) && must(ours.Quota(resilience.Call{Keys: []string{key}})).Remaining > 0
		},
		peers: map[string]call{"go-limiter": func(number int) bool {
			_, remaining, _, isAdmitted, _ := store.Take(background, keys[scatter(number, len(keys))])
			return isAdmitted && remaining > 0
		}},
	})
}

func userKeys(count int) []string {
	keys := make([]string, count)
	for at := range keys {
		keys[at] = fmt.Sprint("user-", at)
	}
	return keys
}

func keyed(t *table) {
	const perSecond = 100_000_000
	for _, size := range []struct {
		name  string
		count int
	}{{"keyed limiter, 100 keys", 100}, {"keyed limiter, 1,000,000 keys", 1_000_000}} {
		if !t.only.MatchString(size.name) {
			continue
		}
		keys := userKeys(size.count)
		ours := guardOf(limitRule(0, perSecond, "per = 'key'"))
		var byKey sync.Map
		store := must(memorystore.New(&memorystore.Config{Tokens: perSecond, Interval: time.Second}))
		key := func(number int) string { return keys[scatter(number, len(keys))] }
		for _, key := range keys {
			ours.Allow(key)
			byKey.Store(key, rate.NewLimiter(perSecond, perSecond))
			store.Take(background, key)
		}
		t.run(contest{
			name: size.name, threads: oneThread, crossings: 1, goal: 2,
			hasHugeHeap: size.count > 100,
			ours:        func(number int) bool { return ours.Allow(key(number)) },
			peers: map[string]call{
				"x/time/rate in a sync.Map": func(number int) bool {
					limiter, _ := byKey.Load(key(number))
					return limiter.(*rate.Limiter).Allow()
				},
				"go-limiter": func(number int) bool {
					_, _, _, isAdmitted, _ := store.Take(background, key(number))
					return isAdmitted
				},
			},
		})
		check(store.Close(background))
	}
}

package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"libresilience.invalid/resilience"
)

const (
	shut    = `limit = [{resource = "r", rate = "0/s"}]` + "\n"
	fragile = `breaker = [{resource = "r", name = "b", consecutive_errors = 1}]` + "\n"
)

func TestBadRulesNameTheirPlaceAndChangeNothing(t *testing.T) {
	r := newRig(t, shut)
	file := writeFile(t, "rules.toml", "[[limit]]\nresource = 'r'\nrat = '1/s'\n")
	var bad *resilience.RuleError
	equal(t, errors.As(r.engine.Load(resilience.Files(file)), &bad), true)
	equal(t, fmt.Sprint(bad.File, ":", bad.Line), file+":3")
	equal(t, bad.Error(), "resilience: "+file+":3: "+bad.Cause)
	equal(t, r.Allow(), false)

	for _, rules := range []resilience.Rules{
		resilience.Text(""), resilience.Files(file + "x"), resilience.Text(shut).Format("hystrix"),
	} {
		_, err := resilience.Open(rules, nil)
		equal(t, errors.As(err, &bad), true)
	}
	_, err := r.engine.Guard("")
	is(t, err, resilience.ErrInvalid)
	is(t, r.Force("ajar"), resilience.ErrInvalid)
}

func TestALoadReplacesItsOwnSource(t *testing.T) {
	r := newRig(t, oneSeat)
	before := r.engine.RulesVersion()
	sentinel := resilience.Text(`[{"resource": "r", "count": 0}]`).Format("flow").Source("centre")
	is(t, r.engine.Load(sentinel), nil)
	equal(t, r.Allow(), false)
	equal(t, r.engine.RulesVersion(), before+1)
	equal(t, fmt.Sprint(must(r.engine.Sources())), "[centre default]")
	equal(t, must(r.engine.Rules("default")), "[[bulkhead]]\nresource = \"r\"\nmax = 1\n")

	is(t, r.engine.Load(resilience.Rules{}.Source("centre")), nil)
	equal(t, r.Allow(), true)
}

func TestRulesInCode(t *testing.T) {
	built := must(resilience.Build(
		resilience.Rule{Kind: "bulkhead", Settings: resilience.Settings{
			"resources": []string{"r", `"s"`}, "max": uint8(2), "shadow": true,
			"per": "key", "overrides": map[string]int{"vip": 5},
		}},
		resilience.Rule{Kind: "breaker", Settings: resilience.Settings{
			"resource": "r", "error_ratio": 0.25, "open_for": 1500 * time.Millisecond,
		}},
	))
	written := newRig(t, `
		bulkhead = [{resources = ["r", '"s"'], max = 2, shadow = true, per = "key", overrides = {vip = 5}}]
		breaker = [{resource = "r", error_ratio = 0.25, open_for = "1.5s"}]`)
	equal(t, must(open(t, built, nil).Rules("")), must(written.engine.Rules("")))

	endless := resilience.Settings{}
	endless["overrides"] = endless
	for _, settings := range []resilience.Settings{{"max": nil}, {"max": []int{1}}, endless} {
		_, err := resilience.Build(resilience.Rule{Kind: "bulkhead", Settings: settings})
		is(t, err, resilience.ErrInvalid)
	}
	_, err := resilience.Build(resilience.Rule{Kind: "bulkhead"})
	equal(t, errors.As(err, new(*resilience.RuleError)), true)
}

func TestAWatchedFileIsReloaded(t *testing.T) {
	r := newRig(t, "[]")
	file, reports := writeFile(t, "rules.toml", shut), make(chan error, 10)
	is(t, r.engine.Watch(t.Context(), resilience.Files(file), func(err error) { reports <- err }), nil)
	equal(t, r.Allow(), false)

	is(t, os.Rename(writeFile(t, "next.toml", "[[limit"), file), nil)
	equal(t, errors.As(<-reports, new(*resilience.RuleError)), true)
	equal(t, r.Allow(), false)
	is(t, os.Rename(writeFile(t, "next.toml", "[]"), file), nil)
	eventually(t, func() bool { return r.Allow() })
	is(t, r.engine.Watch(t.Context(), resilience.Text("[]"), nil), resilience.ErrInvalid)
}

func TestEnginesShareASegment(t *testing.T) {
	segment, none := filepath.Join(t.TempDir(), "segment"), resilience.Rules{}
	_, err := resilience.Open(none, &resilience.Options{Shared: segment, AttachOnly: true})
	is(t, err, resilience.ErrSegment)

	group := uint32(os.Getgid())
	options := resilience.Options{Shared: segment, Group: &group}
	first, second := open(t, resilience.Text(oneSeat), &options), open(t, none, &options)
	equal(t, must(os.Stat(segment)).Mode().Perm(), 0o660)
	must(must(first.Guard("r")).Enter())
	_, err = must(second.Guard("r")).Enter()
	is(t, err, resilience.ErrBulkheadFull)

	viewer := open(t, none, &resilience.Options{Shared: segment, Group: &group, ReadOnly: true})
	equal(t, countsOf(must(viewer.Guard("r"))).inFlight, 1)
	is(t, viewer.Load(none), resilience.ErrReadOnly)
	is(t, resilience.RemoveSegment(options), resilience.ErrSegment)

	first.Close()
	eventually(t, func() bool { return must(second.Guard("r")).Allow() })
	second.Close()
	viewer.Close()
	is(t, resilience.RemoveSegment(options), nil)
	_, err = os.Stat(segment)
	is(t, err, os.ErrNotExist)
}

func TestAFullTableNamesItsOption(t *testing.T) {
	engine := open(t, resilience.Text(oneSeat), &resilience.Options{
		Capacities: resilience.Capacities{Resources: 2, Permits: 4},
	})
	guard := must(engine.Guard("s"))
	var err error
	for held := 0; err == nil && held < 100; held++ {
		_, err = guard.Enter()
	}
	is(t, err, resilience.ErrNoRoom)
	_, err = engine.Guard("t")
	is(t, err, resilience.ErrTooSmall)
	equal(t, strings.Contains(err.Error(), "resources"), true)
}

func TestASeedRepeatsTheJitter(t *testing.T) {
	pause := func(seed uint64) time.Duration {
		engine := open(t, resilience.Text(`retry = [{resource = "r"}]`), &resilience.Options{Seed: &seed})
		return must(must(engine.Guard("r")).Retry(1, 0, resilience.Forever))
	}
	equal(t, pause(0), pause(0))
	equal(t, pause(0) == pause(1), false)
}

func TestStatisticsAgreeInEveryForm(t *testing.T) {
	r := newRig(t, fragile+`limit = [{resource = "r", name = "each", rate = "1/h", per = "key"}]`)
	equal(t, r.Allow("hot") && !r.Allow("hot"), true)
	permit := must(r.Enter())
	r.clock.Advance(100 * time.Millisecond)
	is(t, permit.Fail(), nil)
	r.CountFallback()
	r.clock.Set(1500 * time.Millisecond)

	stats, all := must(r.Stats()), must(r.engine.Stats())
	equal(t, all.Resources[0], stats)
	equal(t, stats.LastSecond, resilience.Recent{Admitted: 2, Refused: 1, Succeeded: 1, Failed: 1})
	equal(t, stats.RefusedBy, resilience.Refusals{Limit: 1})
	equal(t, stats.Breaker, resilience.StateOpen)
	equal(t, stats.Fallbacks, 1)
	equal(t, stats.TotalTime, 100*time.Millisecond)
	equal(t, must(r.Quantile(0.99)), stats.P99)
	equal(t, strings.Contains(fmt.Sprint(all.Rules), "{each limit default true 0 1 [{hot 1}] }"), true)
	_, err := r.Quantile(2)
	is(t, err, resilience.ErrInvalid)
}

func TestEventsAreLoggedAndFollowed(t *testing.T) {
	r := newRig(t, fragile)
	followed := r.engine.Follow(t.Context())
	r.clock.Set(time.Second)
	is(t, must(r.Enter()).Fail(), nil)
	is(t, r.engine.Load(resilience.Text(fragile+oneSeat)), nil)

	var events []resilience.Event
	for event := range followed {
		if events = append(events, event); event.IsReload {
			r.engine.Close()
		}
	}
	equal(t, fmt.Sprint(events), `[breaker "b" of "r": closed -> open rules reloaded: version 2]`)
	equal(t, events[0].Time, time.Second)
}

func TestClosingUnderLoadGivesErrors(t *testing.T) {
	for round := range 20 {
		options := resilience.Options{}
		if round%2 == 0 {
			options.Shared = filepath.Join(t.TempDir(), "segment")
		}
		engine := open(t, resilience.Text(oneSeat+fragile), &options)
		guard := must(engine.Guard("r"))
		var users, begun sync.WaitGroup
		for _, use := range []func() error{
			func() error { return guard.AllowWith(resilience.Call{Keys: []string{"a", "b"}}) },
			func() error { return guard.Run(background, func(context.Context) error { return nil }) },
			func() error { _, err := engine.Stats(); return err },
			func() error { engine.Events(0); _, err := guard.Stats(); return err },
			func() error { return engine.Load(resilience.Text(oneSeat)) },
		} {
			users.Add(1)
			begun.Add(1)
			go func() {
				defer users.Done()
				for first := true; ; first = false {
					err := use()
					if first {
						begun.Done()
					}
					if err == nil || errors.Is(err, resilience.ErrRejected) {
						runtime.Gosched()
						continue
					}
					if !errors.Is(err, resilience.ErrClosed) {
						t.Error(err)
					}
					return
				}
			}()
		}
		begun.Wait()
		is(t, engine.Close(), nil)
		users.Wait()
	}
}

func TestAClosedEngineGivesErrors(t *testing.T) {
	r := newRig(t, "[]")
	permit := must(r.Enter())
	equal(t, must(resilience.Do(background, r.Guard, func(context.Context) (int, error) {
		return 7, r.engine.Close()
	})), 7)
	is(t, r.engine.Close(), nil)
	is(t, permit.Succeed(), resilience.ErrClosed)
	is(t, r.Wait(background), resilience.ErrClosed)
	is(t, r.Force(resilience.ForceOpen), resilience.ErrClosed)
	_, err := r.engine.Guard("r")
	is(t, err, resilience.ErrClosed)
	equal(t, r.Allow() || r.Allow("key"), false)
}

func TestTheCollectorFreesGuardsAndEngines(t *testing.T) {
	options := resilience.Options{Shared: filepath.Join(t.TempDir(), "segment")}
	engine := must(resilience.Open(resilience.Text(oneSeat), &options))
	permit := must(must(engine.Guard("r")).Enter())
	unused := weak.Make(must(engine.Guard("unused")))
	eventually(t, func() bool { runtime.GC(); return unused.Value() == nil })
	equal(t, must(engine.Guard("unused")).Allow(), true)

	runtime.GC()
	is(t, permit.Succeed(), nil)
	eventually(t, func() bool { runtime.GC(); return resilience.RemoveSegment(options) == nil })
}

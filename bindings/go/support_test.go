package resilience_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

var (
	background = context.Background()
	errDown    = errors.New("down")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// is checks that err is each of the targets. A nil target asks for no error.
func is(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("it never happened")
		}
	}
}

func open(t *testing.T, rules resilience.Rules, options *resilience.Options) *resilience.Engine {
	engine := must(resilience.Open(rules, options))
	t.Cleanup(func() { engine.Close() })
	return engine
}

// A rig is an engine on a manual clock, and its guard of the resource "r".
type rig struct {
	*resilience.Guard
	engine *resilience.Engine
	clock  *resilience.ManualClock
}

func newRig(t *testing.T, rules string) rig {
	clock := &resilience.ManualClock{}
	engine := open(t, resilience.Text(rules), &resilience.Options{Clock: clock})
	return rig{must(engine.Guard("r")), engine, clock}
}

func newRealRig(t *testing.T, rules string) rig {
	engine := open(t, resilience.Text(rules), nil)
	return rig{must(engine.Guard("r")), engine, nil}
}

type counts struct{ inFlight, succeeded, failed, cancelled, timedOut uint64 }

func countsOf(guard *resilience.Guard) counts {
	stats := must(guard.Stats())
	return counts{stats.InFlight, stats.Succeeded, stats.Failed, stats.Cancelled, stats.TimedOut}
}

func (r rig) counts() counts { return countsOf(r.Guard) }

func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	is(t, os.WriteFile(path, []byte(text), 0o600), nil)
	return path
}

func succeed(context.Context) (int, error) { return 7, nil }
func fail(context.Context) (int, error)    { return 0, errDown }

func untilDone(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

// start runs a call on another goroutine, and gives the channel of its error.
func start(call func() (int, error)) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := call()
		result <- err
	}()
	return result
}

func panicOf(run func()) (value any) {
	defer func() { value = recover() }()
	run()
	return nil
}

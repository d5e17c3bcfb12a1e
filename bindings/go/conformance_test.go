package resilience_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

const suite = "../../target/conformance"

func TestConformance(t *testing.T) {
	replayAll(t, "*.script", func(t *testing.T) func([]string) string {
		r := &replay{t: t, permits: map[string]resilience.Permit{}}
		t.Cleanup(func() { equal(t, len(r.permits), 0) })
		return r.perform
	})
}

// replayAll gives the lines of each script to a performer of its own, and checks the results.
func replayAll(t *testing.T, pattern string, newPerformer func(*testing.T) func([]string) string) {
	scripts := must(filepath.Glob(filepath.Join(suite, pattern)))
	if len(scripts) == 0 {
		t.Fatal("there are no scripts: run `make conformance`")
	}
	for _, script := range scripts {
		t.Run(filepath.Base(script), func(t *testing.T) {
			perform := newPerformer(t)
			for at, line := range strings.Split(string(must(os.ReadFile(script))), "\n") {
				if line == "" || line[0] == '#' {
					continue
				}
				operation, want, _ := strings.Cut(line, " => ")
				if got := perform(strings.Split(operation, " ")); got != want {
					t.Fatalf("line %d: %s, but the result was %q", at+1, line, got)
				}
			}
		})
	}
}

type replay struct {
	t       *testing.T
	clock   resilience.ManualClock
	engine  *resilience.Engine
	permits map[string]resilience.Permit
	refusal *resilience.RejectedError
}

func textOf(word string) string {
	if word == "-" {
		return ""
	}
	return word
}

func timeOr(word string, none time.Duration) time.Duration {
	if word == "-" {
		return none
	}
	return time.Duration(must(strconv.ParseInt(word, 10, 64)))
}

func timeIf(duration time.Duration, isKnown bool) string {
	if !isKnown {
		return "-"
	}
	return fmt.Sprint(int64(duration))
}

func (r *replay) perform(words []string) string {
	guard := func() *resilience.Guard { return must(r.engine.Guard(words[1])) }
	switch words[0] {
	case "open":
		rules := resilience.Files(filepath.Join(suite, words[1]))
		r.engine = open(r.t, rules, &resilience.Options{Clock: &r.clock})
	case "load":
		err := r.engine.Load(resilience.Files(filepath.Join(suite, words[2])).Source(words[1]))
		if errors.As(err, new(*resilience.RuleError)) {
			return "error"
		}
		return must("ok", err)
	case "clock":
		r.clock.Set(timeOr(words[1], 0))
	case "enter":
		return r.enter(words)
	case "refusal":
		return timeIf(r.refusal.RetryAfter()) + " " + cmp.Or(r.refusal.Rule(), "-")
	case "timeout_of":
		timeout := r.permits[words[1]].Timeout()
		return timeIf(timeout, timeout != 0)
	case "time_out":
		is(r.t, r.permits[words[1]].TimeOut(), nil)
	case "exit":
		permit := r.permits[words[1]]
		delete(r.permits, words[1])
		ends := map[string]func() error{
			"success": permit.Succeed, "failure": permit.Fail, "cancel": permit.Cancel,
		}
		is(r.t, ends[words[2]](), nil)
	case "retry":
		attempts := uint32(must(strconv.Atoi(words[2])))
		pause, err := guard().Retry(attempts, timeOr(words[3], 0), timeOr(words[4], resilience.Forever))
		return map[error]string{
			nil:                      fmt.Sprint("pause ", int64(pause)),
			resilience.ErrNoAttempts: "attempts",
			resilience.ErrNoTime:     "deadline",
			resilience.ErrNoBudget:   "budget",
		}[err]
	case "force":
		is(r.t, guard().Force(resilience.Force(words[2])), nil)
	case "count":
		s := must(guard().Stats())
		return fmt.Sprint(map[string]any{
			"admitted": s.Admitted, "refused": s.Refused, "succeeded": s.Succeeded,
			"failed": s.Failed, "cancelled": s.Cancelled, "timed_out": s.TimedOut,
			"retries": s.Retries, "retries_denied": s.RetriesDenied, "in_flight": s.InFlight,
		}[words[2]])
	default:
		r.t.Fatalf("unknown operation %q", words)
	}
	return ""
}

func (r *replay) enter(words []string) string {
	call := resilience.Call{
		Origin:   textOf(words[3]),
		Entrance: textOf(words[4]),
		Cost:     uint32(must(strconv.Atoi(words[6]))),
		Inbound:  words[7] == "in",
	}
	if words[5] != "-" {
		call.Keys = strings.Split(words[5], ",")
	}
	permit, err := must(r.engine.Guard(words[2])).EnterWith(call)
	if errors.As(err, &r.refusal) {
		return r.refusal.Reason()
	}
	r.permits[words[1]] = must(permit, err)
	return fmt.Sprint("pass ", int64(permit.Wait()))
}

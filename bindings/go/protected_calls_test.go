package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"libresilience.invalid/resilience"
)

func TestConformanceOfProtectedCalls(t *testing.T) {
	bothWays(t, func(t *testing.T, do doer) {
		t.Parallel()
		replayAll(t, "*.calls", func(t *testing.T) func([]string) string {
			return (&callReplay{t: t, do: do, guards: map[string]*resilience.Guard{}}).perform
		})
	})
}

type callReplay struct {
	t      *testing.T
	do     doer
	clock  resilience.ManualClock
	engine *resilience.Engine
	guards map[string]*resilience.Guard
	held   resilience.Permit
}

func (r *callReplay) guard(resource string) *resilience.Guard {
	if r.guards[resource] == nil {
		r.guards[resource] = must(r.engine.Guard(resource))
	}
	return r.guards[resource]
}

func (r *callReplay) perform(words []string) string {
	switch words[0] {
	case "open":
		r.engine = open(r.t, resilience.Files(filepath.Join(suite, words[1])), &resilience.Options{Clock: &r.clock})
	case "call":
		return r.call(r.guard(words[1]), strings.Split(words[2], ","), words[3:])
	case "hold":
		r.held = must(r.guard(words[1]).Enter())
	case "release":
		is(r.t, r.held.Cancel(), nil)
	case "state":
		return string(must(r.guard(words[1]).Stats()).Breaker)
	case "counts":
		s := must(r.guard(words[1]).Stats())
		all := strings.Fields(fmt.Sprintf("succeeded=%d failed=%d cancelled=%d timed_out=%d refused=%d retries=%d fallbacks=%d",
			s.Succeeded, s.Failed, s.Cancelled, s.TimedOut, s.Refused, s.Retries, s.Fallbacks))
		return strings.Join(slices.DeleteFunc(all, func(count string) bool { return strings.HasSuffix(count, "=0") }), " ")
	default:
		r.t.Fatalf("unknown operation %q", words)
	}
	return ""
}

func milliseconds(word string) time.Duration {
	return time.Duration(must(strconv.Atoi(word))) * time.Millisecond
}

// A manualDeadline is a caller's deadline on the manual clock. The work ends it by cancelling.
type manualDeadline struct {
	deadlineAtWill
	clock *resilience.ManualClock
	due   time.Duration
}

func (d manualDeadline) Deadline() (time.Time, bool) {
	return time.Now().Add(d.due - d.clock.Now()), true
}

// A safeError may be retried, after the pause that it holds.
type safeError time.Duration

func (safeError) Error() string { return "busy" }

var errIgnored = errors.New("not found")

func (r *callReplay) call(guard *resilience.Guard, options, steps []string) string {
	started, due := r.clock.Now(), resilience.Forever
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	var fellBack string
	p := policy{
		Ignore: resilience.On(errIgnored),
		RetryOn: func(err error) bool {
			return errors.As(err, new(safeError)) || errors.Is(err, resilience.ErrRejected) ||
				slices.Contains(options, "retry_timeouts") && errors.Is(err, context.DeadlineExceeded)
		},
		RetryAfter: func(err error) time.Duration {
			var pause safeError
			errors.As(err, &pause)
			return time.Duration(pause)
		},
	}
	for _, option := range options {
		if option == "fallback" {
			p.Fallback = func(_ context.Context, cause error) (int, error) { fellBack = "fallback:"; return 0, cause }
		} else if within, isDeadline := strings.CutPrefix(option, "within="); isDeadline {
			due = started + milliseconds(within)
			ctx = manualDeadline{deadlineAtWill{ctx}, &r.clock, due}
		}
	}

	var attempts atomic.Int32
	_, err := r.do(ctx, guard, p, func(ctx context.Context) (int, error) {
		number := int(attempts.Add(1))
		if number > len(steps) {
			return 0, errors.New("one attempt too many")
		}
		step := append(strings.Split(steps[number-1], ":"), "0")
		r.clock.Advance(milliseconds(step[1]))
		if step[0] == "cancel" || r.clock.Now() >= due {
			cancel()
		}
		return 0, r.endStep(ctx, step)
	})
	// Work that was left behind must not end during the next line.
	eventually(r.t, func() bool {
		stats, err := guard.Stats()
		return errors.Is(err, resilience.ErrClosed) || stats.InFlight == 0 || attempts.Load() == 0
	})
	took := (r.clock.Now() - started).Round(time.Millisecond).Milliseconds()
	return fmt.Sprint(fellBack+wordFor(err), " ", attempts.Load(), " ", took)
}

func (r *callReplay) endStep(ctx context.Context, step []string) error {
	switch step[0] {
	case "ok":
		return nil
	case "fail":
		return errDown
	case "safe":
		return safeError(milliseconds(step[2]))
	case "ignored":
		return errIgnored
	case "inner":
		return must(r.engine.Guard("shut")).Wait(ctx)
	case "late":
		late, cancel := context.WithTimeout(background, 0)
		defer cancel()
		return must(r.engine.Guard("plain")).Run(late, func(context.Context) error { return nil })
	case "close":
		r.engine.Close()
		return safeError(0)
	case "hang", "cancel":
		<-ctx.Done()
		return ctx.Err()
	}
	panic("unknown step " + step[0])
}

func wordFor(err error) string {
	var refusal *resilience.RejectedError
	switch {
	case err == nil:
		return "value"
	case errors.As(err, &refusal) && refusal.Unwrap() != nil:
		return "refused:" + refusal.Reason() + ":caused"
	case refusal != nil:
		return "refused:" + refusal.Reason()
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	case errors.Is(err, resilience.ErrClosed):
		return "closed"
	}
	return "error"
}

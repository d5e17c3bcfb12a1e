package resilience

// #include <resilience.h>
import "C"

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"time"
)

// An Event is a breaker's change of state or a reload, in any process of the engine.
type Event struct {
	// Number is how many events came before it. The log keeps 256, so a slow reader sees a gap.
	Number uint64
	// Time is on the clock of [Engine.Now].
	Time time.Duration
	// IsReload tells the two kinds apart. A reload has only a Version.
	IsReload bool
	Version  uint64

	// Rule is empty if it has been removed since.
	Resource, Rule string
	From, To       State
}

func (e Event) String() string {
	if e.IsReload {
		return fmt.Sprintf("rules reloaded: version %d", e.Version)
	}
	return fmt.Sprintf("breaker %q of %q: %s -> %s", e.Rule, e.Resource, e.From, e.To)
}

// Events gives the events that the log still has, from number first on.
func (e *Engine) Events(first uint64) []Event {
	defer runtime.KeepAlive(e)
	var events []Event
	var read C.rsl_event
	// The end is fixed beforehand, so that a flapping breaker cannot keep the reader here.
	end := uint64(C.rsl_engine_event_count(e.handle))
	for first < end && C.rsl_engine_event(e.handle, C.uint64_t(first), &read) == C.RSL_OK {
		events = append(events, Event{
			Number:   uint64(read.number),
			Time:     durationOf(read.time_ns),
			IsReload: read.kind == C.RSL_EVENT_RELOAD,
			Version:  uint64(read.version),
			Resource: stringOf(&read.resource[0], read.resource_length),
			Rule:     stringOf(&read.rule[0], read.rule_length),
			From:     states[read.before],
			To:       states[read.after],
		})
		first = uint64(read.number) + 1
	}
	return events
}

// Follow gives each event from now on, within 50 ms, until ctx is done or the engine is closed.
func (e *Engine) Follow(ctx context.Context) iter.Seq[Event] {
	start := uint64(C.rsl_engine_event_count(e.handle))
	return func(yield func(Event) bool) {
		for next := start; ; {
			for _, event := range e.Events(next) {
				if !yield(event) {
					return
				}
				next = event.Number + 1
			}
			if e.sleepReally(ctx, pollEvery) != nil {
				return
			}
		}
	}
}

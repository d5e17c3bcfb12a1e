package resilience

// #include <resilience.h>
import "C"

import "time"

// Options say how to open an engine. The zero value is a private engine with the default sizes.
type Options struct {
	// Shared is the segment to share the engine through: a name, or a path with a slash in it.
	Shared string
	// AttachOnly makes it an error if that segment does not exist yet.
	AttachOnly bool
	// ReadOnly opens an existing segment to read its statistics, rules and events.
	ReadOnly bool
	// Group is the id of a group whose users may share the segment.
	Group *uint32
	// Clock takes the place of real time, for rules, waits, timeouts and pauses.
	Clock *ManualClock
	// Seed fixes hashes and jitter, which makes a test repeatable.
	Seed *uint64
	// LockTimeout is how long opening, loading and making a guard wait for another writer: 5 s.
	LockTimeout time.Duration
	// Capacities bound the engine's tables.
	Capacities Capacities
}

// Capacities are the ceilings of an engine's tables, which take memory only as they fill. Zero asks
// for the default.
type Capacities struct {
	// Resources that have state at one time: 24,576, or twice what the rules name.
	Resources uint32
	// Rules of all sources: 200,000.
	Rules uint32
	// Keys that are in debt or in flight at one time: 1,000,000.
	Keys uint32
	// Permits are the calls in flight: 131,072.
	Permits uint32
	// Processes attached to a shared segment: 4,087.
	Processes uint32
	// Holds are the bulkheads, breakers, throttles and system bounds that one call can pass through: 14.
	Holds uint32
	// Stripes are the rows that a busy resource keeps its statistics in: one for each CPU, up to 64.
	Stripes uint32
}

func (a *arena) options(rules Rules, given *Options) *C.rsl_options {
	options := C.rsl_default_options()
	options.flags = flag[C.uint32_t](given.AttachOnly, C.RSL_OPEN_ATTACH_ONLY) |
		flag[C.uint32_t](given.ReadOnly, C.RSL_OPEN_READ_ONLY)
	options.files, options.file_count = a.texts(rules.files)
	options.source, options.format = a.text(rules.source), a.text(rules.format)
	if rules.isText {
		options.text = a.text(rules.text)
	}
	if given.Shared != "" {
		options.shared = a.text(given.Shared)
	}
	if given.Group != nil {
		options.flags |= C.RSL_OPEN_GROUP
		options.group = C.uint32_t(*given.Group)
	}
	if given.Seed != nil {
		options.flags |= C.RSL_OPEN_SEED
		options.seed = C.uint64_t(*given.Seed)
	}
	if given.Clock != nil {
		options.clock = given.Clock.handle()
	}
	options.lock_timeout_ns = nanoseconds(given.LockTimeout)
	options.resources = C.uint32_t(given.Capacities.Resources)
	options.rules = C.uint32_t(given.Capacities.Rules)
	options.keys = C.uint32_t(given.Capacities.Keys)
	options.permits = C.uint32_t(given.Capacities.Permits)
	options.processes = C.uint32_t(given.Capacities.Processes)
	options.holds = C.uint32_t(given.Capacities.Holds)
	options.stripes = C.uint32_t(given.Capacities.Stripes)
	return &options
}

package resilience

// #include <resilience.h>
import "C"

import (
	"encoding/json"
	"runtime"
	"time"
)

// A State says whether a breaker admits calls. It is empty where there is no breaker.
type State string

// The states of a breaker.
const (
	StateClosed   State = "closed"
	StateHalfOpen State = "half_open"
	StateOpen     State = "open"
)

var states = [...]State{
	C.RSL_STATE_CLOSED: StateClosed, C.RSL_STATE_HALF_OPEN: StateHalfOpen, C.RSL_STATE_OPEN: StateOpen,
}

// Stats are what an engine has seen, over all its processes.
type Stats struct {
	Resources []ResourceStats `json:"resources"`
	Rules     []RuleStats     `json:"rules"`
	// Version is how many times the rules have changed.
	Version     uint64 `json:"version"`
	FailedLoads uint64 `json:"failed_loads"`
	// ResourcesRefused found no room, and ResourcesReclaimed were idle and gave theirs up.
	ResourcesRefused   uint64 `json:"resources_refused"`
	ResourcesReclaimed uint64 `json:"resources_reclaimed"`
	Processes          int    `json:"processes"`
	IsSegmentDeleted   bool   `json:"is_segment_deleted"`
}

// ResourceStats are what one resource has seen since it was added.
type ResourceStats struct {
	Name      string   `json:"name"`
	InFlight  uint64   `json:"in_flight"`
	Admitted  uint64   `json:"admitted"`
	Succeeded uint64   `json:"succeeded"`
	Failed    uint64   `json:"failed"`
	Cancelled uint64   `json:"cancelled"`
	TimedOut  uint64   `json:"timed_out"`
	Refused   uint64   `json:"refused"`
	RefusedBy Refusals `json:"refused_by"`
	// Shadowed calls were admitted, and a shadow rule would have refused them.
	Shadowed uint64 `json:"shadowed"`
	Retries  uint64 `json:"retries"`
	// RetriesDenied are those that the budget did not allow.
	RetriesDenied uint64 `json:"retries_denied"`
	Fallbacks     uint64 `json:"fallbacks"`
	// Recovered calls were ended on behalf of a dead process.
	Recovered  uint64 `json:"recovered"`
	LastSecond Recent `json:"last_second"`
	// AutoMax is the present size of its smallest bulkhead with max = "auto", or zero.
	AutoMax uint64 `json:"auto_max"`

	// Breaker is the most open of its breakers, with any force applied.
	Breaker           State  `json:"breaker"`
	Forced            Force  `json:"forced"`
	BreakerOpened     uint64 `json:"breaker_opened"`
	BreakerHalfOpened uint64 `json:"breaker_half_opened"`
	BreakerClosed     uint64 `json:"breaker_closed"`

	// Response times are zero until a call has ended. Quantiles are within 6.25%.
	TotalTime time.Duration `json:"total_time_ns"`
	Mean      time.Duration `json:"mean_ns"`
	P50       time.Duration `json:"p50_ns"`
	P90       time.Duration `json:"p90_ns"`
	P99       time.Duration `json:"p99_ns"`
}

// Refusals are counts by reason.
type Refusals struct {
	Access   uint64 `json:"access"`
	System   uint64 `json:"system"`
	Breaker  uint64 `json:"breaker"`
	Bulkhead uint64 `json:"bulkhead"`
	Limit    uint64 `json:"limit"`
	Capacity uint64 `json:"capacity"`
	Throttle uint64 `json:"throttle"`
}

// Recent counts the calls of the last whole second. Timeouts count as failed.
type Recent struct {
	Admitted  uint64 `json:"admitted"`
	Refused   uint64 `json:"refused"`
	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
}

// RuleStats are what one rule has seen.
type RuleStats struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`
	Source string `json:"source"`
	// Matched is false until a call matches the rule, which shows a mistyped name.
	Matched        bool   `json:"matched"`
	ShadowRefusals uint64 `json:"shadow_refusals"`
	// CallsWithoutKey skipped it, because they lacked the key or origin that it divides by.
	CallsWithoutKey uint64 `json:"calls_without_key"`
	// HotKeys are the keys that it has refused most, hottest first.
	HotKeys []HotKey `json:"hot_keys"`
	// Cluster is "leased" or "local" for a cluster limit.
	Cluster string `json:"cluster"`
}

// A HotKey is a key, and a lower bound of its refusals.
type HotKey struct {
	Key      string `json:"key"`
	Refusals uint64 `json:"refusals"`
}

// Stats reads what every resource and rule has seen.
func (e *Engine) Stats() (stats Stats, err error) {
	text, err := e.StatsJSON()
	if err == nil {
		err = json.Unmarshal([]byte(text), &stats)
	}
	return stats, err
}

// StatsJSON gives the statistics as `resilience stats` prints them, with each rule's gauge.
func (e *Engine) StatsJSON() (string, error) {
	defer runtime.KeepAlive(e)
	return readString(func(text *C.rsl_string, failure **C.rsl_error) C.rsl_status {
		return C.rsl_engine_stats_json(e.handle, text, failure)
	})
}

// Prometheus gives the statistics in Prometheus's text format. See also [Engine.MetricsHandler].
func (e *Engine) Prometheus() (string, error) {
	defer runtime.KeepAlive(e)
	return readString(func(text *C.rsl_string, failure **C.rsl_error) C.rsl_status {
		return C.rsl_engine_stats_prometheus(e.handle, text, failure)
	})
}

// Stats reads what the resource has seen. It takes no lock and stalls no call.
func (g *Guard) Stats() (ResourceStats, error) {
	read := C.rsl_stats{struct_size: C.sizeof_rsl_stats}
	err := explaining(func(failure **C.rsl_error) C.rsl_status {
		return C.rsl_guard_stats(g.handle, &read, failure)
	})
	if err != nil {
		return ResourceStats{}, err
	}
	by := Refusals{
		Access:   uint64(read.refused_access),
		System:   uint64(read.refused_system),
		Breaker:  uint64(read.refused_breaker),
		Bulkhead: uint64(read.refused_bulkhead),
		Limit:    uint64(read.refused_limit),
		Capacity: uint64(read.refused_capacity),
		Throttle: uint64(read.refused_throttle),
	}
	return ResourceStats{
		Name:          g.resource,
		InFlight:      uint64(read.in_flight),
		Admitted:      uint64(read.admitted),
		Succeeded:     uint64(read.succeeded),
		Failed:        uint64(read.failed),
		Cancelled:     uint64(read.cancelled),
		TimedOut:      uint64(read.timed_out),
		Refused:       by.Access + by.System + by.Breaker + by.Bulkhead + by.Limit + by.Capacity + by.Throttle,
		RefusedBy:     by,
		Shadowed:      uint64(read.shadowed),
		Retries:       uint64(read.retries),
		RetriesDenied: uint64(read.retries_denied),
		Fallbacks:     uint64(read.fallbacks),
		Recovered:     uint64(read.recovered),
		AutoMax:       uint64(read.auto_max),
		LastSecond: Recent{
			Admitted:  uint64(read.recent_admitted),
			Refused:   uint64(read.recent_refused),
			Succeeded: uint64(read.recent_succeeded),
			Failed:    uint64(read.recent_failed),
		},
		Breaker:           states[read.breaker],
		Forced:            forces[read.forced],
		BreakerOpened:     uint64(read.breaker_opened),
		BreakerHalfOpened: uint64(read.breaker_half_opened),
		BreakerClosed:     uint64(read.breaker_closed),
		TotalTime:         durationOf(read.total_time_ns),
		Mean:              durationOf(read.mean_ns),
		P50:               durationOf(read.p50_ns),
		P90:               durationOf(read.p90_ns),
		P99:               durationOf(read.p99_ns),
	}, nil
}

// Quantile gives any quantile, from 0 to 1, of the response times, or zero if no call has ended.
func (g *Guard) Quantile(quantile float64) (time.Duration, error) {
	defer runtime.KeepAlive(g)
	var timeNs C.uint64_t
	err := explaining(func(failure **C.rsl_error) C.rsl_status {
		return C.rsl_guard_quantile(g.handle, C.double(quantile), &timeNs, failure)
	})
	return durationOf(timeNs), err
}

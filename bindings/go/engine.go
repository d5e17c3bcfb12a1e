package resilience

// #include <resilience.h>
import "C"

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"time"
	"weak"
)

// pollEvery is how often a watcher's errors and new events are looked for.
const pollEvery = 50 * time.Millisecond

// An Engine is a set of rules and their state.
type Engine struct {
	// The collector frees it, so it outlives every call, also one that races with Close.
	handle *C.rsl_engine
	clock  *ManualClock
	// guards maps a resource's name to a weak.Pointer[Guard].
	guards sync.Map
	// servers spares a Transport the naming of a URL's server.
	servers cache[serverKey, weak.Pointer[Guard]]

	closeOnce sync.Once
	closed    chan struct{}
}

// Version is the release of the C library in use.
func Version() string { return C.GoString(C.rsl_version()) }

// Open makes an engine, or attaches to a shared one. The options may be nil.
func Open(rules Rules, options *Options) (*Engine, error) {
	if linked := C.rsl_abi_version(); linked != C.RSL_ABI_VERSION {
		return nil, fmt.Errorf("resilience: built for ABI %d, but the library has ABI %d",
			C.RSL_ABI_VERSION, linked)
	}
	if options == nil {
		options = &Options{}
	}
	var memory arena
	defer memory.free()
	var handle *C.rsl_engine
	err := explaining(func(failure **C.rsl_error) C.rsl_status {
		return C.rsl_engine_open(memory.options(rules, options), &handle, failure)
	})
	if err != nil {
		return nil, err
	}
	engine := &Engine{
		handle: handle,
		clock:  options.Clock,
		closed: make(chan struct{}),
	}
	runtime.AddCleanup(engine, func(handle *C.rsl_engine) { C.rsl_engine_free(handle) }, handle)
	return engine, nil
}

// RemoveSegment deletes a shared segment, unless a process is attached to it. Of the options, it
// reads Shared and Group.
func RemoveSegment(options Options) error {
	var memory arena
	defer memory.free()
	return explaining(func(failure **C.rsl_error) C.rsl_status {
		segment := Options{Shared: options.Shared, Group: options.Group}
		return C.rsl_segment_remove(memory.options(Rules{}, &segment), failure)
	})
}

// Close gives up the engine's memory. It is safe while other goroutines make calls: those that are
// waiting, and all that come later, get [ErrClosed]. Work that is running keeps its result.
func (e *Engine) Close() error {
	defer runtime.KeepAlive(e)
	code := C.rsl_engine_close(e.handle)
	e.guards.Clear()
	e.closeOnce.Do(func() { close(e.closed) })
	waiters.wakeAll()
	return errorOf(code)
}

// unlessClosed gives ErrClosed in place of a context's error, so that no fallback follows.
func (e *Engine) unlessClosed(err error) error {
	select {
	case <-e.closed:
		return ErrClosed
	default:
		return err
	}
}

// Load replaces the rules of one source, and keeps the state of each rule that stays. After an
// error nothing has changed.
func (e *Engine) Load(rules Rules) error {
	defer runtime.KeepAlive(e)
	var memory arena
	defer memory.free()
	source, format := memory.text(rules.source), memory.text(rules.format)
	return explaining(func(failure **C.rsl_error) C.rsl_status {
		if rules.isText {
			return C.rsl_engine_load_text(e.handle, source, memory.text(rules.text), format, failure)
		}
		files, count := memory.texts(rules.files)
		return C.rsl_engine_load_files(e.handle, source, files, count, format, failure)
	})
}

// Watch loads one file now, and again after each change until ctx is done or the engine is closed.
// A bad change leaves the rules as they were and goes to report, or to slog if that is nil.
func (e *Engine) Watch(ctx context.Context, file Rules, report func(error)) error {
	if len(file.files) != 1 {
		return &explained{C.RSL_ERROR_INVALID, "Watch needs exactly one file"}
	}
	if report == nil {
		report = func(err error) { slog.Error("resilience: rules not reloaded", "error", err) }
	}
	var memory arena
	defer memory.free()
	var watcher *C.rsl_watcher
	err := explaining(func(failure **C.rsl_error) C.rsl_status {
		return C.rsl_engine_watch(e.handle, memory.text(file.source), memory.text(file.files[0]),
			memory.text(file.format), &watcher, failure)
	})
	if err != nil {
		return err
	}
	poll := func(failure **C.rsl_error) C.rsl_status { return C.rsl_watcher_poll(watcher, failure) }
	go func() {
		defer C.rsl_watcher_free(watcher)
		for e.sleepReally(ctx, pollEvery) == nil {
			if err := explaining(poll); err != nil {
				report(err)
			}
		}
	}()
	return nil
}

// Rules gives the rules in force as TOML: those of one source, or of all if source is empty.
func (e *Engine) Rules(source string) (string, error) {
	defer runtime.KeepAlive(e)
	var memory arena
	defer memory.free()
	return readString(func(toml *C.rsl_string, failure **C.rsl_error) C.rsl_status {
		return C.rsl_engine_rules(e.handle, memory.text(source), toml, failure)
	})
}

// Sources gives the names of the sources that have been loaded.
func (e *Engine) Sources() ([]string, error) {
	defer runtime.KeepAlive(e)
	names, err := readString(func(names *C.rsl_string, failure **C.rsl_error) C.rsl_status {
		return C.rsl_engine_sources(e.handle, names, failure)
	})
	if names == "" {
		return nil, err
	}
	return strings.Split(names, "\x00"), nil
}

// RulesVersion is how many times the rules have changed, in any process.
func (e *Engine) RulesVersion() uint64 {
	defer runtime.KeepAlive(e)
	return uint64(C.rsl_engine_version(e.handle))
}

// Now is the time on the engine's clock, which events are stamped with.
func (e *Engine) Now() time.Duration {
	defer runtime.KeepAlive(e)
	return time.Duration(C.rsl_engine_now_ns(e.handle))
}

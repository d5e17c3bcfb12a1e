package resilience

// #include <resilience.h>
import "C"

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// Rules say where one source's rules come from. The zero value is no rules: opening a shared engine
// with it leaves the engine's rules alone, and loading it clears the source.
type Rules struct {
	files          []string
	text           string
	isText         bool
	source, format string
}

// Files names rule files, which are read as one set when they are opened or loaded.
func Files(paths ...string) Rules { return Rules{files: slices.Clone(paths)} }

// Text gives rules as TOML, Sentinel JSON or Hystrix properties.
func Text(text string) Rules { return Rules{text: text, isText: true} }

// Source names the source that the rules belong to, in place of "default". A load replaces only its
// own source.
func (r Rules) Source(name string) Rules {
	r.source = name
	return r
}

// Format names the rules' format where it cannot be told from them: "toml", "hystrix", "sentinel",
// "flow", "degrade", "system", "authority", "param-flow" or "isolation".
func (r Rules) Format(name string) Rules {
	r.format = name
	return r
}

// A Rule is a rule in code.
type Rule struct {
	// Kind is "limit", "bulkhead", "breaker", "throttle", "timeout", "retry", "access" or "system".
	Kind     string
	Settings Settings
}

// Settings have the keys that a rule has in a file. A value is a string, a number, a bool, a
// time.Duration, a []string, or a map from strings to more of these.
type Settings map[string]any

// Build checks rules that were written in code. Its error is a [RuleError] or an [ErrInvalid].
func Build(rules ...Rule) (Rules, error) {
	var memory arena
	defer memory.free()
	built := make([]C.rsl_rule, len(rules))
	for at, rule := range rules {
		table, err := memory.setting("", rule.Settings, 0)
		if err != nil {
			return Rules{}, &explained{C.RSL_ERROR_INVALID, fmt.Sprintf("rule %d: %v", at+1, err)}
		}
		built[at] = C.rsl_rule{
			kind: memory.text(rule.Kind), settings: table.entries, setting_count: table.count,
		}
	}
	toml, err := readString(func(toml *C.rsl_string, failure **C.rsl_error) C.rsl_status {
		return C.rsl_rules_build(copyOut(&memory, built), C.size_t(len(built)), toml, failure)
	})
	return Text(toml), err
}

// maxDepth stops a map that holds itself. The library has a tighter bound of its own.
const maxDepth = 8

func (a *arena) setting(key string, given any, depth int) (C.rsl_setting, error) {
	setting := C.rsl_setting{key: a.text(key), kind: C.RSL_VALUE_NUMBER}
	if duration, isDuration := given.(time.Duration); isDuration {
		given = fmt.Sprintf("%dns", duration)
	}
	names, isList := given.([]string)
	switch value := reflect.ValueOf(given); {
	case isList:
		setting.kind = C.RSL_VALUE_LIST
		setting.items, setting.count = a.texts(names)
	case value.Kind() == reflect.String:
		setting.kind, setting.text = C.RSL_VALUE_TEXT, a.text(value.String())
	case value.Kind() == reflect.Bool:
		setting.kind, setting.number = C.RSL_VALUE_FLAG, C.double(flag[uint8](value.Bool(), 1))
	case value.CanInt() || value.CanUint() || value.CanFloat():
		setting.number = C.double(value.Convert(reflect.TypeFor[float64]()).Float())
	case depth > maxDepth:
		return setting, fmt.Errorf("%q is nested too deeply", key)
	case value.Kind() == reflect.Map && value.Type().Key().Kind() == reflect.String:
		table := Settings{}
		for name, entry := range value.Seq2() {
			table[name.String()] = entry.Interface()
		}
		var entries []C.rsl_setting
		for _, name := range slices.Sorted(maps.Keys(table)) {
			entry, err := a.setting(name, table[name], depth+1)
			if err != nil {
				return setting, err
			}
			entries = append(entries, entry)
		}
		setting.kind = C.RSL_VALUE_TABLE
		setting.entries, setting.count = copyOut(a, entries), C.size_t(len(entries))
	default:
		return setting, fmt.Errorf("%q cannot be a %T", key, given)
	}
	return setting, nil
}

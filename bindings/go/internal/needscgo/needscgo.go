//go:build !cgo

// Package needscgo fails to compile, with an error that says why. The build then stops before the
// package that imports it, whose errors would only list the names that cgo's files define.
package needscgo

const _ int = "libresilience needs cgo: set CGO_ENABLED=1, and CC to a C compiler for the target"

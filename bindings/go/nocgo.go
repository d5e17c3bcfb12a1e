//go:build !cgo

package resilience

import _ "libresilience.invalid/resilience/internal/needscgo"

package resilience

// In the self-contained module, this file is replaced by one that names the archive beside it.

// #cgo pkg-config: resilience
import "C"

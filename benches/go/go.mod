module libresilience.invalid/benches

go 1.26.0

// The self-contained module, which `make test-packages-go` builds: it is what most users link.
replace libresilience.invalid/resilience => ../../target/packages/test/resilience-go

require (
	github.com/failsafe-go/failsafe-go v0.9.8
	github.com/sethvargo/go-limiter v1.2.0
	github.com/sony/gobreaker/v2 v2.4.0
	golang.org/x/time v0.16.0
	libresilience.invalid/resilience v0.0.0-00010101000000-000000000000
)

require (
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/influxdata/tdigest v0.0.1 // indirect
)

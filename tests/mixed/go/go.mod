module libresilience.invalid/mixed

go 1.24

require libresilience.invalid/resilience v0.0.0

replace libresilience.invalid/resilience => ../../../bindings/go

module libresilience.invalid/resilience

go 1.24

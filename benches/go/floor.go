package main

// #include <stdint.h>
// uint64_t rsl_now_ns(void);
import "C"

// crossAndReadClock is the least that a decision can cost: a call into C that reads the clock.
func crossAndReadClock(int) bool { return C.rsl_now_ns() != 0 }

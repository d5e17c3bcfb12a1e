package main

// #include <stdint.h>
// uint64_t rsl_now_ns(void);
import "C"

// oneCrossing is the least that a decision can cost: a call into C that reads the clock.
func oneCrossing(int) bool { return C.rsl_now_ns() != 0 }

// twoCrossings is the same for a call that has a start and an end.
func twoCrossings(number int) bool { return oneCrossing(number) && oneCrossing(number) }

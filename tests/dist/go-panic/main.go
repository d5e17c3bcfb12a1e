// Makes the library panic, by having a call into the C library fail that Rust takes to be
// infallible, and goes on to use the library.
package main

/*
#cgo LDFLAGS: -Wl,--wrap=clock_gettime
#include <errno.h>
#include <time.h>

int is_clock_broken;

// Weak, because cgo also links this file without the library.
__attribute__((weak)) int __real_clock_gettime(clockid_t, struct timespec *);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    if (!is_clock_broken) return __real_clock_gettime(clock, time);
    errno = EINVAL;
    return -1;
}
*/
import "C"

import (
	"fmt"

	"libresilience.invalid/resilience"
)

func main() {
	for _, isBroken := range []C.int{1, 0} {
		C.is_clock_broken = isBroken
		_, err := resilience.Open(resilience.Text("[]"), &resilience.Options{Shared: "./segment"})
		fmt.Println(err)
	}
}

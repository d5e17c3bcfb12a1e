package resilience

// #include <stdlib.h>
// #include <resilience.h>
import "C"

import (
	"math"
	"time"
	"unsafe"
)

// Forever stands for a time with no bound.
const Forever time.Duration = math.MaxInt64

func nanoseconds(duration time.Duration) C.uint64_t {
	if duration == Forever {
		return C.RSL_NEVER
	}
	return C.uint64_t(max(duration, 0))
}

// durationOf gives zero where the library has no time to give.
func durationOf(ns C.uint64_t) time.Duration {
	if ns == C.RSL_NEVER {
		return 0
	}
	return time.Duration(min(ns, math.MaxInt64))
}

func flag[T ~uint8 | ~int32 | ~uint32](isSet bool, bits T) T {
	if isSet {
		return bits
	}
	return 0
}

func stringOf[Length C.size_t | C.uint32_t](data *C.char, length Length) string {
	return string(unsafe.Slice((*byte)(unsafe.Pointer(data)), length))
}

// readString runs a function that writes a string.
func readString(write func(*C.rsl_string, **C.rsl_error) C.rsl_status) (string, error) {
	var text C.rsl_string
	defer C.rsl_string_free(&text)
	err := explaining(func(failure **C.rsl_error) C.rsl_status { return write(&text, failure) })
	return stringOf(text.data, text.length), err
}

// An arena holds C's copies of the arguments of one function off the call path.
type arena []unsafe.Pointer

func (a *arena) free() {
	for _, block := range *a {
		C.free(block)
	}
}

// copyOut copies items that hold no Go pointer. It never gives NULL.
func copyOut[T any](a *arena, items []T) *T {
	var item T
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(items))),
		len(items)*int(unsafe.Sizeof(item)))
	block := C.CBytes(bytes)
	*a = append(*a, block)
	return (*T)(block)
}

func (a *arena) text(text string) C.rsl_text {
	data := copyOut(a, []byte(text))
	return C.rsl_text{data: (*C.char)(unsafe.Pointer(data)), length: C.size_t(len(text))}
}

func (a *arena) texts(texts []string) (*C.rsl_text, C.size_t) {
	items := make([]C.rsl_text, len(texts))
	for at, text := range texts {
		items[at] = a.text(text)
	}
	return copyOut(a, items), C.size_t(len(items))
}

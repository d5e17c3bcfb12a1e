// GCC calls these two to set up a struct, even with no C library.
#include <stddef.h>

void *memset(void *target, int value, size_t length) {
    for (volatile char *byte = target; length--;) *byte++ = (char)value;
    return target;
}

void *memcpy(void *target, const void *source, size_t length) {
    const char *from = source;
    for (volatile char *byte = target; length--;) *byte++ = *from++;
    return target;
}

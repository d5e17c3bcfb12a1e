// Lets the unwinder in the static library for musl catch a panic in a program that musl-gcc linked.
//
// It looks for frames in a table that linkers write if given --eh-frame-hdr. musl-gcc does not
// pass that option, and a Go package may not, so a panic would abort the process.
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

// `localize` makes this an empty `.eh_frame` section ahead of the library's own. gold and lld reorder
// the records of one that is not empty, but they and GNU ld leave this before them all.
static const uint32_t records[0] __attribute__((used, section(".before_eh_frame")));

const void *_Unwind_Find_FDE(const void *address, void *bases);
void __register_frame(const void *record);
int __real__Unwind_RaiseException(void *exception);

static void register_frames(void) {
    void *bases[3];
    if (_Unwind_Find_FDE((const char *)register_frames + 1, bases)) return;
    // The compiler must not reason from the array's size.
    const uint32_t *volatile first = records;
    // A record has its length in bytes, and then zero if it only holds what others have in common.
    for (const uint32_t *record = first; record[0]; record += 1 + record[0] / sizeof *record) {
        if (record[1]) __register_frame(record);
    }
}

int __wrap__Unwind_RaiseException(void *exception) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_frames);
    return __real__Unwind_RaiseException(exception);
}

// What the C and C++ tests share.
#ifndef CHECK_H
#define CHECK_H

#include <resilience.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
// It needs windows.h first.
#include <tlhelp32.h>
#undef TEXT
#endif

#define MS UINT64_C(1000000)
#define SECOND (1000 * MS)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define EQUAL(actual, expected) \
    check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, RSL_OK)
#define CONTAINS(text, part) check_contains(text, part, __FILE__, __LINE__)

// Runs one test under a time limit, and names it if that or an abort ends the program.
#define RUN(...) (begin_test("aborted in " #__VA_ARGS__ "\n"), __VA_ARGS__)

static const char *volatile running_test;

static inline void name_running_test(int number) {
    _Exit(write(2, running_test, (unsigned)strlen(running_test)) < 0 ? 1 : 128 + number);
}

static inline void begin_test(const char *name) {
    running_test = name;
    signal(SIGABRT, name_running_test);
#ifndef _WIN32
    signal(SIGALRM, name_running_test);
    alarm(300);
#endif
}

static inline void check_equal(long long actual, long long expected, const char *code,
                               const char *file, int line) {
    if (actual == expected) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, code, actual, expected);
    _Exit(1);
}

#ifdef _WIN32
static inline long count_threads(void) {
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    THREADENTRY32 thread = {.dwSize = sizeof thread};
    long count = 0;
    for (BOOL found = Thread32First(snapshot, &thread); found; found = Thread32Next(snapshot, &thread))
        count += thread.th32OwnerProcessID == GetCurrentProcessId();
    CHECK(CloseHandle(snapshot) && count > 0);
    return count;
}
#else
// An emulator's own threads count too.
static inline long count_threads(void) {
    struct stat tasks;
    CHECK(!stat("/proc/self/task", &tasks));
    return (long)tasks.st_nlink - 2;
}
#endif

// The thread that serves a queue ends by itself, soon after the last waiter.
static inline void await_threads(long count) {
    for (int tries = 0; count_threads() > count; tries++) {
        CHECK(tries < 6000);
        usleep(10000);
    }
}

static inline void check_contains(const char *text, const char *part, const char *file, int line) {
    if (strstr(text, part)) return;
    fprintf(stderr, "%s:%d: no \"%s\" in: %s\n", file, line, part, text);
    _Exit(1);
}

// An engine on a manual clock, and its guard of the resource "r".
typedef struct {
    rsl_clock *clock;
    rsl_engine *engine;
    rsl_guard *guard;
} fixture;

static inline fixture open_with(rsl_options options, const char *rules) {
    fixture f = {rsl_clock_new(), NULL, NULL};
    options.text = rsl_str(rules);
    options.clock = f.clock;
    rsl_error *error;
    if (rsl_engine_open(&options, &f.engine, &error)) fprintf(stderr, "%s\n", error->message.data);
    OK(rsl_engine_guard(f.engine, rsl_str("r"), &f.guard, NULL));
    return f;
}

static inline fixture open_rules(const char *rules) {
    return open_with(rsl_default_options(), rules);
}

static inline rsl_status load(fixture f, const char *rules) {
    return rsl_engine_load_text(f.engine, rsl_str(NULL), rsl_str(rules), rsl_str(NULL), NULL);
}

// A permit for a default call that must be admitted.
static inline rsl_permit admit(fixture f) {
    rsl_verdict verdict;
    OK(rsl_guard_enter(f.guard, NULL, &verdict));
    return verdict.permit;
}

static inline rsl_stats stats_of(fixture f) {
    rsl_stats stats = RSL_ZERO;
    stats.struct_size = sizeof stats;
    OK(rsl_guard_stats(f.guard, &stats, NULL));
    return stats;
}

static inline void finish(fixture f) {
    rsl_clock_free(f.clock);
    rsl_engine_free(f.engine);
    rsl_guard_free(f.guard);
}

#endif

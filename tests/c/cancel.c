// No function is a cancellation point. Each test runs on a thread whose cancellation is pending, and
// calls nothing but the library and functions that cannot act on it.
#include <pthread.h>
#include <sys/wait.h>

#include "check.h"

static char segment[64], rule_file[64];

static const char RULES[] = "[[bulkhead]]\nresource='r'\nmax=1\nmax_wait='60s'\n"
                            "[[limit]]\nresource='r'\nrate='1000000/s'\nper='key'\n"
                            "[system]\nmax_load=100000.0\nmax_cpu=1.0";

static fixture open_shared(rsl_clock *clock) {
    const rsl_text file = rsl_str(rule_file);
    rsl_options options = rsl_default_options();
    options.files = &file, options.file_count = 1;
    options.shared = rsl_str(segment), options.clock = clock;
    fixture f = {clock, NULL, NULL};
    OK(rsl_engine_open(&options, &f.engine, NULL));
    OK(rsl_engine_guard(f.engine, rsl_str("r"), &f.guard, NULL));
    return f;
}

static void remove_segment(void) {
    rsl_options options = rsl_default_options();
    options.shared = rsl_str(segment);
    OK(rsl_segment_remove(&options, NULL));
}

// The first reading measures the cycle counter, which sleeps.
static void reading_the_clock(void) { CHECK(rsl_now_ns() > 0); }

static void opening_sleeping_watching_and_closing(void) {
    const fixture f = open_shared(NULL);
    OK(rsl_engine_sleep(f.engine, MS));
    rsl_watcher *watcher;
    OK(rsl_engine_watch(f.engine, rsl_str(NULL), rsl_str(rule_file), rsl_str(NULL), &watcher, NULL));
    rsl_watcher_free(watcher);
    OK(load(f, RULES));
    EQUAL(stats_of(f).admitted, 0);
    OK(rsl_engine_close(f.engine));
    finish(f);
    remove_segment();
}

// Such calls read /proc, grow the table of keys, and warn of a missing key and a deleted segment.
static void calls_that_use_files(void) {
    const fixture f = open_shared(rsl_clock_new());
    CHECK(!unlink(segment));
    for (int number = 0; number < 3000; number++) {
        const rsl_key key = rsl_integer_key(number);
        rsl_call call = rsl_default_call();
        call.keys = &key, call.key_count = number % 2 == 0, call.inbound = 1;
        CHECK(rsl_guard_allow(f.guard, &call, NULL) >= 0);
        OK(rsl_clock_advance(f.clock, 10 * MS));
    }
    finish(f);
}

static void waiting_for_a_seat(void) {
    const fixture f = open_shared(NULL);
    const rsl_permit held = admit(f);
    rsl_verdict verdict;
    EQUAL(rsl_guard_enter_waiting(f.guard, NULL, 5 * MS, &verdict), RSL_REFUSED_BULKHEAD);
    rsl_notifier *notifier;
    OK(rsl_notifier_new(&notifier));
    const int64_t waiter = rsl_guard_join_queue(f.guard, NULL, RSL_NEVER, notifier);
    OK(rsl_guard_exit(f.guard, held, RSL_SUCCESS, NULL));
    EQUAL(rsl_notifier_take(notifier, 60 * SECOND), waiter);
    // The waiter is then the last to hold the notifier, and closes its descriptors.
    rsl_notifier_free(notifier);
    OK(rsl_guard_leave_queue(f.guard, waiter));
    OK(rsl_engine_close(f.engine));
    finish(f);
    remove_segment();
}

// A child inherits the pending cancellation, and its first call opens the segment's file again.
static void a_forked_childs_first_call(void) {
    const fixture f = open_shared(NULL);
    const pid_t child = fork();
    if (!child) {
        const rsl_status status = rsl_guard_allow(f.guard, NULL, NULL);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        execlp(status == RSL_OK ? "true" : "false", "child", (char *)NULL);
        _Exit(1);
    }
    int status;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    EQUAL(waitpid(child, &status, 0), child);
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    EQUAL(status, 0);
    finish(f);
    remove_segment();
}

static void (*test)(void);
static int has_finished;

static void *run_cancelled(void *unused) {
    CHECK(!pthread_cancel(pthread_self()));
    test();
    has_finished = 1;
    pthread_testcancel();
    return unused;
}

static void cancelled(void (*body)(void)) {
    test = body, has_finished = 0;
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, run_cancelled, NULL) && !pthread_join(thread, &result));
    CHECK(has_finished && result == PTHREAD_CANCELED);
}

int main(void) {
    const long threads = count_threads();
    snprintf(segment, sizeof segment, "/tmp/resilience-cancel-%d", getpid());
    snprintf(rule_file, sizeof rule_file, "/tmp/resilience-cancel-%d.toml", getpid());
    FILE *file = fopen(rule_file, "w");
    CHECK(file && fputs(RULES, file) >= 0 && !fclose(file));
    RUN(cancelled(reading_the_clock));
    RUN(cancelled(opening_sleeping_watching_and_closing));
    RUN(cancelled(calls_that_use_files));
    RUN(cancelled(a_forked_childs_first_call));
    RUN(cancelled(waiting_for_a_seat));
    await_threads(threads);
    CHECK(!unlink(rule_file));
}

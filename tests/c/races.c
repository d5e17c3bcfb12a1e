// Threads that race: to be admitted, to end one permit, and against closing.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "check.h"

enum { THREADS = 64, BUSY_THREADS = 4, ROUNDS = 5 };

static pthread_barrier_t start;
static atomic_int passed;
static fixture f;
static rsl_bulkhead bulkhead;
static rsl_bucket bucket;
static rsl_breaker breaker;
static rsl_permit permit;

static rsl_status take_token(void) { return rsl_bucket_take(&bucket, 0, 1, NULL); }
static rsl_status take_seat(void) { return rsl_bulkhead_enter(&bulkhead, &(rsl_token){{0}}); }
static rsl_status probe(void) { return rsl_breaker_enter(&breaker, 9 * SECOND, &(rsl_token){{0}}, NULL); }
static rsl_status enter(void) { return rsl_guard_enter(f.guard, NULL, &(rsl_verdict){0}); }
static rsl_status end(void) { return rsl_guard_exit(f.guard, permit, RSL_SUCCESS, NULL); }

static rsl_status (*racing)(void);

static void *try_once(void *unused) {
    pthread_barrier_wait(&start);
    passed += racing() == RSL_OK;
    return unused;
}

// How many of the threads pass when each tries once.
static int race(rsl_status (*try)(void)) {
    pthread_t threads[THREADS];
    pthread_attr_t small;
    CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 256 << 10));
    racing = try;
    passed = 0;
    pthread_barrier_init(&start, NULL, THREADS);
    for (int at = 0; at < THREADS; at++) OK(pthread_create(&threads[at], &small, try_once, NULL));
    for (int at = 0; at < THREADS; at++) OK(pthread_join(threads[at], NULL));
    pthread_barrier_destroy(&start);
    return passed;
}

static void primitives_admit_exactly_their_share(void) {
    OK(rsl_bulkhead_init(&bulkhead, 4, NULL));
    EQUAL(race(take_seat), 4);
    rsl_limit_config limit = {sizeof limit, .count = 1, .period_ns = SECOND, .burst = 10};
    OK(rsl_bucket_init(&bucket, &limit, NULL));
    EQUAL(race(take_token), 10);
    limit.burst = 1;
    limit.max_wait_ns = SECOND;
    OK(rsl_bucket_init(&bucket, &limit, NULL));
    EQUAL(race(take_token), 1);

    rsl_breaker_config config = {sizeof config, RSL_TRIP_ERROR_COUNT, .threshold = 1, .probes = 2};
    rsl_token token;
    OK(rsl_breaker_init(&breaker, &config, NULL));
    OK(rsl_breaker_enter(&breaker, 0, &token, NULL));
    OK(rsl_breaker_exit(&breaker, &token, RSL_FAILURE, 0));
    EQUAL(race(probe), 2);
}

static void guards_admit_exactly_their_share(void) {
    const struct { const char *rules; int passes; } cases[] = {
        {"[[bulkhead]]\nresource='r'\nmax=4", 4},
        {"[[limit]]\nresource='r'\nrate='1/s'\nburst=10", 10},
        {"[[limit]]\nresource='r'\nrate='1/s'\nmax_wait='1ms'", 1},
        {"[[breaker]]\nresource='r'\nerror_count=1\nprobes=2", 2},
    };
    for (size_t at = 0; at < COUNT(cases); at++) {
        f = open_rules(cases[at].rules);
        OK(rsl_guard_exit(f.guard, admit(f), RSL_FAILURE, NULL));
        OK(rsl_clock_set(f.clock, 60 * SECOND));
        EQUAL(race(enter), cases[at].passes);
        finish(f);
    }
}

static void one_thread_ends_a_permit(void) {
    f = open_rules("[]");
    permit = admit(f);
    EQUAL(race(end), 1);
    finish(f);
}

static void *call_until_closed(void *unused) {
    for (int64_t key = 0;; key++) {
        rsl_quick answer = rsl_guard_enter_integer_quick(f.guard, key % 100);
        if (answer >= 0 && !(answer & RSL_QUICK_REFUSED)) {
            answer = rsl_guard_succeed_quick(f.guard, (int32_t)(answer & RSL_QUICK_PERMIT));
            passed++;
        }
        if (answer < 0) {
            EQUAL(answer, RSL_ERROR_CLOSED);
            return unused;
        }
    }
}

static void closing_under_load_gives_only_the_closed_error(void) {
    pthread_t threads[BUSY_THREADS];
    f = open_rules("[[bulkhead]]\nresource='r'\nmax=2\nper='key'\n"
                   "[[breaker]]\nresource='r'\nerror_ratio=0.5");
    passed = 0;
    for (int at = 0; at < BUSY_THREADS; at++) OK(pthread_create(&threads[at], NULL, call_until_closed, NULL));
    while (passed < 1000) sched_yield();
    OK(rsl_engine_close(f.engine));
    for (int at = 0; at < BUSY_THREADS; at++) OK(pthread_join(threads[at], NULL));
    finish(f);
}

int main(void) {
    RUN(primitives_admit_exactly_their_share());
    RUN(guards_admit_exactly_their_share());
    RUN(one_thread_ends_a_permit());
    for (int round = 0; round < ROUNDS; round++) RUN(closing_under_load_gives_only_the_closed_error());
}

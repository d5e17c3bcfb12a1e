// A timer interrupt and the main loop share limiters and bulkheads, alone and in an engine. The
// timer's period keeps changing, so that it lands all over the main loop's calls.
#include "check.h"

#ifdef UNGUARDED
// The control: with these in place of the board's critical section, the test must fail.
uint32_t __wrap_rsl_critical_enter(void) { return 0; }
void __wrap_rsl_critical_exit(uint32_t saved) { (void)saved; }
#endif

enum { TOKENS = 4000, SEATS = 2, ROUNDS = 2000 };
enum { BUCKET, WINDOW, BULKHEAD, RESOURCES };

static const rsl_fixed_rule rules[] = {
    {RSL_ON(BUCKET), RSL_FIXED_BUCKET, LIMIT(.count = 3, .period_ns = SECOND, .burst = TOKENS)},
    {RSL_ON(WINDOW), RSL_FIXED_WINDOW, LIMIT(.count = TOKENS, .period_ns = SECOND)},
    {RSL_ON(BULKHEAD), RSL_FIXED_BULKHEAD, .max = SEATS},
};
static uint64_t memory[RSL_FIXED_WORDS(RESOURCES, SEATS + 2, 1, 0) + RSL_BUCKET_WORDS +
                       RSL_WINDOW_WORDS + RSL_BULKHEAD_WORDS];
static const rsl_fixed_config config =
    CONFIG(rules, memory, .resources = RESOURCES, .permits = SEATS + 2);

static rsl_fixed engine;
static rsl_bucket bucket;
static rsl_window window;
static rsl_bulkhead bulkhead;

// The timer is stopped while its work runs, so that the main loop always gets a turn.
static void (*volatile interrupt_work)(void);

static void on_timer(void) {
    static uint32_t random = 1;
    board_stop_timer();
    if (!interrupt_work) return;
    interrupt_work();
    random = random * 1664525 + 1013904223;
    board_start_timer(200 + (random >> 21), on_timer);
}

static void start_interrupts(void (*work)(void)) {
    interrupt_work = work;
    board_start_timer(200, on_timer);
}

static void stop_interrupts(void) {
    interrupt_work = NULL;
    board_stop_timer();
}

static int is_admitted(rsl_status status, rsl_status refusal) {
    CHECK(status == RSL_OK || status == refusal);
    return status == RSL_OK;
}

static rsl_status allow(uint32_t resource) {
    rsl_verdict verdict;
    rsl_status status = rsl_fixed_enter(&engine, resource, 0, NULL, &verdict);
    return status ? status : rsl_fixed_exit(&engine, verdict.permit, 0, RSL_SUCCESS, NULL);
}

static rsl_status take_bucket(void) { return rsl_bucket_take(&bucket, 0, 1, NULL); }
static rsl_status take_window(void) { return rsl_window_take(&window, 0, 1, NULL); }
static rsl_status take_engines_bucket(void) { return allow(BUCKET); }
static rsl_status take_engines_window(void) { return allow(WINDOW); }

static rsl_status (*take)(void);
static volatile int taken_by_interrupt;

static void take_in_interrupt(void) {
    taken_by_interrupt += is_admitted(take(), RSL_REFUSED_LIMIT);
}

static void share_limiter(rsl_status (*limiter)(void)) {
    int taken = 0;
    take = limiter;
    taken_by_interrupt = 0;
    start_interrupts(take_in_interrupt);
    while (is_admitted(take(), RSL_REFUSED_LIMIT)) taken++;
    stop_interrupts();
    CHECK(taken + taken_by_interrupt == TOKENS);
    CHECK(taken >= 100 && taken_by_interrupt >= 100);
}

typedef struct {
    volatile int is_held;
    rsl_token token;
    rsl_verdict verdict;
    int admissions, refusals;
} seat;

// The interrupt's seat, and as many again for the main loop as the bulkhead has.
static seat seats[1 + SEATS];
static int uses_engine;

static void sit(seat *own) {
    rsl_status status = uses_engine ? rsl_fixed_enter(&engine, BULKHEAD, 0, NULL, &own->verdict)
                                    : rsl_bulkhead_enter(&bulkhead, &own->token);
    own->is_held = is_admitted(status, RSL_REFUSED_BULKHEAD);
    (*(own->is_held ? &own->admissions : &own->refusals))++;
    // The interrupt's seat is read last, since only it can change meanwhile.
    int held = 0;
    for (int at = SEATS; at >= 0; at--) held += seats[at].is_held;
    CHECK(held <= SEATS);
}

static void leave(seat *own) {
    if (!own->is_held) return;
    own->is_held = 0;
    OK(uses_engine ? rsl_fixed_exit(&engine, own->verdict.permit, 0, RSL_SUCCESS, NULL)
                   : rsl_bulkhead_exit(&bulkhead, &own->token));
}

static void sit_or_leave(void) { (seats[0].is_held ? leave : sit)(&seats[0]); }

static void share_bulkhead(int of_engine) {
    uses_engine = of_engine;
    for (int at = 0; at <= SEATS; at++) seats[at].admissions = seats[at].refusals = 0;
    start_interrupts(sit_or_leave);
    for (int round = 0; round < ROUNDS; round++) {
        for (int at = 1; at <= SEATS; at++) sit(&seats[at]);
        for (int at = 1; at <= SEATS; at++) leave(&seats[at]);
    }
    stop_interrupts();
    leave(&seats[0]);
    CHECK(seats[0].admissions >= 50 && seats[0].refusals >= 50);
    CHECK(seats[SEATS].admissions >= 50 && seats[SEATS].refusals >= 50);
    // No seat was lost, and none was made.
    for (int at = 0; at <= SEATS; at++) {
        sit(&seats[at]);
        CHECK(seats[at].is_held == (at < SEATS));
    }
    for (int at = 0; at <= SEATS; at++) leave(&seats[at]);
}

int main(void) {
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(rsl_bucket_init(&bucket, rules[BUCKET].limit, NULL));
    OK(rsl_window_init(&window, rules[WINDOW].limit, NULL));
    OK(rsl_bulkhead_init(&bulkhead, SEATS, NULL));
    share_limiter(take_bucket);
    share_limiter(take_window);
    share_limiter(take_engines_bucket);
    share_limiter(take_engines_window);
    share_bulkhead(0);
    share_bulkhead(1);
    return 0;
}

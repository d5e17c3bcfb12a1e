// Prints the instructions and the bytes of stack that calls take. QEMU's `-icount` gives every
// instruction the same time, so the timer counts them.
#include "check.h"

enum { CALLS = 100, PAINT = 0x5a5a5a5a, KNOWN_INSTRUCTIONS = 500 };

// Its interval is no whole number of nanoseconds, which is a bucket's slower case.
static const rsl_fixed_rule rules[] = {
    {RSL_ON(0), RSL_FIXED_BUCKET, LIMIT(.count = 7, .period_ns = 60 * SECOND, .burst = CALLS)},
    {RSL_ON(0), RSL_FIXED_BREAKER, BREAKER(.trip = RSL_TRIP_ERROR_RATIO, .threshold = 500000000)},
    {RSL_ON(0), RSL_FIXED_BULKHEAD, .max = 1},
};
static uint64_t memory[RSL_FIXED_WORDS(1, 1, 2, 0) + RSL_BUCKET_WORDS + RSL_BREAKER_WORDS +
                       RSL_BULKHEAD_WORDS];
static const rsl_fixed_config config = CONFIG(rules, memory, .resources = 1, .permits = 1);

static rsl_fixed engine;
static rsl_small_bucket bucket;
static rsl_small_breaker breaker;
static rsl_tick_clock clock;
static rsl_verdict verdict;
static rsl_token token;
static uint64_t now_ns = 1000 * SECOND, read_ns;

static void nothing(void) {}
static void known(void) { __asm__ volatile(".rept %c0; nop; .endr" : : "i"(KNOWN_INSTRUCTIONS)); }
static void read_clock(void) { OK(rsl_tick_clock_read(&clock, 123456789, &read_ns)); }
static void take(void) { OK(rsl_small_bucket_take(&bucket, now_ns, 1, NULL)); }
static void start_engine(void) { OK(rsl_fixed_init(&engine, &config, NULL)); }

static void pass_breaker(void) {
    OK(rsl_small_breaker_enter(&breaker, now_ns, &token, NULL));
    OK(rsl_small_breaker_exit(&breaker, &token, RSL_SUCCESS, now_ns));
}

static void pass_engine(void) {
    OK(rsl_fixed_enter(&engine, 0, now_ns, NULL, &verdict));
    OK(rsl_fixed_exit(&engine, verdict.permit, now_ns, RSL_SUCCESS, NULL));
}

static void be_refused(void) {
    CHECK(rsl_fixed_enter(&engine, 0, now_ns, NULL, &verdict) == RSL_REFUSED_LIMIT);
}

extern uint32_t bss_end[];
static uint32_t stack_bytes;

__attribute__((noipa)) static uint32_t cycles_of(void (*call)(void)) {
    uint32_t *top, cycles = 0;
    volatile uint32_t *word;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (word = bss_end; word < top; word++) *word = PAINT;
    for (int round = 0; round < CALLS; round++, now_ns += MS) {
        uint32_t before = TIMER->current;
        call();
        cycles += (before - TIMER->current) & 0xffffff;
    }
    for (word = bss_end; word < top && *word == PAINT;) word++;
    stack_bytes = (uint32_t)(top - word) * sizeof *word;
    return cycles;
}

static void measure(const char *name, void (*call)(void)) {
    uint32_t idle = cycles_of(nothing), unit = cycles_of(known) - idle;
    uint64_t cycles = cycles_of(call) - idle;
    board_print(name);
    board_print(" ");
    board_print_number((uint32_t)((cycles * KNOWN_INSTRUCTIONS + unit / 2) / unit));
    board_print(" ");
    board_print_number(stack_bytes);
    board_print("\n");
}

int main(void) {
    board_start_timer(1 << 24, NULL);
    OK(rsl_tick_clock_init(&clock, 32768, 123456789, NULL));
    OK(rsl_small_bucket_init(&bucket, 7, 60 * SECOND, CALLS));
    OK(rsl_small_breaker_init(&breaker, 5, SECOND));
    measure("clock", read_clock);
    measure("bucket", take);
    measure("breaker", pass_breaker);
    measure("start", start_engine);
    measure("admitted", pass_engine);
    measure("refused", be_refused);
    return 0;
}

// A sensor that paces its uplink, and backs off behind a breaker while its modem is down.
#include <resilience.h>

#include "board.h"

#define MS UINT64_C(1000000)
#define TICKS_PER_SECOND 100

enum { UPLINK, RESOURCES };
enum { PERMITS = 1, HOLDS = 1 };

static const rsl_limit_config pace = {
    sizeof pace, .count = 2, .period_ns = 1000 * MS, .burst = 1, .max_wait_ns = 1000 * MS};
static const rsl_breaker_config breaker = {
    sizeof breaker, RSL_TRIP_CONSECUTIVE_ERRORS, .threshold = 2, .open_for_ns = 3000 * MS};
static const rsl_fixed_rule rules[] = {
    {RSL_ON(UPLINK), RSL_FIXED_BUCKET, .limit = &pace},
    {RSL_ON(UPLINK), RSL_FIXED_BREAKER, .breaker = &breaker},
};

static uint64_t
    memory[RSL_FIXED_WORDS(RESOURCES, PERMITS, HOLDS, 0) + RSL_BUCKET_WORDS + RSL_BREAKER_WORDS];
static const rsl_fixed_config config = {
    sizeof config,
    .resources = RESOURCES,
    .permits = PERMITS,
    .rules = rules,
    .rule_count = sizeof rules / sizeof *rules,
    .memory = memory,
    .memory_words = sizeof memory / sizeof *memory,
};
static rsl_fixed engine;

// The tick wraps two seconds into the run, as it would after 497 days.
#define FIRST_TICK (UINT32_MAX - 2 * TICKS_PER_SECOND)
static volatile uint32_t tick = FIRST_TICK;
static rsl_tick_clock clock;

static void on_tick(void) { tick++; }

static uint64_t now_ns(void) {
    uint64_t now = 0;
    rsl_tick_clock_read(&clock, tick, &now);
    return now;
}

static void sleep_ns(uint64_t length_ns) {
    uint64_t end_ns = now_ns() + length_ns;
    while (now_ns() < end_ns) __asm__ volatile("wfi");
}

static uint32_t uptime_ms(void) { return (tick - FIRST_TICK) * (1000 / TICKS_PER_SECOND); }

static void report(const char *event) {
    board_print_number(uptime_ms());
    board_print(" ms: ");
    board_print(event);
}

// Stands in for a modem that is down from 1 s to 6 s.
static int modem_send(void) { return uptime_ms() < 1000 || uptime_ms() >= 6000; }

int main(void) {
    if (rsl_tick_clock_init(&clock, TICKS_PER_SECOND, tick, NULL)) return 1;
    if (rsl_fixed_init(&engine, &config, NULL)) return 1;
    board_start_timer(BOARD_HZ / TICKS_PER_SECOND, on_tick);

    for (int unsent = 5; unsent > 0;) {
        rsl_verdict verdict;
        rsl_status status = rsl_fixed_enter(&engine, UPLINK, now_ns(), NULL, &verdict);
        if (status < 0) return 1;
        if (status > 0) {
            report("backing off\n");
            // A full bulkhead, or a breaker that is forced open, cannot say when to try again.
            sleep_ns(verdict.retry_after_ns == RSL_NEVER ? 1000 * MS : verdict.retry_after_ns);
            continue;
        }
        sleep_ns(verdict.wait_ns);
        int is_sent = modem_send();
        rsl_outcome outcome = is_sent ? RSL_SUCCESS : RSL_FAILURE;
        rsl_fixed_exit(&engine, verdict.permit, now_ns(), outcome, NULL);
        report(is_sent ? "sent\n" : "failed\n");
        unsent -= is_sent;
    }
    return 0;
}

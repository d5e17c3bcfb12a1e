// Structs that are shorter than the library's. Each ends where readable memory does.
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

// The first `bytes` of a struct, just ahead of a page that may not be touched. Where alignment
// leaves a gap, it holds bytes that no default has.
static void *cut(const void *whole, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    OK(mprotect(pages + page, page, PROT_NONE));
    memset(pages, 0xff, page);
    char *start = pages + page - (bytes + 7) / 8 * 8;
    uint32_t struct_size = (uint32_t)bytes;
    memcpy(start, whole, bytes);
    memcpy(start, &struct_size, sizeof struct_size);
    return start;
}

#define BEFORE(type, whole, field) ((type *)cut(&(whole), offsetof(type, field)))

static void options_get_defaults(void) {
    rsl_options options = rsl_default_options();
    options.text = rsl_str("[[bulkhead]]\nresource = 'r'\nmax = 1");
    options.format = rsl_str("no such format");
    rsl_engine *engine;
    rsl_guard *guard;
    rsl_verdict verdict;
    OK(rsl_engine_open(BEFORE(rsl_options, options, format), &engine, NULL));
    OK(rsl_engine_guard(engine, rsl_str("r"), &guard, NULL));
    OK(rsl_guard_enter(guard, NULL, &verdict));
    EQUAL(rsl_guard_enter(guard, NULL, &verdict), RSL_REFUSED_BULKHEAD);
    rsl_guard_free(guard);
    rsl_engine_free(engine);

    options.format = rsl_str(NULL);
    OK(rsl_engine_open(BEFORE(rsl_options, options, stripes), &engine, NULL));
    rsl_engine_free(engine);
}

static void a_size_inside_a_field_is_an_error(void) {
    rsl_options options = rsl_default_options();
    rsl_engine *engine;
    size_t sizes[] = {offsetof(rsl_options, clock) + 4, offsetof(rsl_options, text.length), 5};
    for (size_t at = 0; at < COUNT(sizes); at++) {
        EQUAL(rsl_engine_open(cut(&options, sizes[at]), &engine, NULL), RSL_ERROR_STRUCT_SIZE);
    }
}

static void a_call_costs_one_and_waits_as_the_rules_allow(void) {
    fixture f = open_rules("[[limit]]\nresource = 'r'\nrate = '1/s'\nburst = 1\nmax_wait = '5s'");
    rsl_call call = {.cost = 2};
    rsl_verdict verdict;
    OK(rsl_guard_enter(f.guard, BEFORE(rsl_call, call, cost), &verdict));
    EQUAL(verdict.wait_ns, 0);
    call.cost = 1;
    OK(rsl_guard_enter(f.guard, BEFORE(rsl_call, call, max_wait_ns), &verdict));
    EQUAL(verdict.wait_ns, SECOND);
    EQUAL(rsl_guard_enter(f.guard, BEFORE(rsl_call, call, origin), &verdict), RSL_REFUSED_LIMIT);
    finish(f);
}

static void statistics_fill_only_the_room_that_they_have(void) {
    fixture f = open_rules("[]");
    admit(f);
    rsl_stats whole = {0}, *stats = BEFORE(rsl_stats, whole, succeeded);
    OK(rsl_guard_stats(f.guard, stats, NULL));
    EQUAL(stats->struct_size, offsetof(rsl_stats, succeeded));
    EQUAL(stats->admitted, 1);
    finish(f);
}

static void primitives_get_defaults(void) {
    rsl_limit_config limit = {.count = 1, .period_ns = SECOND, .burst = 9};
    rsl_window window;
    OK(rsl_window_init(&window, BEFORE(rsl_limit_config, limit, burst), NULL));
    OK(rsl_window_take(&window, 0, 1, NULL));
    EQUAL(rsl_window_take(&window, 0, 1, NULL), RSL_REFUSED_LIMIT);

    rsl_breaker_config config = {.trip = RSL_TRIP_CONSECUTIVE_ERRORS, .threshold = 1};
    rsl_breaker breaker;
    rsl_token token;
    uint64_t retry_after_ns;
    OK(rsl_breaker_init(&breaker, BEFORE(rsl_breaker_config, config, strict), NULL));
    OK(rsl_breaker_enter(&breaker, 0, &token, NULL));
    OK(rsl_breaker_exit(&breaker, &token, RSL_FAILURE, 0));
    EQUAL(rsl_breaker_enter(&breaker, 0, &token, &retry_after_ns), RSL_REFUSED_BREAKER);
    EQUAL(retry_after_ns, 5 * SECOND);
}

static void a_fixed_engine_reads_short_rules(void) {
    static uint64_t memory[RSL_FIXED_WORDS(1, 1, 0, 0) + RSL_RETRY_WORDS];
    rsl_retry_config retry = {0, 2, MS, MS, 1000000000, 10, .jitter = 1};
    rsl_fixed_rule rule = {RSL_ON(0), RSL_FIXED_RETRY,
                           .retry = BEFORE(rsl_retry_config, retry, jitter)};
    rsl_fixed_config config = {sizeof config, 1, 1, 0, 0, &rule, 1, memory, COUNT(memory)};
    rsl_fixed engine;
    uint64_t pause_ns;
    EQUAL(rsl_fixed_init(&engine, BEFORE(rsl_fixed_config, config, memory), NULL),
          RSL_ERROR_CAPACITY);
    OK(rsl_fixed_init(&engine, &config, NULL));
    OK(rsl_fixed_retry(&engine, 0, 0, 1, 0, RSL_NEVER, 0, &pause_ns));
    EQUAL(pause_ns, MS);
}

int main(void) {
    RUN(options_get_defaults());
    RUN(a_size_inside_a_field_is_an_error());
    RUN(a_call_costs_one_and_waits_as_the_rules_allow());
    RUN(statistics_fill_only_the_room_that_they_have());
    RUN(primitives_get_defaults());
    RUN(a_fixed_engine_reads_short_rules());
}

// A program built on the header of version 0.1.0 runs on this library.
#include "../check.h"

// Each struct that the library is given has marks after it. A write past its end changes them, and
// a read finds values that no setting allows.
#define MARK 0x5a
#define MARK_BYTES 256
static void *blocks[32];
static size_t sizes[32], block_count;

static void *exact(const void *value, size_t size) {
    CHECK(block_count < COUNT(blocks));
    char *block = memset(malloc(size + MARK_BYTES), MARK, size + MARK_BYTES);
    blocks[block_count] = block;
    sizes[block_count++] = size;
    return memcpy(block, value, size);
}
#define NEW(type, ...) ((type *)exact(&(type){__VA_ARGS__}, sizeof(type)))
#define SIZED(type, ...) NEW(type, .struct_size = sizeof(type), __VA_ARGS__)

static void check_marks(void) {
    for (size_t block = 0; block < block_count; block++) {
        const char *end = (char *)blocks[block] + sizes[block];
        for (size_t at = 0; at < MARK_BYTES; at++) EQUAL(end[at], MARK);
        free(blocks[block]);
    }
    block_count = 0;
}

static const char RULES[] =
    "[[limit]]\nresource = 'r'\nrate = '1/s'\nburst = 2\nper = 'key'\nname = 'fair'\n"
    "[[breaker]]\nresource = 'r'\nconsecutive_errors = 1\nopen_for = '1min'\n"
    "[[timeout]]\nresource = 'r'\nafter = '3s'\n"
    "[[retry]]\nresource = 'r'\nattempts = 2\n";

static void an_engine(void) {
    fixture f = {rsl_clock_new(), NULL, NULL};
    rsl_options *options = SIZED(rsl_options, .text = rsl_str(RULES), .clock = f.clock);
    OK(rsl_engine_open(options, &f.engine, NULL));
    OK(rsl_engine_guard(f.engine, rsl_str("r"), &f.guard, NULL));

    rsl_advice *advice = NEW(rsl_advice, 0);
    OK(rsl_guard_advice(f.guard, advice));
    EQUAL(advice->attempts, 2);

    rsl_key *key = NEW(rsl_key, RSL_KEY_BYTES, 0, rsl_str("ann"));
    rsl_call *call = SIZED(rsl_call, .cost = 2, .keys = key, .key_count = 1);
    rsl_verdict *admitted = NEW(rsl_verdict, 0), *refused = NEW(rsl_verdict, 0);
    OK(rsl_guard_enter(f.guard, call, admitted));
    EQUAL(admitted->timeout_ns, 3 * SECOND);
    EQUAL(rsl_guard_enter(f.guard, call, refused), RSL_REFUSED_LIMIT);
    EQUAL(refused->retry_after_ns, 2 * SECOND);
    EQUAL(rsl_http_status(RSL_REFUSED_LIMIT), 429);

    rsl_label *label = NEW(rsl_label, 0);
    OK(rsl_guard_label(f.guard, refused->rule, label));
    CONTAINS(label->name, "fair");

    rsl_quick quick = rsl_guard_enter_call_quick(f.guard, call);
    CHECK(quick & RSL_QUICK_REFUSED);
    EQUAL(rsl_quick_refusal(quick, refused), RSL_REFUSED_LIMIT);

    OK(rsl_guard_exit(f.guard, admitted->permit, RSL_FAILURE, NULL));
    EQUAL(rsl_guard_enter(f.guard, NULL, refused), RSL_REFUSED_BREAKER);
    rsl_event *event = NEW(rsl_event, 0);
    do OK(rsl_engine_take_event(f.engine, event));
    while (event->kind != RSL_EVENT_BREAKER);
    EQUAL(event->after, RSL_STATE_OPEN);

    rsl_stats *stats = SIZED(rsl_stats, .breaker = 0);
    OK(rsl_guard_stats(f.guard, stats, NULL));
    EQUAL(stats->struct_size, sizeof *stats);
    EQUAL(stats->failed, 1);
    EQUAL(stats->refused_limit, 2);
    CHECK(stats->p999_ns < MS);
    finish(f);
}

static void rules_in_code_and_errors(void) {
    rsl_setting settings[] = {
        {.key = rsl_str("resource"), .text = rsl_str("db")},
        {.key = rsl_str("max"), .kind = RSL_VALUE_NUMBER, .number = 8},
    };
    rsl_string toml;
    OK(rsl_rules_build(NEW(rsl_rule, rsl_str("bulkhead"), settings, 2), 1, &toml, NULL));
    CONTAINS(toml.data, "max = 8");
    rsl_string_free(&toml);

    rsl_engine *engine;
    rsl_error *error;
    rsl_options *options = SIZED(rsl_options, .text = rsl_str("\n[[limit]]\nrate = 1 2"));
    EQUAL(rsl_engine_open(options, &engine, &error), RSL_ERROR_RULES);
    EQUAL(error->line, 3);
    rsl_error_free(error);
}

static void primitives(void) {
    rsl_limit_config *limit = SIZED(rsl_limit_config, .count = 1, .period_ns = SECOND);
    rsl_window *window = NEW(rsl_window, {0});
    OK(rsl_window_init(window, limit, NULL));
    OK(rsl_window_take(window, 0, 1, NULL));
    EQUAL(rsl_window_take(window, 0, 1, NULL), RSL_REFUSED_LIMIT);

    limit->burst = 1;
    rsl_bucket *bucket = NEW(rsl_bucket, {0});
    OK(rsl_bucket_init(bucket, limit, NULL));
    OK(rsl_bucket_take(bucket, 0, 1, NULL));
    EQUAL(rsl_bucket_take(bucket, 0, 1, NULL), RSL_REFUSED_LIMIT);

    rsl_keyed_bucket *keyed = NEW(rsl_keyed_bucket, {0});
    rsl_key_entry entries[16];
    rsl_key key = rsl_integer_key(7);
    OK(rsl_keyed_bucket_init(keyed, limit, entries, COUNT(entries), 1, NULL));
    OK(rsl_keyed_bucket_take(keyed, &key, 0, 1, NULL));
    EQUAL(rsl_keyed_bucket_take(keyed, &key, 0, 1, NULL), RSL_REFUSED_LIMIT);

    rsl_token *token = NEW(rsl_token, {0});
    rsl_breaker *breaker = NEW(rsl_breaker, {0});
    OK(rsl_breaker_init(
        breaker, SIZED(rsl_breaker_config, .trip = RSL_TRIP_ERROR_COUNT, .threshold = 1), NULL));
    OK(rsl_breaker_enter(breaker, 0, token, NULL));
    OK(rsl_breaker_exit(breaker, token, RSL_FAILURE, 0));
    EQUAL(rsl_breaker_enter(breaker, 0, token, NULL), RSL_REFUSED_BREAKER);

    rsl_small_breaker *small = NEW(rsl_small_breaker, {0});
    OK(rsl_small_breaker_init(small, 1, SECOND));
    OK(rsl_small_breaker_enter(small, 0, token, NULL));
    OK(rsl_small_breaker_exit(small, token, RSL_FAILURE, 0));
    EQUAL(rsl_small_breaker_enter(small, 0, token, NULL), RSL_REFUSED_BREAKER);

    rsl_bulkhead *bulkhead = NEW(rsl_bulkhead, {0});
    OK(rsl_bulkhead_init(bulkhead, 1, NULL));
    OK(rsl_bulkhead_enter(bulkhead, token));
    OK(rsl_bulkhead_exit(bulkhead, token));

    rsl_retry_budget *budget = NEW(rsl_retry_budget, {0});
    OK(rsl_retry_budget_init(budget, 0, 1));
    OK(rsl_retry_budget_take(budget, 0));
    EQUAL(rsl_retry_budget_take(budget, 0), RSL_GAVE_UP_BUDGET);
}

// The memory is what that header's constants ask for, and no more.
static void a_fixed_engine(void) {
    enum {
        WORDS = RSL_FIXED_WORDS(1, 2, 2, 0) + RSL_BUCKET_WORDS + RSL_WINDOW_WORDS +
                RSL_BULKHEAD_WORDS + RSL_BREAKER_WORDS + RSL_TIMEOUT_WORDS + RSL_RETRY_WORDS
    };
    static const uint64_t zeros[WORDS];
    rsl_fixed_rule rules[] = {
        {RSL_ON(0), RSL_FIXED_BUCKET,
         .limit = SIZED(rsl_limit_config, .count = 5, .period_ns = SECOND, .burst = 5)},
        {RSL_ON(0), RSL_FIXED_WINDOW,
         .limit = SIZED(rsl_limit_config, .count = 5, .period_ns = SECOND)},
        {RSL_ON(0), RSL_FIXED_BULKHEAD, .max = 1},
        {RSL_ON(0), RSL_FIXED_BREAKER,
         .breaker = SIZED(rsl_breaker_config, .trip = RSL_TRIP_ERROR_COUNT, .threshold = 3)},
        {RSL_ON(0), RSL_FIXED_TIMEOUT, .timeout_ns = SECOND},
        {RSL_ON(0), RSL_FIXED_RETRY, .retry = SIZED(rsl_retry_config, 2, MS, MS, 0, 1, 0)},
    };
    rsl_fixed_config *config =
        SIZED(rsl_fixed_config, .resources = 1, .permits = 2, .rules = rules,
              .rule_count = COUNT(rules), .memory = exact(zeros, sizeof zeros), WORDS);
    rsl_fixed *engine = NEW(rsl_fixed, {0}, {0});
    OK(rsl_fixed_init(engine, config, NULL));

    rsl_verdict *verdict = NEW(rsl_verdict, 0);
    OK(rsl_fixed_enter(engine, 0, 0, NULL, verdict));
    EQUAL(rsl_fixed_enter(engine, 0, 0, NULL, verdict), RSL_REFUSED_BULKHEAD);
    EQUAL(verdict->rule, 3);
    rsl_fixed_stats *stats = NEW(rsl_fixed_stats, 0);
    OK(rsl_fixed_get_stats(engine, 0, 0, stats));
    EQUAL(stats->in_flight, 1);
}

int main(void) {
    EQUAL(rsl_abi_version(), RSL_ABI_VERSION);
    void (*parts[])(void) = {an_engine, rules_in_code_and_errors, primitives, a_fixed_engine};
    for (size_t part = 0; part < COUNT(parts); part++) {
        parts[part]();
        check_marks();
    }
}

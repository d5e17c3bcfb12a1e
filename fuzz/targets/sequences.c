// Reads bytes as a sequence of calls, right and wrong, and keeps a ledger of what is in flight.
#include <resilience.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ANY_OF(array) array[byte() % COUNT(array)]
#define CHECK(condition) check(condition, #condition, __LINE__)
// A panic that the library caught is still a finding.
#define SURVIVES(call) CHECK((call) != RSL_ERROR_INTERNAL)

enum { SEATS = 4, MAX_HELD = 32 };

// Every version of the rules keeps this bulkhead on the first resource.
#define BULKHEAD "[[bulkhead]]\nname='seats'\nresource='a'\nmax=4\n"
static const char *const RULES[] = {
    BULKHEAD,
    BULKHEAD "[[limit]]\nresource='a'\nrate='20/s'\nmax_wait='1s'\nwarm_up='3s'",
    BULKHEAD "[[limit]]\nresource='a'\nrate='3/min'\n[[limit]]\nresource='b'\nrate='1/s'\nrelated='a'",
    BULKHEAD "[[limit]]\nresource='a'\nrate='1000000000/s'\nburst=5\ncluster=true",
    BULKHEAD "[[limit]]\nresources=['a','b']\nrate='2/s'\nper='key'\nkey_index=-1\noverrides={1='9/h'}",
    BULKHEAD "[[limit]]\nresources=['a','b']\nrate='1/d'\nper='key'\nkey_index=-1",
    BULKHEAD "[[bulkhead]]\npattern='[a-h]'\nmax=1\nper='key'\n[[access]]\nresource='b'\ndeny=['1']",
    BULKHEAD "[[bulkhead]]\npattern='[a-h]'\nmax=2\nper='key'\noverrides={1=3}",
    BULKHEAD "[[breaker]]\npattern='[a-h]'\nerror_count=2\nopen_for='1s'\nprobes=2",
    BULKHEAD "[[breaker]]\npattern='[a-h]'\nslow_ratio=0.5\nslow_after='1ms'\nmin_calls=2\nshadow=true",
    BULKHEAD "[[timeout]]\nresource='a'\nafter='p99'\nmin='1ms'\nmax='1s'\n[[retry]]\nresource='a'\nattempts=99",
    BULKHEAD "[system]\nmax_rate='5/s'\nmax_in_flight=3\nmax_avg_time='1ms'",
    BULKHEAD "[system]\nmax_in_flight='auto'\nat_most=6",
    BULKHEAD "[[bulkhead]]\npattern='[a-h]'\nmax='auto'\nmax_wait='1s'",
    BULKHEAD "[[throttle]]\nresource='a'\n[[throttle]]\npattern='[a-h]'\nper='key'\n[[retry]]\nresource='a'",
    BULKHEAD "[[limit]]\nresources=['a','b']\nrate='90/min'\nper='key'\nkey_index=-1\ncluster=true",
    BULKHEAD "[[limit]]\nresources=['a','b']\nrate='9/s'\nburst=3\nper='key'\nkey_index=-1",
    BULKHEAD "[[limit",
};
static const char *const RESOURCES[] = {"a", "b", "c", "d", "e", "f", "g", "h"};

static const uint8_t *input;
static size_t bytes_left;

static void check(bool is_so, const char *code, int line) {
    if (is_so) return;
    fprintf(stderr, "sequences.c:%d: %s\n", line, code);
    abort();
}

static uint8_t byte(void) { return bytes_left ? (bytes_left--, *input++) : 0; }

// Two bytes reach every magnitude, and both sides of each power of two.
static uint64_t number(void) {
    const uint8_t shift = byte() % 65;
    return (shift ? UINT64_C(1) << (shift - 1) : 0) + (uint64_t)(int8_t)byte();
}

// One of an enum's values, or just outside them.
static int32_t choice(int values) { return byte() % (values + 2) - 1; }

static rsl_text any_text(void) { return (rsl_text){byte() == 255 ? NULL : "12\0\xff", byte() % 5}; }

static rsl_key any_key(void) {
    const rsl_key_kind kind = choice(4);
    const int64_t integer = (int64_t)number();
    return (rsl_key){kind, integer, any_text()};
}

typedef struct {
    rsl_clock *clock;
    rsl_engine *engine;
    rsl_guard *guards[COUNT(RESOURCES)];
    struct { rsl_permit permit; size_t resource; } held[MAX_HELD];
    size_t held_count;
    uint32_t seated;
    rsl_permit last_ended;
    bool is_closed;
} world;

static rsl_call any_call(uint8_t fields, rsl_key keys[2]) {
    rsl_call call = rsl_default_call();
    keys[0] = fields & 8 ? any_key() : rsl_integer_key(byte() % 12);
    keys[1] = rsl_integer_key(1);
    call.keys = keys;
    call.key_count = fields % 3;
    call.inbound = fields & 4;
    if (fields & 16) call.cost = (uint32_t)number();
    if (fields & 32) call.max_wait_ns = number();
    if (fields & 64) call.origin = any_text(), call.priority = choice(5);
    return call;
}

static void enter(world *w, size_t resource) {
    rsl_guard *guard = w->guards[resource];
    rsl_key keys[2];
    const uint8_t fields = byte();
    const rsl_call call = any_call(fields, keys);
    rsl_verdict verdict = {0};
    rsl_status status;
    if (w->held_count == MAX_HELD || !(byte() % 4)) {
        SURVIVES(rsl_guard_allow(guard, &call, &verdict));
        return;
    } else if (fields & 128) {
        const rsl_quick quick = rsl_guard_enter_call_quick(guard, &call);
        const int32_t permit = quick & RSL_QUICK_PERMIT;
        status = quick < 0 ? (rsl_status)quick : quick & RSL_QUICK_REFUSED ? rsl_quick_refusal(quick, &verdict) : RSL_OK;
        if (status == RSL_OK) {
            verdict.permit = (rsl_permit)rsl_guard_lengthen_quick(guard, permit);
            CHECK(rsl_guard_wait_quick(guard, permit) >= 0 && rsl_guard_timeout_quick(guard, permit) >= 0);
        }
    } else {
        status = rsl_guard_enter(guard, &call, &verdict);
    }
    SURVIVES(status);
    if (status == RSL_OK) {
        CHECK(!w->is_closed && verdict.wait_ns <= call.max_wait_ns);
        CHECK(resource != 0 || ++w->seated <= SEATS);
        w->held[w->held_count].permit = verdict.permit;
        w->held[w->held_count++].resource = resource;
    } else if (status > 0) {
        rsl_label label;
        CHECK(*rsl_reason_name(status) && rsl_guard_label(guard, verdict.rule, &label) >= 0);
    }
}

static void end(world *w) {
    if (!w->held_count) return;
    const size_t at = byte() % w->held_count, resource = w->held[at].resource;
    const rsl_guard *guard = w->guards[resource];
    const rsl_permit permit = w->last_ended = w->held[at].permit;
    const uint8_t how = byte();
    const rsl_outcome outcome = how % 4;
    w->held[at] = w->held[--w->held_count];
    w->seated -= resource == 0;
    if (how & 4) CHECK((rsl_guard_time_out(guard, permit) == RSL_OK) != w->is_closed);
    if (how & 32) SURVIVES(rsl_guard_push_back(guard, permit, number()));
    if (how & 64) {
        rsl_key keys[2];
        const rsl_call call = any_call(byte(), keys);
        SURVIVES(rsl_guard_charge(guard, permit, &call, (uint32_t)number()));
    }
    if (how & 128) {
        const rsl_facts ending = byte() % (RSL_END_CLIENT_LEFT + 1);
        CHECK(rsl_guard_end_attempt(guard, permit, ending, 1 + byte(), number(), number()) >= 0);
        return;
    }
    const int64_t status = how & 8    ? rsl_guard_exit_owned(guard, permit, outcome, NULL)
                           : how & 16 ? rsl_guard_exit_quick(guard, permit & RSL_QUICK_PERMIT, outcome)
                                      : rsl_guard_exit(guard, permit, outcome, NULL);
    CHECK(w->is_closed ? status == RSL_ERROR_CLOSED : status >= 0);
}

static bool is_held(const world *w, rsl_permit permit) {
    for (size_t at = 0; at < w->held_count; at++) {
        if (w->held[at].permit == permit) return true;
    }
    return false;
}

static void read_everything(world *w, const rsl_guard *guard) {
    rsl_string text = {0};
    rsl_stats stats = {.struct_size = sizeof stats};
    rsl_advice advice;
    rsl_event event;
    rsl_label label;
    uint64_t time_ns;
    SURVIVES(rsl_guard_stats(guard, &stats, NULL));
    SURVIVES(rsl_guard_advice(guard, &advice));
    SURVIVES(rsl_guard_quantile(guard, byte() / 250.0, &time_ns, NULL));
    SURVIVES(rsl_guard_label(guard, (uint32_t)number(), &label));
    SURVIVES(rsl_engine_event(w->engine, number(), &event));
    SURVIVES(rsl_engine_take_event(w->engine, &event));
    SURVIVES((byte() % 2 ? rsl_engine_stats_json : rsl_engine_stats_prometheus)(w->engine, &text, NULL));
    rsl_string_free(&text);
}

// A reset leaves a key all of each limit that counts it apart, so it never lowers what remains.
static void reset(const rsl_guard *guard) {
    rsl_key keys[2];
    const rsl_call call = any_call(byte(), keys);
    rsl_quota before, after;
    const rsl_status found = rsl_guard_quota(guard, &call, 0, &before);
    SURVIVES(found);
    SURVIVES(rsl_guard_reset(guard, &call));
    if (found == RSL_OK && rsl_guard_quota(guard, &call, 0, &after) == RSL_OK) {
        CHECK(before.remaining <= after.remaining && after.remaining <= after.limit);
    }
}

static void step_engine(world *w) {
    const uint8_t action = byte();
    const size_t resource = action & 16 ? byte() % COUNT(RESOURCES) : 0;
    rsl_guard **guard = &w->guards[resource];
    rsl_error *error = NULL;
    uint64_t value;
    if (!*guard) SURVIVES(rsl_engine_guard(w->engine, rsl_str(RESOURCES[resource]), guard, NULL));
    switch (action % 16) {
    case 0:
        SURVIVES(rsl_engine_load_text(w->engine, rsl_str(NULL), rsl_str(ANY_OF(RULES)), rsl_str(NULL), &error));
        rsl_error_free(error);
        break;
    case 1: SURVIVES(rsl_guard_force(*guard, choice(3), NULL)); break;
    case 2:
        value = byte() % 2 ? w->last_ended : w->last_ended ^ number();
        CHECK(is_held(w, value) || rsl_guard_exit(*guard, value, choice(4), NULL) < 0);
        break;
    case 3: SURVIVES(rsl_guard_retry(*guard, (uint32_t)number(), number(), number(), &value)); break;
    case 4: SURVIVES(rsl_clock_set(w->clock, number())); break;
    case 5: SURVIVES(rsl_engine_sleep(w->engine, number())); break;
    case 6: read_everything(w, *guard); break;
    case 7: if (byte() == 255) w->is_closed = rsl_engine_close(w->engine) == RSL_OK; break;
    case 8: case 9: case 10: end(w); break;
    case 11: reset(*guard); break;
    default: enter(w, resource);
    }
}

static void run_engine(void) {
    world w = {.clock = rsl_clock_new()};
    rsl_options options = rsl_default_options();
    options.text = rsl_str(BULKHEAD);
    options.clock = w.clock;
    options.flags = RSL_OPEN_SEED;
    options.resources = 2 + byte() % 8;
    options.keys = 1 + byte() % 16;
    options.permits = 1 + byte() % 16;
    options.stripes = 1u << byte() % 3;
    options.rules = 16;
    CHECK(rsl_engine_open(&options, &w.engine, NULL) == RSL_OK);
    while (bytes_left) step_engine(&w);
    while (w.held_count) end(&w);
    for (size_t at = 0; at < COUNT(RESOURCES); at++) {
        rsl_stats stats = {.struct_size = sizeof stats};
        if (rsl_guard_stats(w.guards[at], &stats, NULL) == RSL_OK) {
            CHECK(stats.in_flight == 0);
            CHECK(stats.admitted == stats.succeeded + stats.failed + stats.cancelled + stats.timed_out);
        }
    }
    rsl_clock_free(w.clock);
    rsl_engine_free(w.engine);
    for (size_t at = 0; at < COUNT(RESOURCES); at++) rsl_guard_free(w.guards[at]);
}

static rsl_limit_config any_limit(void) {
    rsl_limit_config config = {.struct_size = sizeof config, .cold_factor = byte()};
    uint64_t *const fields[] = {&config.count, &config.period_ns, &config.burst, &config.max_wait_ns, &config.warm_up_ns};
    for (size_t at = 0; at < COUNT(fields); at++) *fields[at] = number();
    return config;
}

static rsl_breaker_config any_breaker(void) {
    rsl_breaker_config config = {.struct_size = sizeof config, .trip = choice(5)};
    uint32_t *const counts[] = {&config.threshold, &config.strict, &config.min_calls, &config.probes};
    uint64_t *const times[] = {&config.slow_after_ns, &config.window_ns, &config.open_for_ns, &config.probe_timeout_ns};
    for (size_t at = 0; at < COUNT(counts); at++) *counts[at] = (uint32_t)number(), *times[at] = number();
    return config;
}

// Each may be used before its init function, and tokens are mixed up at will.
static void run_primitives(void) {
    rsl_bucket bucket = {0};
    rsl_window window = {0};
    rsl_keyed_bucket keyed = {0};
    rsl_key_entry entries[8];
    rsl_breaker breaker = {0};
    rsl_bulkhead bulkhead = {0};
    rsl_retry_budget budget = {0};
    rsl_token tokens[4] = {0};
    rsl_limit_config limit;
    rsl_breaker_config trip;
    rsl_key key;
    uint64_t first, second;
    while (bytes_left) {
        const uint64_t now_ns = number();
        switch (byte() % 20) {
        case 0: limit = any_limit(); SURVIVES(rsl_bucket_init(&bucket, &limit, NULL)); break;
        case 1: SURVIVES(rsl_bucket_take(&bucket, now_ns, (uint32_t)number(), &first)); break;
        case 2: SURVIVES(rsl_bucket_reserve(&bucket, now_ns, (uint32_t)number(), number(), &first, &second)); break;
        case 3: SURVIVES(rsl_bucket_level(&bucket, now_ns, &first, &second)); break;
        case 4: limit = any_limit(); SURVIVES(rsl_window_init(&window, &limit, NULL)); break;
        case 5: SURVIVES(rsl_window_take(&window, now_ns, (uint32_t)number(), &first)); break;
        case 6: SURVIVES(rsl_window_count(&window, now_ns, &first)); break;
        case 7: limit = any_limit(); SURVIVES(rsl_keyed_bucket_init(&keyed, &limit, entries, byte() % 9, now_ns, NULL)); break;
        case 8: key = any_key(); SURVIVES(rsl_keyed_bucket_take(&keyed, &key, now_ns, (uint32_t)number(), &first)); break;
        case 9: trip = any_breaker(); SURVIVES(rsl_breaker_init(&breaker, &trip, NULL)); break;
        case 10: SURVIVES(rsl_breaker_enter(&breaker, now_ns, &ANY_OF(tokens), &first)); break;
        case 11: SURVIVES(rsl_breaker_exit(&breaker, &ANY_OF(tokens), choice(4), now_ns)); break;
        case 12: SURVIVES(rsl_breaker_force(&breaker, choice(3))); break;
        case 13: SURVIVES(rsl_bulkhead_init(&bulkhead, (uint32_t)now_ns, NULL)); break;
        case 14: SURVIVES(rsl_bulkhead_enter(&bulkhead, &ANY_OF(tokens))); break;
        case 15: SURVIVES(rsl_bulkhead_exit(&bulkhead, &ANY_OF(tokens))); break;
        case 16: SURVIVES(rsl_retry_budget_init(&budget, now_ns, (uint32_t)number())); break;
        case 17: SURVIVES(rsl_retry_budget_record(&budget, now_ns)); break;
        case 18: SURVIVES(rsl_retry_budget_take(&budget, now_ns)); break;
        default: first = number(); CHECK(rsl_backoff_jittered_ns(now_ns, first, (uint32_t)number(), number()) <= first);
        }
    }
}

void run_sequence(const uint8_t *bytes, size_t length) {
    input = bytes;
    bytes_left = length;
    if (byte() % 2) run_engine(); else run_primitives();
}

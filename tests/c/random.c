// Seeded sequences of calls, right and wrong, against a ledger of the permits in flight.
#include "check.h"

enum { SEEDS = 8, STEPS = 4000, SEATS = 6 };

#define BULKHEAD "[[bulkhead]]\nresource='r'\nmax=6\n"
static const char *const RULES[] = {
    BULKHEAD,
    BULKHEAD "[[limit]]\nresource='r'\nrate='20/s'\nmax_wait='1s'",
    BULKHEAD "[[limit]]\nresource='r'\nrate='2/s'\nper='key'\nkey_index=-1",
    BULKHEAD "[[breaker]]\nresource='r'\nerror_count=3\nopen_for='1s'",
    BULKHEAD "[[timeout]]\nresource='r'\nafter='50ms'\n[[retry]]\nresource='r'\nattempts=9",
};

static uint64_t state;
static rsl_permit held[SEATS], last_ended;
static uint64_t in_flight, admitted, refused;

static uint64_t below(uint64_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % bound;
}

static uint64_t any_size(void) {
    const uint64_t sizes[] = {0, 1, 2, MS, SECOND, UINT32_MAX, INT64_MAX, UINT64_MAX};
    return sizes[below(COUNT(sizes))];
}

static void enter(fixture f) {
    rsl_key keys[3];
    for (size_t at = 0; at < COUNT(keys); at++) {
        keys[at] = (rsl_key){(rsl_key_kind)below(4), (int64_t)any_size(), {"12\0\xff", below(5)}};
    }
    rsl_call call = rsl_default_call();
    call.keys = keys;
    call.key_count = (uint32_t)below(4);
    call.cost = below(4) ? 1 : (uint32_t)any_size();
    call.max_wait_ns = any_size();
    call.origin = keys[0].text;
    call.inbound = (uint32_t)below(3);

    rsl_verdict verdict = {0};
    rsl_status status = RSL_OK;
    if (below(2)) {
        status = rsl_guard_enter(f.guard, &call, &verdict);
        CHECK(verdict.wait_ns <= call.max_wait_ns);
    } else {
        rsl_quick quick = rsl_guard_enter_call_quick(f.guard, &call);
        CHECK(quick > 0);
        if (quick & RSL_QUICK_REFUSED) status = rsl_quick_refusal(quick, &verdict);
        else verdict.permit = (rsl_permit)rsl_guard_lengthen_quick(f.guard, quick & RSL_QUICK_PERMIT);
    }
    if (status == RSL_OK) {
        CHECK(in_flight < SEATS);
        held[in_flight++] = verdict.permit;
        admitted++;
    } else {
        CHECK(*rsl_reason_name(status));
        CHECK(status != RSL_REFUSED_BULKHEAD || in_flight == SEATS);
        refused++;
    }
}

static void end(fixture f) {
    if (!in_flight) return;
    size_t at = below(in_flight);
    rsl_outcome outcome = (rsl_outcome)below(4);
    last_ended = held[at];
    held[at] = held[--in_flight];
    if (!below(4)) OK(rsl_guard_time_out(f.guard, last_ended));
    switch (below(3)) {
    case 0: OK(rsl_guard_exit(f.guard, last_ended, outcome, NULL)); break;
    case 1: OK(rsl_guard_exit_owned(f.guard, last_ended, outcome, NULL)); break;
    default: CHECK(rsl_guard_exit_quick(f.guard, last_ended & RSL_QUICK_PERMIT, outcome) >= 0);
    }
}

static void load_cut_short(fixture f) {
    const char *rules = RULES[1 + below(COUNT(RULES) - 1)];
    rsl_text cut = {rules, strlen(BULKHEAD) + 1 + below(20)};
    int64_t version = rsl_engine_version(f.engine);
    EQUAL(rsl_engine_load_text(f.engine, rsl_str(NULL), cut, rsl_str(NULL), NULL), RSL_ERROR_RULES);
    EQUAL(rsl_engine_version(f.engine), version);
}

static void step(fixture f) {
    uint64_t pause_ns;
    rsl_event event;
    rsl_label label;
    switch (below(40)) {
    case 0: OK(load(f, RULES[below(COUNT(RULES))])); break;
    case 1: load_cut_short(f); break;
    case 2: OK(rsl_guard_force(f.guard, below(2) ? RSL_FORCE_AUTO : (rsl_force)below(3), NULL)); break;
    case 3: EQUAL(rsl_guard_exit(f.guard, last_ended, RSL_FAILURE, NULL), RSL_ERROR_STALE); break;
    case 4: CHECK(rsl_guard_exit(f.guard, state, RSL_FAILURE, NULL) < 0); break;
    case 5: CHECK(rsl_guard_retry(f.guard, (uint32_t)any_size(), any_size(), any_size(), &pause_ns) >= 0); break;
    case 6: CHECK(rsl_engine_event(f.engine, any_size(), &event) >= 0); break;
    case 7: CHECK(rsl_guard_label(f.guard, (uint32_t)any_size(), &label) >= 0); break;
    case 8: OK(rsl_clock_set(f.clock, below((uint64_t)rsl_clock_now_ns(f.clock) / MS + 1) * MS)); break;
    case 9: case 10: case 11: OK(rsl_clock_advance(f.clock, below(9000) * MS)); break;
    default: below(2) ? enter(f) : end(f);
    }
}

int main(void) {
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        state = seed;
        last_ended = admitted = refused = 0;
        fixture f = open_rules(BULKHEAD);
        for (int at = 0; at < STEPS; at++) step(f);
        EQUAL(stats_of(f).in_flight, in_flight);
        while (in_flight) end(f);
        rsl_stats stats = stats_of(f);
        CHECK(admitted > 100 && refused > 100);
        EQUAL(stats.admitted, admitted);
        EQUAL(stats.succeeded + stats.failed + stats.cancelled + stats.timed_out, admitted);
        EQUAL(stats.refused_limit + stats.refused_breaker + stats.refused_bulkhead, refused);
        finish(f);
    }
}

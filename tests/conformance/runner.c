/* The C runner of the conformance suite: runner SCRIPT..., from the scripts' folder. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <resilience.h>

enum { MAX_WORDS = 8, MAX_KEYS = 8, MAX_PERMITS = 10000, LINE_SIZE = 1024 };

/* An answer to `enter`, with the guard that gave it. */
typedef struct {
    rsl_guard *guard;
    rsl_verdict verdict;
} answer;

static const char *script;
static int line_number;
static rsl_clock *manual_clock;
static rsl_engine *engine;
static answer permits[MAX_PERMITS], refusal;
static char result[LINE_SIZE];

#define REQUIRE(condition) ((condition) ? (void)0 : fail("failed:", #condition))
#define SAY(...) snprintf(result, sizeof result, __VA_ARGS__)

static void fail(const char *what, const char *detail) {
    fprintf(stderr, "%s:%d: %s %s\n", script, line_number, what, detail);
    exit(EXIT_FAILURE);
}

static int is(const char *word, const char *other) { return strcmp(word, other) == 0; }

static rsl_text text_of(const char *word) { return rsl_str(is(word, "-") ? "" : word); }

static uint64_t number_or(const char *word, uint64_t none) {
    return is(word, "-") ? none : strtoull(word, NULL, 10);
}

static int say_number_or_none(uint64_t number, uint64_t none) {
    return number == none ? SAY("-") : SAY("%" PRIu64, number);
}

/* The position of a word in a list that ends with NULL. */
static int position_of(const char *word, const char *const *words) {
    int position = 0;
    for (; words[position] && !is(word, words[position]); position++) {}
    if (!words[position]) fail("unknown word", word);
    return position;
}

static answer *permit_of(const char *id) {
    uint64_t position = number_or(id, MAX_PERMITS);
    REQUIRE(position < MAX_PERMITS);
    return &permits[position];
}

static rsl_guard *guard_of(const char *resource) {
    rsl_guard *guard = NULL;
    REQUIRE(rsl_engine_guard(engine, rsl_str(resource), &guard, NULL) == RSL_OK);
    return guard;
}

static void release(answer *held) {
    rsl_guard_free(held->guard);
    held->guard = NULL;
}

static void run_open(char **words) {
    rsl_text file = rsl_str(words[1]);
    rsl_options options = rsl_default_options();
    options.files = &file;
    options.file_count = 1;
    options.clock = manual_clock = rsl_clock_new();
    REQUIRE(rsl_engine_open(&options, &engine, NULL) == RSL_OK);
}

static void run_load(char **words) {
    rsl_text file = rsl_str(words[2]);
    rsl_status status = rsl_engine_load_files(engine, rsl_str(words[1]), &file, 1, rsl_str(""), NULL);
    REQUIRE(status == RSL_OK || status == RSL_ERROR_RULES);
    SAY(status == RSL_OK ? "ok" : "error");
}

static void run_clock(char **words) {
    REQUIRE(rsl_clock_set(manual_clock, number_or(words[1], 0)) == RSL_OK);
}

static void run_enter(char **words) {
    rsl_key keys[MAX_KEYS];
    rsl_call call = rsl_default_call();
    call.origin = text_of(words[3]);
    call.entrance = text_of(words[4]);
    call.keys = keys;
    for (char *key = strtok(words[5], ","); key && !is(key, "-"); key = strtok(NULL, ",")) {
        REQUIRE(call.key_count < MAX_KEYS);
        keys[call.key_count++] = rsl_text_key(rsl_str(key));
    }
    call.cost = (uint32_t)number_or(words[6], 1);
    call.inbound = is(words[7], "in");
    answer given = {guard_of(words[2]), {0}};
    rsl_status status = rsl_guard_enter(given.guard, &call, &given.verdict);
    REQUIRE(status >= RSL_OK);
    if (status == RSL_OK) {
        *permit_of(words[1]) = given;
        SAY("pass %" PRIu64, given.verdict.wait_ns);
    } else {
        release(&refusal);
        refusal = given;
        SAY("%s", rsl_reason_name(status));
    }
}

static void run_refusal(char **words) {
    (void)words;
    rsl_label label;
    int is_named = rsl_guard_label(refusal.guard, refusal.verdict.rule, &label) == RSL_OK;
    int length = say_number_or_none(refusal.verdict.retry_after_ns, RSL_NEVER);
    snprintf(result + length, sizeof result - (size_t)length, " %s", is_named ? label.name : "-");
}

static void run_timeout_of(char **words) {
    say_number_or_none(permit_of(words[1])->verdict.timeout_ns, 0);
}

static void run_time_out(char **words) {
    answer *held = permit_of(words[1]);
    REQUIRE(rsl_guard_time_out(held->guard, held->verdict.permit) == RSL_OK);
}

static void run_exit(char **words) {
    static const char *const names[] = {"success", "failure", "cancel", NULL};
    static const rsl_outcome outcomes[] = {RSL_SUCCESS, RSL_FAILURE, RSL_NEUTRAL};
    answer *held = permit_of(words[1]);
    rsl_outcome outcome = outcomes[position_of(words[2], names)];
    REQUIRE(rsl_guard_exit(held->guard, held->verdict.permit, outcome, NULL) == RSL_OK);
    release(held);
}

static void run_retry(char **words) {
    rsl_guard *guard = guard_of(words[1]);
    uint64_t pause_ns = 0;
    rsl_status status = rsl_guard_retry(guard, (uint32_t)number_or(words[2], 0), number_or(words[3], 0),
                                        number_or(words[4], RSL_NEVER), &pause_ns);
    switch (status) {
    case RSL_OK: SAY("pause %" PRIu64, pause_ns); break;
    case RSL_GAVE_UP_ATTEMPTS: SAY("attempts"); break;
    case RSL_GAVE_UP_DEADLINE: SAY("deadline"); break;
    case RSL_GAVE_UP_BUDGET: SAY("budget"); break;
    default: fail("retry:", rsl_status_message(status));
    }
    rsl_guard_free(guard);
}

static void run_force(char **words) {
    static const char *const names[] = {"open", "closed", "auto", NULL};
    static const rsl_force forces[] = {RSL_FORCE_OPEN, RSL_FORCE_CLOSED, RSL_FORCE_AUTO};
    rsl_guard *guard = guard_of(words[1]);
    REQUIRE(rsl_guard_force(guard, forces[position_of(words[2], names)], NULL) == RSL_OK);
    rsl_guard_free(guard);
}

static void run_count(char **words) {
    static const char *const names[] = {"admitted",  "refused", "succeeded",      "failed",    "cancelled",
                                        "timed_out", "retries", "retries_denied", "in_flight", NULL};
    rsl_guard *guard = guard_of(words[1]);
    rsl_stats stats = {.struct_size = sizeof stats};
    REQUIRE(rsl_guard_stats(guard, &stats, NULL) == RSL_OK);
    uint64_t refused = stats.refused_access + stats.refused_system + stats.refused_breaker +
                       stats.refused_bulkhead + stats.refused_limit + stats.refused_capacity;
    uint64_t counts[] = {stats.admitted,  refused,       stats.succeeded,      stats.failed,   stats.cancelled,
                         stats.timed_out, stats.retries, stats.retries_denied, stats.in_flight};
    SAY("%" PRIu64, counts[position_of(words[2], names)]);
    rsl_guard_free(guard);
}

static const struct {
    const char *name;
    int arguments;
    void (*run)(char **words);
} operations[] = {
    {"open", 1, run_open},         {"load", 2, run_load},       {"clock", 1, run_clock},
    {"enter", 7, run_enter},       {"refusal", 0, run_refusal}, {"timeout_of", 1, run_timeout_of},
    {"time_out", 1, run_time_out}, {"exit", 2, run_exit},       {"retry", 4, run_retry},
    {"force", 2, run_force},       {"count", 2, run_count},
};

static void run_line(char *line) {
    char *words[MAX_WORDS], *arrow = strstr(line, " => ");
    const char *expected = arrow ? arrow + strlen(" => ") : "";
    int count = 0;
    if (arrow) *arrow = '\0';
    for (char *word = strtok(line, " "); word; word = strtok(NULL, " ")) {
        REQUIRE(count < MAX_WORDS);
        words[count++] = word;
    }
    for (size_t at = 0; at < sizeof operations / sizeof *operations; at++) {
        if (count == 1 + operations[at].arguments && is(words[0], operations[at].name)) {
            result[0] = '\0';
            operations[at].run(words);
            if (!is(result, expected)) fail("the result was", result);
            return;
        }
    }
    fail("unknown operation", line);
}

static void run_script(void) {
    char line[LINE_SIZE];
    FILE *file = fopen(script, "r");
    REQUIRE(file);
    for (line_number = 1; fgets(line, sizeof line, file); line_number++) {
        line[strcspn(line, "\n")] = '\0';
        if (line[0] && line[0] != '#') run_line(line);
    }
    fclose(file);
    REQUIRE(engine);
    for (int id = 0; id < MAX_PERMITS; id++) REQUIRE(!permits[id].guard);
    release(&refusal);
    rsl_engine_free(engine);
    engine = NULL;
    rsl_clock_free(manual_clock);
}

int main(int count, char **arguments) {
    for (int at = 1; at < count; at++) {
        script = arguments[at];
        run_script();
    }
    printf("conformance: %d scripts passed through C\n", count - 1);
    return count > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The C process of the mixed-language test: worker SEGMENT. It answers each line with one. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <resilience.h>

/* In place of an outcome: the call is never ended. */
enum { KEEP = -1 };

static rsl_status checked(rsl_status status) {
    if (status >= RSL_OK) return status;
    fprintf(stderr, "%s\n", rsl_status_message(status));
    exit(EXIT_FAILURE);
}

static int wait_and_succeed(const rsl_guard *guard) {
    rsl_verdict verdict;
    if (checked(rsl_guard_enter_waiting(guard, NULL, RSL_NEVER, &verdict)) != RSL_OK) return 0;
    checked(rsl_guard_exit(guard, verdict.permit, RSL_SUCCESS, NULL));
    return 1;
}

static rsl_status call(const rsl_guard *guard, rsl_outcome outcome) {
    rsl_verdict verdict;
    rsl_status status = checked(rsl_guard_enter(guard, NULL, &verdict));
    if (status == RSL_OK && outcome != KEEP) {
        checked(rsl_guard_exit(guard, verdict.permit, outcome, NULL));
    }
    return status;
}

static void answer(const rsl_guard *guard, const char *operation, uint64_t amount) {
    uint64_t admitted = 0;
    if (strcmp(operation, "reason") == 0) {
        rsl_status status = call(guard, RSL_SUCCESS);
        puts(status == RSL_OK ? "pass" : rsl_reason_name(status));
        return;
    }
    if (strcmp(operation, "spin") == 0) {
        uint64_t end_ns = rsl_now_ns() + amount * 1000000;
        while (rsl_now_ns() < end_ns) admitted += call(guard, RSL_SUCCESS) == RSL_OK;
    } else if (strcmp(operation, "wait") == 0) {
        while (amount--) admitted += wait_and_succeed(guard);
    } else {
        rsl_outcome outcome = strcmp(operation, "try") == 0    ? RSL_SUCCESS
                              : strcmp(operation, "fail") == 0 ? RSL_FAILURE
                              : strcmp(operation, "hold") == 0 ? KEEP
                                                               : checked(RSL_ERROR_ENUM);
        while (amount--) admitted += call(guard, outcome) == RSL_OK;
    }
    printf("%" PRIu64 "\n", admitted);
}

int main(int count, char **arguments) {
    if (count != 2) return EXIT_FAILURE;
    rsl_options options = rsl_default_options();
    options.shared = rsl_str(arguments[1]);
    rsl_engine *engine;
    checked(rsl_engine_open(&options, &engine, NULL));
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char operation[16] = "", resource[128] = "";
        uint64_t amount = 0;
        sscanf(line, "%15s %127s %" SCNu64, operation, resource, &amount);
        rsl_guard *guard;
        checked(rsl_engine_guard(engine, rsl_str(resource), &guard, NULL));
        answer(guard, operation, amount);
        rsl_guard_free(guard);
    }
    rsl_engine_free(engine);
}

// Opening, loading, sharing and watching.
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>
#ifndef _WIN32
#include <sys/wait.h>
#endif

#include "check.h"

#define NONE rsl_str(NULL)
#define TEXT(name, value) {.key = rsl_str(name), .text = rsl_str(value)}
#define NUMBER(name, value) {.key = rsl_str(name), .kind = RSL_VALUE_NUMBER, .number = value}
#define TABLE(name, table) \
    {.key = rsl_str(name), .kind = RSL_VALUE_TABLE, .entries = table, .count = COUNT(table)}

static const char *const REFUSE_ALL = "[[limit]]\nresource = 'r'\nrate = '0/s'\n";
static const char *const MISSPELT = "[[limit]]\nresource = 'r'\nrat = '1/s'\n";

#ifdef _WIN32
// The C library's does not replace a file.
#define rename(from, to) (!MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING))
#endif

static void write_file(const char *path, const char *text) {
    FILE *file = fopen("next", "w");
    CHECK(file && fputs(text, file) >= 0 && !fclose(file) && !rename("next", path));
}

static void a_bad_file_names_its_line_and_changes_nothing(void) {
    write_file("a.toml", REFUSE_ALL);
    write_file("b.toml", "[[bulkhead]]\nresource = 'db'\nmax = 3");
    const rsl_text files[] = {rsl_str("a.toml"), rsl_str("b.toml")};
    rsl_options options = rsl_default_options();
    options.files = files;
    options.file_count = 2;
    options.source = rsl_str("app");
    fixture f = open_with(options, NULL);

    write_file("a.toml", MISSPELT);
    rsl_error *error;
    EQUAL(rsl_engine_load_files(f.engine, options.source, files, 2, NONE, &error), RSL_ERROR_RULES);
    CHECK(error->status == RSL_ERROR_RULES && error->line == 3);
    CHECK(!strcmp(error->file.data, "a.toml"));
    CONTAINS(error->cause.data, "rate");
    CONTAINS(error->message.data, "a.toml:3");
    rsl_error_free(error);
    EQUAL(rsl_guard_allow(f.guard, NULL, NULL), RSL_REFUSED_LIMIT);

    OK(rsl_engine_load_text(f.engine, rsl_str("centre"), rsl_str("[{\"resource\":\"x\",\"count\":4}]"),
                            rsl_str("flow"), &error));
    CHECK(!error);
    rsl_string text;
    OK(rsl_engine_sources(f.engine, &text, NULL));
    CHECK(text.length == 10 && !memcmp(text.data, "app\0centre", 11));
    rsl_string_free(&text);
    OK(rsl_engine_rules(f.engine, options.source, &text, NULL));
    CONTAINS(text.data, "max = 3");
    CHECK(!strstr(text.data, "4/s"));
    rsl_string_free(&text);
    OK(rsl_engine_load_files(f.engine, options.source, NULL, 0, NONE, NULL));
    OK(rsl_guard_allow(f.guard, NULL, NULL));
    finish(f);
}

static void rules_are_built_in_code(void) {
    const char *message = "\"\n[[limit]]\\ \x7f é";
    const rsl_text names[] = {rsl_str("r"), rsl_str("s")};
    const rsl_setting vip[] = {TEXT("rate", "1/s"), NUMBER("burst", 3)};
    const rsl_setting overrides[] = {TABLE("a.\"b", vip)};
    const rsl_setting limit[] = {
        {.key = rsl_str("resources"), .kind = RSL_VALUE_LIST, .items = names, .count = 2},
        {.key = rsl_str("shadow"), .kind = RSL_VALUE_FLAG, .number = 0},
        TEXT("rate", "1/s"), TEXT("per", "key"), TEXT("message", message),
        TABLE("overrides", overrides)};
    rsl_setting system[] = {NUMBER("max_cpu", 1)};
    const rsl_rule rules[] = {{rsl_str("limit"), limit, COUNT(limit)}, {rsl_str("system"), system, 1}};
    rsl_string toml;
    OK(rsl_rules_build(rules, 2, &toml, NULL));
    fixture f = open_rules(toml.data);
    rsl_string_free(&toml);
    for (int call = 0; call < 3; call++) OK(rsl_guard_allow_bytes_quick(f.guard, "a.\"b", 4));
    rsl_verdict verdict;
    rsl_label label;
    CHECK(rsl_quick_refusal(rsl_guard_allow_bytes_quick(f.guard, "a.\"b", 4), &verdict) > 0);
    OK(rsl_guard_label(f.guard, verdict.rule, &label));
    CHECK(!strcmp(label.message, message));

    OK(rsl_rules_build(NULL, 0, &toml, NULL));
    OK(load(f, toml.data));
    rsl_string_free(&toml);

    rsl_error *error;
    system[0].number = NAN;
    EQUAL(rsl_rules_build(rules, 2, &toml, &error), RSL_ERROR_RULES);
    CONTAINS(error->message.data, "rule 2");
    CONTAINS(error->cause.data, "max_cpu");
    rsl_error_free(error);
    system[0] = (rsl_setting)TABLE("itself", system);
    EQUAL(rsl_rules_build(rules, 2, &toml, NULL), RSL_ERROR_INVALID);
    finish(f);
}

static void a_full_table_names_its_option(void) {
    rsl_options options = rsl_default_options();
    options.resources = 1;
    fixture f = open_with(options, REFUSE_ALL);
    rsl_guard *guard;
    rsl_error *error;
    EQUAL(rsl_engine_guard(f.engine, rsl_str("more"), &guard, &error), RSL_ERROR_CAPACITY);
    CHECK(!guard);
    CONTAINS(error->message.data, "`resources`");
    rsl_error_free(error);
    finish(f);
}

static uint64_t first_pause_ns(uint64_t seed) {
    rsl_options options = rsl_default_options();
    options.flags = RSL_OPEN_SEED;
    options.seed = seed;
    fixture f = open_with(options, "[[retry]]\nresource='r'\nattempts=2");
    uint64_t pause_ns;
    OK(rsl_guard_retry(f.guard, 1, 0, RSL_NEVER, &pause_ns));
    finish(f);
    return pause_ns;
}

static void a_seed_fixes_the_jitter(void) {
    EQUAL(first_pause_ns(0), first_pause_ns(0));
    CHECK(first_pause_ns(0) != first_pause_ns(1));
}

#ifdef _WIN32
static void a_segments_path_is_utf8(void) {
    rsl_options options = rsl_default_options();
    rsl_engine *engine;
    options.shared = rsl_str(".\\\xe9");
    EQUAL(rsl_engine_open(&options, &engine, NULL), RSL_ERROR_INVALID);
    options.shared = rsl_str(".\\é");
    fixture first = open_with(options, "[[limit]]\nresource='r'\nrate='1/s'");
    fixture second = open_with(options, NULL);
    CHECK(GetFileAttributesW(L"é") != INVALID_FILE_ATTRIBUTES);
    OK(rsl_guard_allow(first.guard, NULL, NULL));
    EQUAL(rsl_guard_allow(second.guard, NULL, NULL), RSL_REFUSED_LIMIT);
    finish(first);
    finish(second);
    OK(rsl_segment_remove(&options, NULL));
}
#else
static void processes_share_a_segment(void) {
    rsl_options options = rsl_default_options();
    rsl_engine *engine;
    options.shared = rsl_str("./segment");
    options.flags = RSL_OPEN_ATTACH_ONLY;
    EQUAL(rsl_engine_open(&options, &engine, NULL), RSL_ERROR_SEGMENT);
    options.flags = RSL_OPEN_GROUP;
    options.group = getegid();
    fixture f = open_with(options, "[[limit]]\nresource='r'\nrate='2/s'");
    struct stat file;
    CHECK(!stat("segment", &file) && (file.st_mode & 0777) == 0660);

    rsl_permit parents = admit(f);
    if (fork() == 0) {
        EQUAL(rsl_guard_exit(f.guard, parents, RSL_SUCCESS, NULL), RSL_ERROR_FOREIGN);
        OK(rsl_guard_allow(f.guard, NULL, NULL));
        finish(f);
        _exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    EQUAL(rsl_guard_allow(f.guard, NULL, NULL), RSL_REFUSED_LIMIT);

    options.flags |= RSL_OPEN_READ_ONLY;
    fixture viewer = open_with(options, NULL);
    EQUAL(stats_of(viewer).admitted, 2);
    EQUAL(rsl_guard_enter_quick(viewer.guard), RSL_ERROR_READ_ONLY);
    finish(viewer);
    EQUAL(rsl_segment_remove(&options, NULL), RSL_ERROR_SEGMENT);
    finish(f);
    OK(rsl_segment_remove(&options, NULL));
    CHECK(stat("segment", &file));
}
#endif

static void a_watcher_follows_its_file(void) {
    fixture f = open_rules(NULL);
    rsl_watcher *watcher;
    rsl_error *error;
    write_file("a.toml", REFUSE_ALL);
    OK(rsl_engine_watch(f.engine, NONE, rsl_str("a.toml"), NONE, &watcher, NULL));
    write_file("a.toml", MISSPELT);
    while (rsl_watcher_poll(watcher, &error) == RSL_OK) usleep(10000);
    EQUAL(error->line, 3);
    rsl_error_free(error);
    OK(rsl_watcher_poll(watcher, NULL));
    EQUAL(rsl_guard_allow(f.guard, NULL, NULL), RSL_REFUSED_LIMIT);
    write_file("a.toml", "[]");
    while (rsl_guard_allow(f.guard, NULL, NULL) != RSL_OK) usleep(10000);
    finish(f);
    rsl_watcher_free(watcher);
}

int main(void) {
#ifdef _WIN32
    char *folder = _tempnam(NULL, "resilience-");
    CHECK(folder && !mkdir(folder) && !chdir(folder));
#else
    char folder[] = "/tmp/resilience-XXXXXX";
    CHECK(mkdtemp(folder) && !chdir(folder));
#endif
    RUN(a_bad_file_names_its_line_and_changes_nothing());
    RUN(rules_are_built_in_code());
    RUN(a_full_table_names_its_option());
    RUN(a_seed_fixes_the_jitter());
#ifdef _WIN32
    RUN(a_segments_path_is_utf8());
#else
    RUN(processes_share_a_segment());
#endif
    RUN(a_watcher_follows_its_file());
    CHECK(!unlink("a.toml") && !unlink("b.toml") && !chdir("..") && !rmdir(folder));
}

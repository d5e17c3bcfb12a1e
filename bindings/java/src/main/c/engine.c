// Engines, their clocks, their events and the watchers of their files.
#include "convert.h"

METHOD(jlong, newClock) { return NUMBER(rsl_clock_new()); }

METHOD(void, freeClock, jlong clock) { rsl_clock_free(HANDLE(clock)); }

METHOD(jint, setClock, jlong clock, jlong time_ns) {
    return rsl_clock_set(HANDLE(clock), (uint64_t)time_ns);
}

METHOD(jint, advanceClock, jlong clock, jlong step_ns) {
    return rsl_clock_advance(HANDLE(clock), (uint64_t)step_ns);
}

METHOD(jlong, clockNs, jlong clock) { return rsl_clock_now_ns(HANDLE(clock)); }

// Reads what Rules.write wrote. Returns the list of files to free, or NULL after an exception.
static rsl_text *read_rules(JNIEnv *env, packet *in, rsl_options *options) {
    options->source = read_text(in);
    options->format = read_text(in);
    options->text = read_text(in);
    rsl_text *files = read_texts(env, in, &options->file_count);
    options->files = files;
    return files;
}

// Like read_rules, for what Options.pack wrote.
static rsl_text *read_options(JNIEnv *env, packet *in, rsl_options *options) {
    options->shared = read_text(in);
    options->clock = HANDLE(read_number(in));
    options->seed = (uint64_t)read_number(in);
    options->lock_timeout_ns = (uint64_t)read_number(in);
    uint32_t *fields[] = {&options->flags,     &options->group, &options->resources,
                          &options->rules,     &options->keys,  &options->permits,
                          &options->processes, &options->holds, &options->stripes};
    for (size_t at = 0; at < sizeof fields / sizeof *fields; at++) {
        *fields[at] = (uint32_t)read_number(in);
    }
    return read_rules(env, in, options);
}

// A request that takes options, from the Java array to the exception.
typedef struct {
    packet in;
    rsl_options options;
    rsl_text *files;
    rsl_error *error;
} request;

static bool begin(JNIEnv *env, jbyteArray array,
                  rsl_text *(*read)(JNIEnv *, packet *, rsl_options *), request *asked) {
    *asked = (request){.options = rsl_default_options()};
    return open_whole_packet(env, array, &asked->in) &&
           (asked->files = read(env, &asked->in, &asked->options));
}

static void end(JNIEnv *env, jclass native, request *asked) {
    free(asked->files);
    close_packet(&asked->in);
    throws(env, native, asked->error);
}

METHOD(jlong, open, jbyteArray options) {
    request asked;
    rsl_engine *engine = NULL;
    if (begin(env, options, read_options, &asked)) {
        rsl_engine_open(&asked.options, &engine, &asked.error);
    }
    end(env, native, &asked);
    return NUMBER(engine);
}

METHOD(void, removeSegment, jbyteArray options) {
    request asked;
    if (begin(env, options, read_options, &asked)) rsl_segment_remove(&asked.options, &asked.error);
    end(env, native, &asked);
}

METHOD(void, close, jlong engine) { rsl_engine_close(HANDLE(engine)); }

METHOD(void, freeEngine, jlong engine) { rsl_engine_free(HANDLE(engine)); }

METHOD(void, load, jlong engine, jbyteArray rules) {
    request asked;
    if (begin(env, rules, read_rules, &asked)) {
        rsl_options given = asked.options;
        if (given.text.data) {
            rsl_engine_load_text(HANDLE(engine), given.source, given.text, given.format,
                                 &asked.error);
        } else {
            rsl_engine_load_files(HANDLE(engine), given.source, given.files, given.file_count,
                                  given.format, &asked.error);
        }
    }
    end(env, native, &asked);
}

METHOD(jlong, watch, jlong engine, jbyteArray rules) {
    request asked;
    rsl_watcher *watcher = NULL;
    if (begin(env, rules, read_rules, &asked)) {
        rsl_engine_watch(HANDLE(engine), asked.options.source, asked.files[0], asked.options.format,
                         &watcher, &asked.error);
    }
    end(env, native, &asked);
    return NUMBER(watcher);
}

METHOD(void, pollWatcher, jlong watcher) {
    rsl_error *error;
    rsl_watcher_poll(HANDLE(watcher), &error);
    throws(env, native, error);
}

METHOD(void, freeWatcher, jlong watcher) { rsl_watcher_free(HANDLE(watcher)); }

METHOD(jbyteArray, rules, jlong engine, jbyteArray source) {
    packet in;
    rsl_string toml;
    rsl_error *error;
    if (!open_whole_packet(env, source, &in)) return NULL;
    rsl_engine_rules(HANDLE(engine), read_text(&in), &toml, &error);
    close_packet(&in);
    return take_string(env, native, &toml, error);
}

static jbyteArray describe(JNIEnv *env, jclass native, jlong engine,
                           rsl_status (*write)(const rsl_engine *, rsl_string *, rsl_error **)) {
    rsl_string text;
    rsl_error *error;
    write(HANDLE(engine), &text, &error);
    return take_string(env, native, &text, error);
}

METHOD(jbyteArray, sources, jlong engine) {
    return describe(env, native, engine, rsl_engine_sources);
}

METHOD(jbyteArray, json, jlong engine) {
    return describe(env, native, engine, rsl_engine_stats_json);
}

METHOD(jbyteArray, prometheus, jlong engine) {
    return describe(env, native, engine, rsl_engine_stats_prometheus);
}

METHOD(jlong, rulesVersion, jlong engine) { return rsl_engine_version(HANDLE(engine)); }

METHOD(jlong, nowNs, jlong engine) { return rsl_engine_now_ns(HANDLE(engine)); }

METHOD(jbyteArray, event, jlong engine, jlong first, jlongArray out) {
    rsl_event event;
    rsl_status status = first == resilience_Native_NEXT_EVENT
                            ? rsl_engine_take_event(HANDLE(engine), &event)
                            : rsl_engine_event(HANDLE(engine), (uint64_t)first, &event);
    if (status != RSL_OK) return NULL;
    jlong numbers[] = {(jlong)event.number, of_time(event.time_ns), event.kind,
                       (jlong)event.version, event.before, event.after, event.resource_length};
    (*env)->SetLongArrayRegion(env, out, 0, sizeof numbers / sizeof *numbers, numbers);
    char names[2 * RSL_NAME_SIZE];
    memcpy(names, event.resource, event.resource_length);
    memcpy(names + event.resource_length, event.rule, event.rule_length);
    return to_bytes(env, names, event.resource_length + event.rule_length);
}

// libresilience: rate limits, circuit breakers, bulkheads and load shedding. See docs/c.md.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// - A status is 0 for yes, positive for a refusal and negative for an error.
// - Times are in nanoseconds. Text is a pointer and a length, borrowed only during the call.
// - A pointer may be NULL only where that is said, and so may every `error`.
// - Any thread may call any function. A handle must not be in use while it is freed.

// A server needs these ten functions, which come first:
//   rsl_engine_open   reads the rules, once
//   rsl_engine_guard  names a resource, once
//   rsl_guard_enter   asks to make a call
//   rsl_engine_sleep  waits for the call's turn
//   rsl_guard_exit    says how the call ended
//   rsl_guard_retry   decides whether to try again
//   rsl_http_status   turns a refusal into a response
//   rsl_error_free    frees an error
//   rsl_guard_free    frees a guard
//   rsl_engine_free   frees the engine

#ifndef RESILIENCE_H
#define RESILIENCE_H

// Generated from ffi/ by `make header`.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// -------------------------------------------------------------------------------------------------
// What a server needs
// -------------------------------------------------------------------------------------------------

// Zero for yes, positive for a refusal or another plain no, and negative for an error.
typedef int32_t rsl_status;

// Borrowed bytes, which need no NUL at the end. `data` may be NULL if `length` is zero.
typedef struct rsl_text {
    const char *data;
    size_t length;
} rsl_text;

// The text of a NUL-terminated string. NULL gives an absent text.
static inline rsl_text rsl_str(const char *string) {
    rsl_text text = {string, 0};
    while (string && string[text.length]) text.length++;
    return text;
}

// A clock that moves only when told to, for tests and simulations.
typedef struct rsl_clock rsl_clock;

// How to open an engine. Start from `rsl_default_options()`: zero always means the default.
typedef struct rsl_options {
    // `sizeof(rsl_options)`.
    uint32_t struct_size;
    // `RSL_OPEN_` bits.
    uint32_t flags;
    // The paths of rule files, read as one set. Where the processes of a shared engine open it
    // with different versions of a rule, the newest applies.
    const struct rsl_text *files;
    size_t file_count;
    // Rules as text, in place of files. Its `data` is NULL if there is none.
    struct rsl_text text;
    // "toml", "hystrix", "sentinel", "flow", "degrade", "system", "authority", "param-flow" or
    // "isolation". Empty or "auto" tells it from the rules.
    struct rsl_text format;
    // The source that the rules belong to. Empty means "default".
    struct rsl_text source;
    // The segment to share the engine through: a name, or a path with a slash in it. Its `data`
    // is NULL for a private engine.
    struct rsl_text shared;
    // A manual clock for the engine and its sleeps, or NULL.
    const struct rsl_clock *clock;
    // With `RSL_OPEN_SEED`: fixes hashes and jitter, which makes a simulation repeatable.
    uint64_t seed;
    // How long opening, loading and creating a guard wait for another writer: 5 s.
    uint64_t lock_timeout_ns;
    // With `RSL_OPEN_GROUP`: the id of a group whose users may share the segment.
    uint32_t group;
    // Resources that have state at one time: 24,576, or twice what the rules name.
    uint32_t resources;
    // Rules, over all sources: 200,000.
    uint32_t rules;
    // Keys that are in debt or in flight at one time: 1,000,000.
    uint32_t keys;
    // Calls in flight: 131,072.
    uint32_t permits;
    // Processes attached to a shared segment: 4,087.
    uint32_t processes;
    // Bulkheads, breakers, throttles and system bounds that one call can pass through: 14.
    uint32_t holds;
    // The rows that a busy resource keeps its statistics in: one for each CPU, up to 64.
    uint32_t stripes;
} rsl_options;


#ifdef __cplusplus
#define RSL_ZERO {}
#else
#define RSL_ZERO {0}
#endif

// The options of a private engine with no rules.
static inline rsl_options rsl_default_options(void) {
    rsl_options options = RSL_ZERO;
    options.struct_size = sizeof options;
    return options;
}

// A set of rules and their state.
typedef struct rsl_engine rsl_engine;

// UTF-8 that the library allocated, with a NUL after its `length` bytes.
typedef struct rsl_string {
    char *data;
    size_t length;
} rsl_string;

// Why a function failed. A function that takes an `rsl_error **` sets it to a new error when its
// status is negative, and to NULL otherwise.
typedef struct rsl_error {
    // What the function returned.
    rsl_status status;
    // For `RSL_ERROR_RULES`: the line, counted from 1, or zero if no one line is at fault.
    uint32_t line;
    // All that there is to say, for people.
    struct rsl_string message;
    // For `RSL_ERROR_RULES`: the file. Otherwise empty.
    struct rsl_string file;
    // The message without the file and the line.
    struct rsl_string cause;
} rsl_error;

// Opens an engine. After a failure `*engine` is NULL.
rsl_status rsl_engine_open(const struct rsl_options *options,
                           struct rsl_engine **engine,
                           struct rsl_error **error);

// The way in to one resource. It follows every reload.
typedef struct rsl_guard rsl_guard;

// Makes the guard of a resource. A resource that no rule covers is admitted and measured. After
// a failure `*guard` is NULL.
rsl_status rsl_engine_guard(const struct rsl_engine *engine,
                            struct rsl_text resource,
                            struct rsl_guard **guard,
                            struct rsl_error **error);

// Which field of an `rsl_key` holds its value.
typedef int32_t rsl_key_kind;

// Neither: the call has no key at this position.
#define RSL_KEY_ABSENT 0

// `text`.
#define RSL_KEY_BYTES 1

// `integer`.
#define RSL_KEY_SIGNED 2

// `integer`, read as a `uint64_t`.
#define RSL_KEY_UNSIGNED 3

// A user, tenant or argument that calls are told apart by. 2 and "2" are one key.
typedef struct rsl_key {
    rsl_key_kind kind;
    int64_t integer;
    struct rsl_text text;
} rsl_key;

// Which calls a bulkhead or a system rule refuses first.
typedef int32_t rsl_priority;

// That of the thread, which is normal unless `rsl_thread_set_priority` has changed it.
#define RSL_PRIORITY_INHERITED 0

// Refused last.
#define RSL_PRIORITY_CRITICAL 1

// Ahead of ordinary calls.
#define RSL_PRIORITY_HIGH 2

// An ordinary call.
#define RSL_PRIORITY_NORMAL 3

// Refused first.
#define RSL_PRIORITY_LOW 4

// Which way a call goes.
typedef int32_t rsl_direction;

// To a dependency.
#define RSL_DIRECTION_OUTBOUND 0

// From outside, so that system rules apply.
#define RSL_DIRECTION_INBOUND 1

// To a request's second or later resource. System rules have counted the request and skip this
// call, and so do rules with `outbound_only` or `commands_only`.
#define RSL_DIRECTION_INBOUND_AGAIN 2

// To a dependency that a framework guards unasked. Rules with `commands_only` skip it.
#define RSL_DIRECTION_AUTOMATIC 3

// What rules may ask about a call. Start from `rsl_default_call()`.
typedef struct rsl_call {
    // `sizeof(rsl_call)`.
    uint32_t struct_size;
    // How many calls it counts as in rate limits.
    uint32_t cost;
    // The longest that it will wait for a turn. `RSL_NEVER` leaves that to the rules.
    uint64_t max_wait_ns;
    // Who is calling. Empty if nobody is named.
    struct rsl_text origin;
    // Where the call chain came into the service. Empty if that is not named.
    struct rsl_text entrance;
    // The values that keyed rules divide calls by.
    const struct rsl_key *keys;
    uint32_t key_count;
    // Not zero if it comes from outside, so that system rules apply.
    uint32_t inbound;
    // How much it matters when there is not room for all.
    rsl_priority priority;
    // For middleware, which has more to say than `inbound`. If it is not zero, it overrides that.
    rsl_direction direction;
} rsl_call;

// No time: waiting will not help, or there is no bound.
#define RSL_NEVER 18446744073709551615ull

// An outbound call of cost 1 that waits as long as the rules allow.
static inline rsl_call rsl_default_call(void) {
    rsl_call call = RSL_ZERO;
    call.struct_size = sizeof call;
    call.cost = 1;
    call.max_wait_ns = RSL_NEVER;
    return call;
}

// Names one admitted call. It is never zero, and fits in 56 bits.
typedef uint64_t rsl_permit;

// The details of an admission or a refusal. Fields that do not apply are zero.
typedef struct rsl_verdict {
    // Admitted: what ends the call.
    rsl_permit permit;
    // Admitted: how long to wait before starting the work.
    uint64_t wait_ns;
    // Admitted: how long the work may take once the wait is over. Zero if no rule says.
    uint64_t timeout_ns;
    // Refused: when to try again, or `RSL_NEVER` if no time can be given.
    uint64_t retry_after_ns;
    // Refused: the rule's id, for `rsl_guard_label`. Zero for a force or a full table.
    uint32_t rule;
} rsl_verdict;

// Asks to make a call, and never sleeps. `RSL_OK` admits it: wait for `wait_ns`, do the work, and
// give the permit to `rsl_guard_exit`. `call` may be NULL for the default call.
rsl_status rsl_guard_enter(const struct rsl_guard *guard,
                           const struct rsl_call *call,
                           struct rsl_verdict *verdict);

// Sleeps, or moves a manual clock on.
rsl_status rsl_engine_sleep(const struct rsl_engine *engine, uint64_t duration_ns);

// How a call ended.
typedef int32_t rsl_outcome;

// It worked.
#define RSL_SUCCESS 0

// It failed.
#define RSL_FAILURE 1

// It was cancelled, or its error says nothing of the dependency.
#define RSL_NEUTRAL 2

// It ran out of time, which counts as both failed and slow.
#define RSL_TIMEOUT 3

// Ends a call, from any thread. `counted`, which may be NULL, gets the outcome that was counted:
// a call that overran its timeout is a timeout however it ended. A permit that has already ended
// gives `RSL_ERROR_STALE` and changes nothing.
rsl_status rsl_guard_exit(const struct rsl_guard *guard,
                          rsl_permit permit,
                          rsl_outcome outcome,
                          rsl_outcome *counted);

// Decides whether to repeat a call that has failed `attempts` times: `RSL_OK` and the pause before
// doing so, or an `RSL_GAVE_UP_` status. Ask only for errors that are safe to retry.
// `retry_after_ns` is the pause that the server asked for, or zero. `remaining_ns` is the time
// until the caller's deadline, or `RSL_NEVER`.
rsl_status rsl_guard_retry(const struct rsl_guard *guard,
                           uint32_t attempts,
                           uint64_t retry_after_ns,
                           uint64_t remaining_ns,
                           uint64_t *pause_ns);

// The HTTP status to answer an `RSL_REFUSED_` status with: 403 for access, 429 for a limit and 503
// for the rest. Any other status gives `RSL_ERROR_ENUM`.
int32_t rsl_http_status(rsl_status refusal);

// Frees an error and its strings. NULL is left alone.
void rsl_error_free(struct rsl_error *error);

// Frees a guard. Any guard of its engine can end its permits. NULL is left alone.
void rsl_guard_free(struct rsl_guard *guard);

// Frees the handle. The engine lives on until its guards and watchers are freed too, in any
// order. NULL is left alone.
void rsl_engine_free(struct rsl_engine *engine);

// -------------------------------------------------------------------------------------------------
// Statuses, and the version of the ABI
// -------------------------------------------------------------------------------------------------

// Changes whenever a program built with an older header could break. It is in the soname.
#define RSL_ABI_VERSION 1

// It is done, or the call is admitted.
#define RSL_OK 0

// The origin is not allowed.
#define RSL_REFUSED_ACCESS 1

// The service is overloaded.
#define RSL_REFUSED_SYSTEM 2

// A breaker is open, or its probes are all out.
#define RSL_REFUSED_BREAKER 3

// Too many calls are in flight.
#define RSL_REFUSED_BULKHEAD 4

// Calls come too fast.
#define RSL_REFUSED_LIMIT 5

// One of the library's own tables is full.
#define RSL_REFUSED_CAPACITY 6

// The server has been refusing calls, or has asked for a pause.
#define RSL_REFUSED_THROTTLE 7

// The attempts are used up, or no rule allows a retry.
#define RSL_GAVE_UP_ATTEMPTS 16

// The pause before a retry would pass the deadline.
#define RSL_GAVE_UP_DEADLINE 17

// Retries already make up their share of the load.
#define RSL_GAVE_UP_BUDGET 18

// There is no such event or rule.
#define RSL_NOT_FOUND 32

// A pointer that is needed is NULL.
#define RSL_ERROR_NULL -1

// A pointer is not aligned for its type.
#define RSL_ERROR_MISALIGNED -2

// A struct_size is not set, or the struct uses fields that this library lacks.
#define RSL_ERROR_STRUCT_SIZE -3

// A value is not one of the constants of its type.
#define RSL_ERROR_ENUM -4

// A setting or a name is not valid.
#define RSL_ERROR_INVALID -5

// The storage has not been through its init function.
#define RSL_ERROR_UNINITIALIZED -6

// The permit or token has already ended, or was given out by something else.
#define RSL_ERROR_STALE -7

// The permit belongs to another process.
#define RSL_ERROR_FOREIGN -8

// The rules were not accepted, and nothing has changed.
#define RSL_ERROR_RULES -9

// A table is too small.
#define RSL_ERROR_CAPACITY -10

// The shared segment cannot be used.
#define RSL_ERROR_SEGMENT -11

// Another agent already leases for the segment.
#define RSL_ERROR_CONFLICT -12

// Another writer has held the engine's lock for too long.
#define RSL_ERROR_BUSY -13

// The engine is closed.
#define RSL_ERROR_CLOSED -14

// The engine is open for reading only.
#define RSL_ERROR_READ_ONLY -15

// The shared segment is damaged; stop its processes and remove it.
#define RSL_ERROR_DAMAGED -16

// The shared segment is full of processes; raise the option `processes`.
#define RSL_ERROR_PROCESSES -17

// The library has met a bug of its own.
#define RSL_ERROR_INTERNAL -18

// The `RSL_ABI_VERSION` that the library was built with. Compare the two after loading it.
uint32_t rsl_abi_version(void);

// The library's release, such as "1.2.3", as a static string.
const char *rsl_version(void);

// What a status means, as a static string. It is never NULL.
const char *rsl_status_message(rsl_status status);

// The name of an `RSL_REFUSED_` status in rule files and metrics, such as "limit", as a static
// string. It is empty for any other status.
const char *rsl_reason_name(rsl_status status);

// -------------------------------------------------------------------------------------------------
// The small values that the engine and the primitives both take
// -------------------------------------------------------------------------------------------------

// Whether a breaker admits calls.
typedef int32_t rsl_breaker_state;

// The resource has no breaker.
#define RSL_STATE_NONE 0

// It admits every call.
#define RSL_STATE_CLOSED 1

// It admits only its probes.
#define RSL_STATE_HALF_OPEN 2

// It admits no call.
#define RSL_STATE_OPEN 3

// The state that an operator holds a breaker in.
typedef int32_t rsl_force;

// Follow the outcomes of calls.
#define RSL_FORCE_AUTO 0

// Refuse every call.
#define RSL_FORCE_OPEN 1

// Admit every call.
#define RSL_FORCE_CLOSED 2

// -------------------------------------------------------------------------------------------------
// Text that the library hands over, and errors with their causes
// -------------------------------------------------------------------------------------------------

// Frees a string's text and empties it. NULL and an empty string are left alone.
void rsl_string_free(struct rsl_string *string);

// -------------------------------------------------------------------------------------------------
// The machine's clocks, and manual ones
// -------------------------------------------------------------------------------------------------

// Nanoseconds on a monotonic clock, for the primitives. The first call in a process may take 2 ms.
uint64_t rsl_now_ns(void);

// Like `rsl_now_ns` and cheaper, but it moves in steps of up to 10 ms and has another zero. Never
// give one primitive times from both.
uint64_t rsl_coarse_now_ns(void);

// Makes a manual clock at zero.
struct rsl_clock *rsl_clock_new(void);

// Frees the handle. Engines that use the clock keep its time. NULL is left alone.
void rsl_clock_free(struct rsl_clock *clock);

// Sets the time, forwards or back.
rsl_status rsl_clock_set(const struct rsl_clock *clock, uint64_t time_ns);

// Moves the time on.
rsl_status rsl_clock_advance(const struct rsl_clock *clock, uint64_t step_ns);

// The time, or a negative status.
int64_t rsl_clock_now_ns(const struct rsl_clock *clock);

// -------------------------------------------------------------------------------------------------
// How an engine is opened
// -------------------------------------------------------------------------------------------------

// Fail if the shared segment does not exist yet.
#define RSL_OPEN_ATTACH_ONLY 1

// Open an existing segment to read its statistics, rules and events, and change nothing.
#define RSL_OPEN_READ_ONLY 2

// Use the option `group`.
#define RSL_OPEN_GROUP 4

// Use the option `seed`.
#define RSL_OPEN_SEED 8

// -------------------------------------------------------------------------------------------------
// Opening, loading and closing an engine
// -------------------------------------------------------------------------------------------------

// Gives up the engine's memory now. It is safe while other threads make calls: its handle and
// its guards stay valid until they are freed, and give `RSL_ERROR_CLOSED`.
rsl_status rsl_engine_close(const struct rsl_engine *engine);

// Replaces one source's rules with those in some files, keeping the state of each rule that
// stays. No files clear the source. `source` and `format` are as in `rsl_options`.
rsl_status rsl_engine_load_files(const struct rsl_engine *engine,
                                 struct rsl_text source,
                                 const struct rsl_text *files,
                                 size_t file_count,
                                 struct rsl_text format,
                                 struct rsl_error **error);

// Like `rsl_engine_load_files`, from text. "[]" clears the source.
rsl_status rsl_engine_load_text(const struct rsl_engine *engine,
                                struct rsl_text source,
                                struct rsl_text text,
                                struct rsl_text format,
                                struct rsl_error **error);

// Writes the rules in force as TOML: those of one source, or of all if `source` is empty.
rsl_status rsl_engine_rules(const struct rsl_engine *engine,
                            struct rsl_text source,
                            struct rsl_string *toml,
                            struct rsl_error **error);

// Writes the names of the sources that have been loaded, with a NUL between each two.
rsl_status rsl_engine_sources(const struct rsl_engine *engine,
                              struct rsl_string *names,
                              struct rsl_error **error);

// How many times the rules have changed, in any process, or a negative status.
int64_t rsl_engine_version(const struct rsl_engine *engine);

// The time on the engine's clock, or a negative status.
int64_t rsl_engine_now_ns(const struct rsl_engine *engine);

// Deletes the shared segment that `options` names, unless a process is attached to it.
rsl_status rsl_segment_remove(const struct rsl_options *options, struct rsl_error **error);

// -------------------------------------------------------------------------------------------------
// Rules built in code, and the arguments that name rules
// -------------------------------------------------------------------------------------------------

// The type of a setting's value.
typedef int32_t rsl_value_kind;

// `text`: a name, a rate such as "100/s" or a duration such as "250ms".
#define RSL_VALUE_TEXT 0

// `number`.
#define RSL_VALUE_NUMBER 1

// True unless `number` is zero.
#define RSL_VALUE_FLAG 2

// `items`: a list of names.
#define RSL_VALUE_LIST 3

// `entries`: a table, as `overrides` is.
#define RSL_VALUE_TABLE 4

// One key of a rule and its value, as in a rule file.
typedef struct rsl_setting {
    struct rsl_text key;
    rsl_value_kind kind;
    struct rsl_text text;
    double number;
    const struct rsl_text *items;
    const struct rsl_setting *entries;
    // How many `items` or `entries` there are.
    size_t count;
} rsl_setting;

// A rule built in code.
typedef struct rsl_rule {
    // "limit", "bulkhead", "breaker", "timeout", "retry", "access", "system" or "throttle".
    struct rsl_text kind;
    const struct rsl_setting *settings;
    size_t setting_count;
} rsl_rule;

// Checks rules that were built in code, and writes them as TOML, ready to open or load.
rsl_status rsl_rules_build(const struct rsl_rule *rules,
                           size_t rule_count,
                           struct rsl_string *toml,
                           struct rsl_error **error);

// -------------------------------------------------------------------------------------------------
// Guards, and the calls that go through them
// -------------------------------------------------------------------------------------------------

// Enters and succeeds in one step. `RSL_OK` only if the call may go now. `verdict` is written
// only when it is refused. `call` and `verdict` may be NULL.
rsl_status rsl_guard_allow(const struct rsl_guard *guard,
                           const struct rsl_call *call,
                           struct rsl_verdict *verdict);

// Like `rsl_guard_exit` and cheaper, if no other thread can be using the permit at that moment.
rsl_status rsl_guard_exit_owned(const struct rsl_guard *guard,
                                rsl_permit permit,
                                rsl_outcome outcome,
                                rsl_outcome *counted);

// Counts a call as timed out while its work still runs. It keeps its seats until it exits. This
// may race with `rsl_guard_exit`, and gives `RSL_ERROR_STALE` if that came first.
rsl_status rsl_guard_time_out(const struct rsl_guard *guard, rsl_permit permit);

// Counts a fallback that was run in place of a call.
rsl_status rsl_guard_count_fallback(const struct rsl_guard *guard);

// How the rules want a resource's calls run.
typedef struct rsl_advice {
    // It holds while `rsl_engine_version` is this.
    uint64_t version;
    // The timeout now in force, or zero. It may follow response times, so use each verdict's.
    uint64_t timeout_ns;
    // Attempts in all. Zero if there is no retry rule.
    uint32_t attempts;
    // The threads of the pool to run the work in. Zero if the caller runs it.
    uint32_t pool_threads;
    // Calls that may wait for a seat. They do so before admission, so the pool needs no queue.
    uint32_t pool_queue;
    // The same for all resources that share the pool, and across reloads that resize it.
    uint32_t pool_id;
} rsl_advice;

// Writes the advice, and clears this guard's `RSL_QUICK_RULES_CHANGED`.
rsl_status rsl_guard_advice(const struct rsl_guard *guard, struct rsl_advice *advice);

// Holds the resource's breakers open or closed for every process, through reloads.
rsl_status rsl_guard_force(const struct rsl_guard *guard,
                           rsl_force force,
                           struct rsl_error **error);

// Room for any name and a NUL.
#define RSL_NAME_SIZE 513

// Room for any rule's message and a NUL.
#define RSL_MESSAGE_SIZE 1025

// A rule's words, as UTF-8 with a NUL after each.
typedef struct rsl_label {
    uint32_t name_length;
    // Zero if the rule has no message.
    uint32_t message_length;
    char name[RSL_NAME_SIZE];
    char message[RSL_MESSAGE_SIZE];
} rsl_label;

// Writes the name and the message of the rule that a refusal names, without allocating. An id
// always stands for the same words. If the resource has no such rule, they are empty and the
// status is `RSL_NOT_FOUND`.
rsl_status rsl_guard_label(const struct rsl_guard *guard, uint32_t rule, struct rsl_label *label);

// What to add to the words for a refusal whose `retry_after_ns` is `RSL_NEVER`, as a static string.
// It is empty if the refusal's status says it all.
const char *rsl_why_no_retry_time(rsl_status status);

// -------------------------------------------------------------------------------------------------
// The call path with one number for each answer, for languages in which an output pointer or a
// 64-bit argument costs as much as the decision
// -------------------------------------------------------------------------------------------------

// The answer of a `_quick` function, which is made for bindings. A negative one is a status. Any
// other is made of the `RSL_QUICK_` fields; one up to `RSL_QUICK_PERMIT` needs no more attention.
typedef int64_t rsl_quick;

// Admitted by an enter function: the mask of the short permit, which is never zero. End it exactly
// once, from one thread: used again, it may end a later call.
#define RSL_QUICK_PERMIT 2147483647

// Admitted: the call must wait for `rsl_guard_wait_quick`.
#define RSL_QUICK_WAIT 2147483648

// Admitted: the call has a timeout, which `rsl_guard_timeout_quick` gives.
#define RSL_QUICK_TIMEOUT 4294967296

// Admitted by an enter function: `rsl_guard_advice` has not been read since the rules changed, or
// ever.
#define RSL_QUICK_RULES_CHANGED 8589934592

// Ended: the mask of the `rsl_outcome` that was counted.
#define RSL_QUICK_OUTCOME 3

// In any answer: `rsl_engine_take_event` has something to give.
#define RSL_QUICK_EVENTS 2305843009213693952

// The call is refused, and every bit below `RSL_QUICK_EVENTS` has another meaning. Bits 29 to 60
// are the rule's id, and bits 26 to 28 the `RSL_REFUSED_` status. The retry time in nanoseconds
// is bits 0 to 21, times ten to the power of bits 22 to 25; a power of 15 means that there is
// none. It is exact to six digits, and rounded up.
#define RSL_QUICK_REFUSED 4611686018427387904

// `rsl_guard_enter` for the default call: a short permit and its flags, or a refusal.
rsl_quick rsl_guard_enter_quick(const struct rsl_guard *guard);

// `rsl_guard_enter_quick` with one key of text or other bytes.
rsl_quick rsl_guard_enter_bytes_quick(const struct rsl_guard *guard,
                                      const char *key,
                                      int32_t length);

// `rsl_guard_enter_quick` with one key that is a number.
rsl_quick rsl_guard_enter_integer_quick(const struct rsl_guard *guard, int64_t key);

// `rsl_guard_enter_quick` for any call. `call` may be NULL.
rsl_quick rsl_guard_enter_call_quick(const struct rsl_guard *guard, const struct rsl_call *call);

// `rsl_guard_allow` for the default call: zero, but for `RSL_QUICK_EVENTS`, or a refusal.
rsl_quick rsl_guard_allow_quick(const struct rsl_guard *guard);

// `rsl_guard_allow_quick` with one key of text or other bytes.
rsl_quick rsl_guard_allow_bytes_quick(const struct rsl_guard *guard,
                                      const char *key,
                                      int32_t length);

// `rsl_guard_allow_quick` with one key that is a number.
rsl_quick rsl_guard_allow_integer_quick(const struct rsl_guard *guard, int64_t key);

// `rsl_guard_allow_quick` for any call. `call` may be NULL.
rsl_quick rsl_guard_allow_call_quick(const struct rsl_guard *guard, const struct rsl_call *call);

// Ends a call by its short permit, and answers with the outcome that was counted.
rsl_quick rsl_guard_exit_quick(const struct rsl_guard *guard, int32_t permit, rsl_outcome outcome);

// `rsl_guard_exit_quick` with `RSL_SUCCESS`.
rsl_quick rsl_guard_succeed_quick(const struct rsl_guard *guard, int32_t permit);

// `rsl_guard_exit_quick` with `RSL_FAILURE`.
rsl_quick rsl_guard_fail_quick(const struct rsl_guard *guard, int32_t permit);

// `rsl_guard_exit_quick` with `RSL_NEUTRAL`.
rsl_quick rsl_guard_cancel_quick(const struct rsl_guard *guard, int32_t permit);

// The nanoseconds that a call must still wait before its work, or a negative status.
int64_t rsl_guard_wait_quick(const struct rsl_guard *guard, int32_t permit);

// The nanoseconds that a call's work may take, zero if no rule says, or a negative status.
int64_t rsl_guard_timeout_quick(const struct rsl_guard *guard, int32_t permit);

// The `rsl_permit` of a call that is in flight, or a negative status. Use it in place of the short
// permit where a timer and the work may race to end the call.
int64_t rsl_guard_lengthen_quick(const struct rsl_guard *guard, int32_t permit);

// Unpacks an answer that has `RSL_QUICK_REFUSED`, and returns its `RSL_REFUSED_` status.
rsl_status rsl_quick_refusal(rsl_quick refusal, struct rsl_verdict *verdict);

// -------------------------------------------------------------------------------------------------
// The parts of a protected call: its beginning, and the decision at the end of each attempt
// -------------------------------------------------------------------------------------------------

// Admitted by a begin function: a bulkhead wants blocking work run on a pool's thread.
#define RSL_QUICK_POOL 17179869184

// From a begin function, with no permit: a bulkhead is full and lets calls wait. Nothing has been
// taken or counted. See `rsl_guard_join_queue`.
#define RSL_QUICK_QUEUE 34359738368

// The most pooled calls of one resource to run at once without `RSL_QUICK_POOL`, so that a
// dependency that hangs cannot take all of a process's threads.
#define RSL_MAX_POOL_THREADS 1024

// What is known of an attempt: one `RSL_END_` value, and any of the flags that follow those.
typedef uint32_t rsl_facts;

// The work returned a value.
#define RSL_END_RETURNED 0

// The work raised an error, or returned a result that the code calls bad.
#define RSL_END_RAISED 1

// The work raised an error that the code ignores.
#define RSL_END_IGNORED 2

// Another guard's refusal came out of the work.
#define RSL_END_INNER_REFUSAL 3

// The timeout rule's time ran out, or that of the work's own client.
#define RSL_END_TIMED_OUT 4

// The caller's deadline passed.
#define RSL_END_DEADLINE 5

// The caller cancelled the call, or dropped its permit.
#define RSL_END_CANCELLED 6

// The work never began: it was refused, or time ran out first.
#define RSL_END_NOT_STARTED 7

// The server declined the work in a way that says nothing of its health, as with 429.
#define RSL_END_DECLINED 8

// A server's client disconnected. Unlike a cancellation, it is never taken for a deadline.
#define RSL_END_CLIENT_LEFT 9

// The work made another guard's call, whose deadline passed before it could begin, and let that
// error out.
#define RSL_END_INNER_DEADLINE 10

// The code says that the work may be repeated after this.
#define RSL_SAFE_TO_RETRY 16

// There is a fallback to run.
#define RSL_HAS_FALLBACK 32

// The work goes on without its caller, and keeps its seats. When it ends, give its permit to
// `rsl_guard_exit` with the outcome that was answered. Only a timeout counts before that.
#define RSL_STILL_RUNNING 64

// The server refused the call for its load, as with 429 or 503. A Retry-After implies it.
#define RSL_PUSHED_BACK 128

// After an attempt: pause, and make another.
#define RSL_NEXT_RETRY 4

// After an attempt: run the fallback, which has been counted.
#define RSL_NEXT_FALL_BACK 8

// After an attempt: its permit had already ended, or the engine is closed. Nothing was counted.
#define RSL_QUICK_STALE 16

// The pause in nanoseconds is `(answer & ~RSL_QUICK_EVENTS) >> RSL_NEXT_PAUSE_SHIFT`.
#define RSL_NEXT_PAUSE_SHIFT 8

// `rsl_guard_enter_quick` for a call that is willing to wait for a seat. It never blocks. It may
// give `RSL_QUICK_POOL` or `RSL_QUICK_QUEUE`, and never gives `RSL_QUICK_RULES_CHANGED`.
rsl_quick rsl_guard_begin_quick(const struct rsl_guard *guard);

// `rsl_guard_begin_quick` with one key that is a number.
rsl_quick rsl_guard_begin_integer_quick(const struct rsl_guard *guard, int64_t key);

// `rsl_guard_begin_quick` for any call. `call` may be NULL.
rsl_quick rsl_guard_begin_call_quick(const struct rsl_guard *guard, const struct rsl_call *call);

// Ends an attempt and says what follows: the outcome that was counted (`RSL_QUICK_OUTCOME`), with
// `RSL_NEXT_RETRY`, `RSL_NEXT_FALL_BACK`, or neither if the attempt's result is the call's.
//
// `permit` is zero if it was not admitted. `attempts` counts from 1, `retry_after_ns` is the pause
// that the server asked for or zero, and `remaining_ns` is the time until the caller's deadline or
// `RSL_NEVER`. Only bad arguments give a negative status: see `RSL_QUICK_STALE`.
rsl_quick rsl_guard_end_attempt(const struct rsl_guard *guard,
                                rsl_permit permit,
                                rsl_facts facts,
                                uint32_t attempts,
                                uint64_t retry_after_ns,
                                uint64_t remaining_ns);

// `rsl_guard_end_attempt` with a short permit, or zero.
rsl_quick rsl_guard_end_attempt_quick(const struct rsl_guard *guard,
                                      int32_t permit,
                                      rsl_facts facts,
                                      uint32_t attempts,
                                      uint64_t retry_after_ns,
                                      uint64_t remaining_ns);

// `rsl_guard_end_attempt_quick` for a caller that gave up: `RSL_END_CANCELLED`, and nothing to follow.
rsl_quick rsl_guard_give_up_quick(const struct rsl_guard *guard,
                                  int32_t permit);

// Before `RSL_END_INNER_REFUSAL`, says which guard and rule made that refusal. Otherwise it is taken
// to be this thread's last. If a breaker refuses a call inside its own probe, that probe passes.
rsl_status rsl_guard_recall_refusal(const struct rsl_guard *refuser,
                                    uint32_t rule);

// Says that a call's work begins only now, as on a pool's thread. Its time and its timeout start
// again.
rsl_status rsl_guard_start_work(const struct rsl_guard *guard, rsl_permit permit);

// Stops a call's time and its timeout, for a wait that is not the dependency's, such as that between
// two reads of a response. A paused call may be ended. Pauses do not nest.
rsl_status rsl_guard_pause(const struct rsl_guard *guard,
                           rsl_permit permit);

// Lets a call's time run on, if it is paused.
rsl_status rsl_guard_resume(const struct rsl_guard *guard, rsl_permit permit);

// 1 the first time that it is asked of this resource and engine in this process, then 0, or a
// negative status. It keeps the warning about a timeout that can interrupt nothing to one line.
int32_t rsl_guard_should_warn(const struct rsl_guard *guard);

// -------------------------------------------------------------------------------------------------
// Calls that are like a kept one but for their key and cost, for languages in which filling in an
// `rsl_call` costs more than the decision
// -------------------------------------------------------------------------------------------------

// `rsl_guard_enter_call_quick` with `cost` in place of the call's cost, and with one key of bytes
// in place of its keys unless `key` is NULL. `call` is only read, so threads may share it.
rsl_quick rsl_guard_enter_like_quick(const struct rsl_guard *guard,
                                     const struct rsl_call *call,
                                     const char *key,
                                     int32_t length,
                                     uint32_t cost);

// `rsl_guard_begin_call_quick` with the arguments of `rsl_guard_enter_like_quick`.
rsl_quick rsl_guard_begin_like_quick(const struct rsl_guard *guard,
                                     const struct rsl_call *call,
                                     const char *key,
                                     int32_t length,
                                     uint32_t cost);

// `rsl_guard_allow_call_quick` with the arguments of `rsl_guard_enter_like_quick`.
rsl_quick rsl_guard_allow_like_quick(const struct rsl_guard *guard,
                                     const struct rsl_call *call,
                                     const char *key,
                                     int32_t length,
                                     uint32_t cost);

// `rsl_guard_begin_like_quick` with a cost of 1, for a request whose guard was chosen by reading
// the rules of `version`. Under any other, nothing is taken or counted, and the whole answer is
// `RSL_QUICK_RULES_CHANGED`. `RSL_NEVER` stands for every version.
rsl_quick rsl_guard_begin_request_quick(const struct rsl_guard *guard,
                                        const struct rsl_call *call,
                                        const char *key,
                                        int32_t length,
                                        uint64_t version);

// -------------------------------------------------------------------------------------------------
// Waiting for a seat in a bulkhead that has a `queue` or a `max_wait`
// -------------------------------------------------------------------------------------------------

// Tells an event loop, or one thread, which waiters to ask about. It serves any engines.
typedef struct rsl_notifier rsl_notifier;

// Like `rsl_guard_enter`, and it blocks while it waits for a seat in a bulkhead with a `queue` or a
// `max_wait`. `remaining_ns` is the time until the caller's deadline, or `RSL_NEVER`.
rsl_status rsl_guard_enter_waiting(const struct rsl_guard *guard,
                                   const struct rsl_call *call,
                                   uint64_t remaining_ns,
                                   struct rsl_verdict *verdict);

// Puts a call in line for a seat, without blocking, and answers with its waiter's id or a negative
// status. The id is above zero, and is never used again in the process.
//
// The call is copied, and may be NULL. It waits no longer than the bulkhead, its `max_wait_ns` and
// `remaining_ns` allow, and is then refused. `notifier`, which may be NULL, is given the id
// whenever `rsl_guard_await_seat` may have an answer, perhaps before this returns.
int64_t rsl_guard_join_queue(const struct rsl_guard *guard,
                             const struct rsl_call *call,
                             uint64_t remaining_ns,
                             const struct rsl_notifier *notifier);

// Blocks for at most `block_ns` of real time, and answers as `rsl_guard_begin_quick` does:
// `RSL_QUICK_QUEUE` means that the call still waits, and anything else ends the waiter. `guard` is
// the one that it joined through.
rsl_quick rsl_guard_await_seat(const struct rsl_guard *guard, int64_t waiter, uint64_t block_ns);

// Ends a waiter, from any thread, and gives back any seat that it has been given meanwhile. One
// that has already ended gives `RSL_ERROR_STALE`.
rsl_status rsl_guard_leave_queue(const struct rsl_guard *guard, int64_t waiter);

// Makes a notifier. A forked child needs one of its own. It gives `RSL_ERROR_CAPACITY`, and a NULL
// `*notifier`, if the process has no descriptor to spare.
rsl_status rsl_notifier_new(struct rsl_notifier **notifier);

// Frees a notifier, which no thread may be blocked in. Its waiters stay. NULL is left alone.
void rsl_notifier_free(struct rsl_notifier *notifier);

// A descriptor that is readable while there are ids to take, or a negative status. Never read or
// close it. Windows has none, and gives `RSL_ERROR_INVALID`: block a thread in `rsl_notifier_take`.
int32_t rsl_notifier_fd(const struct rsl_notifier *notifier);

// The id of a waiter to give to `rsl_guard_await_seat`, zero if there is none within `block_ns`, or a
// negative status. The waiter may have ended since, or may have to go on waiting.
int64_t rsl_notifier_take(const struct rsl_notifier *notifier,
                          uint64_t block_ns);

// Keeps back the next id that the calling thread would give to `notifier`, as when it ends a call.
// Call it again on that thread, with NULL, for that id or zero. A runtime can then wake the waiter
// itself, which is quicker than through the thread that takes ids.
int64_t rsl_notifier_intercept(const struct rsl_notifier *notifier);

// -------------------------------------------------------------------------------------------------
// Quotas: what a key has left, a call's true cost, and the headers that tell a client
// -------------------------------------------------------------------------------------------------

// Where a call stands with one limit.
typedef struct rsl_quota {
    // The most cost that the limit admits at once: a window's count, or a bucket's burst.
    uint64_t limit;
    // The cost that it would admit now.
    uint64_t remaining;
    // The time until all of the limit is back.
    uint64_t reset_after_ns;
    // A window's period, or the time that a bucket takes to refill.
    uint64_t period_ns;
    // Of several calls' quotas, the tightest is that for which this is greatest.
    uint64_t tightness;
    // The rule's id, for `rsl_guard_label`.
    uint32_t rule;
} rsl_quota;

// Writes where `call` stands with the limit that has the id `rule`, such as one that has refused
// it. With zero, or a rule that is no limit of the call, that is its tightest limit: the one with
// the least remaining. It takes nothing. `RSL_NOT_FOUND` if no limit applies. `call` may be NULL.
rsl_status rsl_guard_quota(const struct rsl_guard *guard,
                           const struct rsl_call *call,
                           uint32_t rule,
                           struct rsl_quota *quota);

// Makes `cost` the true cost of a call that has not yet ended. More goes into debt, and less comes
// back. `call` is as it was admitted, and may be NULL. A later charge replaces this one.
rsl_status rsl_guard_charge(const struct rsl_guard *guard,
                            rsl_permit permit,
                            const struct rsl_call *call,
                            uint32_t cost);

// Forgets what the key or origin of `call` owes to each limit that is divided by it.
// `RSL_NOT_FOUND` if there is no such limit.
rsl_status rsl_guard_reset(const struct rsl_guard *guard, const struct rsl_call *call);

// Which headers to send: one of the `RSL_HEADERS_` values, or their sum.
typedef uint32_t rsl_header_style;

// `RateLimit-Policy` and `RateLimit`, of the IETF's draft.
#define RSL_HEADERS_IETF 1

// `X-RateLimit-Limit`, `X-RateLimit-Remaining`, and `X-RateLimit-Reset` in seconds from now.
#define RSL_HEADERS_LEGACY 2

// A header, in printable ASCII with a NUL after its name and its value.
typedef struct rsl_header {
    uint32_t name_length;
    uint32_t value_length;
    char name[24];
    char value[200];
} rsl_header;

// The headers of one response. Items past `count` are empty.
typedef struct rsl_headers {
    // If a request makes calls to several resources, send the headers for which this is greatest.
    // It is at most `INT64_MAX`, and zero if there are none.
    uint64_t tightness;
    uint32_t count;
    struct rsl_header items[5];
} rsl_headers;

// Writes the headers that tell a client the quota of `call`, or none if no limit applies. `rule` and
// `retry_after_ns` are those of its refusal, or zero if it was admitted. `call` may be NULL.
rsl_status rsl_guard_quota_headers(const struct rsl_guard *guard,
                                   const struct rsl_call *call,
                                   uint32_t rule,
                                   uint64_t retry_after_ns,
                                   rsl_header_style style,
                                   struct rsl_headers *headers);

// -------------------------------------------------------------------------------------------------
// The log of breaker transitions and reloads
// -------------------------------------------------------------------------------------------------

// What an event tells of.
typedef int32_t rsl_event_kind;

// A breaker changed state.
#define RSL_EVENT_BREAKER 1

// New rules came into force.
#define RSL_EVENT_RELOAD 2

// Something that happened, in any process of the engine. Fields that do not apply are zero.
typedef struct rsl_event {
    // How many events came before it. The log keeps the last 256, so a slow reader sees a gap.
    uint64_t number;
    // When, on the engine's clock.
    uint64_t time_ns;
    // A reload: the engine's version from then on.
    uint64_t version;
    rsl_event_kind kind;
    // A breaker: its states before and after.
    rsl_breaker_state before;
    rsl_breaker_state after;
    uint32_t resource_length;
    uint32_t rule_length;
    // A breaker: the names of its resource and its rule, each with a NUL after it.
    char resource[RSL_NAME_SIZE];
    char rule[RSL_NAME_SIZE];
} rsl_event;

// How many events there have been, or a negative status. It costs one load.
int64_t rsl_engine_event_count(const struct rsl_engine *engine);

// Writes the oldest event from number `first` on that the log still has, or gives `RSL_NOT_FOUND`.
rsl_status rsl_engine_event(const struct rsl_engine *engine,
                            uint64_t first,
                            struct rsl_event *event);

// Writes the oldest event since the engine was opened that has not been taken through this
// handle, or gives `RSL_NOT_FOUND`. Threads that race get different events.
rsl_status rsl_engine_take_event(const struct rsl_engine *engine, struct rsl_event *event);

// -------------------------------------------------------------------------------------------------
// What all HTTP adapters share
// -------------------------------------------------------------------------------------------------

// The value of a Retry-After header: whole seconds, rounded up. Zero means that there is to be no
// such header, and is the answer only for `RSL_NEVER`.
uint64_t rsl_http_retry_after_seconds(uint64_t retry_after_ns);

// 1 if a response counts against its server in a breaker (5xx but 501 and 505), else 0.
int32_t rsl_http_is_failure(int32_t status);

// 1 if the same request may get a better response later (408, 429, 502, 503 and 504), else 0.
int32_t rsl_http_is_retryable(int32_t status);

// 1 if a request with this method may be sent twice, else 0. Text that cannot be read gives 0.
int32_t rsl_http_is_idempotent(struct rsl_text method);

// How a response counts, for its server and for its client: a failure as `rsl_http_is_failure`
// says, neutral for 408, 429 and 499, and otherwise a success.
rsl_outcome rsl_http_outcome(int32_t status);

// 1 if a response asks its client to send less (429 and 503), else 0.
int32_t rsl_http_is_overload(int32_t status);

// The wait that a Retry-After header asks for, or zero if it is unreadable or already over. `date`
// is the response's Date header, or empty.
uint64_t rsl_http_retry_after_ns(const char *value,
                                 size_t value_length,
                                 const char *date,
                                 size_t date_length);

// The proxies whose word on a client's address is believed.
typedef struct rsl_http_proxies rsl_http_proxies;

// Reads addresses, networks such as "10.0.0.0/8", and the words "loopback" and "private", with
// commas between them. After a failure `*proxies` is NULL.
rsl_status rsl_http_proxies_new(struct rsl_text list,
                                struct rsl_http_proxies **proxies,
                                struct rsl_error **error);

// Frees a list of proxies. NULL is left alone.
void rsl_http_proxies_free(struct rsl_http_proxies *proxies);

// Room for any client's key.
#define RSL_HTTP_KEY_SIZE 64

// Writes the key of a request's client to `key`, which has `RSL_HTTP_KEY_SIZE` bytes, with no NUL.
// Gives its length, zero if nothing says who the client is, or an error. The key is an IPv4 address
// or an IPv6 /64. `forwarded` is all the lines of the header that the proxies write, joined with
// commas. It is read only if `peer` is one of `proxies`, which may be NULL, or is on a Unix socket.
int32_t rsl_http_client_key(const struct rsl_http_proxies *proxies,
                            const char *peer,
                            size_t peer_length,
                            const char *forwarded,
                            size_t forwarded_length,
                            char *key);

// Writes the resource of an outgoing request to `name`, which has `RSL_NAME_SIZE` bytes, with no
// NUL, and gives its length or an error. It is the URL's authority in lower case, with no user, no
// final dot, and a port only if that is not the scheme's own.
int32_t rsl_http_host(const char *scheme,
                      size_t scheme_length,
                      const char *authority,
                      size_t authority_length,
                      char *name);

// Room for any problem document and a NUL.
#define RSL_HTTP_BODY_SIZE 6400

// The answer to a request that was not served. Send it with "Content-Type:
// application/problem+json" and "X-Content-Type-Options: nosniff".
typedef struct rsl_http_response {
    int32_t status;
    uint32_t body_length;
    // The value of Retry-After. Zero if there is to be no such header.
    uint64_t retry_after_seconds;
    // A problem document (RFC 9457), with a NUL after it.
    char body[RSL_HTTP_BODY_SIZE];
} rsl_http_response;

// Writes the answer to a request that was not admitted. `why` is an `RSL_REFUSED_` status, or an
// error, which gives 503. `message` is the rule's, or empty.
rsl_status rsl_http_refusal(rsl_status why,
                            uint64_t retry_after_ns,
                            const char *message,
                            size_t message_length,
                            struct rsl_http_response *response);

// Writes the answer to a request whose handler gave up at its timeout and has sent nothing: 504.
rsl_status rsl_http_timed_out(struct rsl_http_response *response);

// -------------------------------------------------------------------------------------------------
// Which resources a server's request is a call to
// -------------------------------------------------------------------------------------------------

// Finds the resources of one middleware's requests. It follows every reload.
typedef struct rsl_http_routes rsl_http_routes;

// `exempt` lists the routes that are never guarded, with a NUL between each two. After a failure
// `*routes` is NULL.
rsl_status rsl_http_routes_new(const struct rsl_engine *engine,
                               struct rsl_text exempt,
                               struct rsl_http_routes **routes,
                               struct rsl_error **error);

// Frees what `rsl_http_routes_new` made. NULL is left alone.
void rsl_http_routes_free(struct rsl_http_routes *routes);

// What a middleware knows of a request.
typedef struct rsl_http_request {
    struct rsl_text method;
    // Its Host header.
    struct rsl_text host;
    // Its path as the client wrote it, without the query.
    struct rsl_text path;
    // The route that the framework gave, and then those that lead to it, with a NUL between each
    // two. It is empty if there is none, and never text that a client chose.
    struct rsl_text routes;
    // Not zero if a router that cannot be asked may lie behind those.
    uint32_t may_go_on;
    // The most segments that are stripped from the path on its way to that router.
    uint32_t prefix_segments;
} rsl_http_request;

// What `rsl_http_routes_find` has found.
typedef struct rsl_http_found {
    // The bytes that the names take. Zero means that the request is exempt.
    size_t length;
    // How many of the first names are guesses from the path.
    uint32_t guess_count;
    // Not zero if there are guesses, or if rules need a route and there is none. Tell the program.
    uint32_t is_unsure;
    // The most segments that any guess takes to be stripped.
    uint32_t prefix_segments;
} rsl_http_found;

// Writes the resources that a request is a call to, each with a NUL after it. If they take more
// than `capacity` bytes, ask again with room for `found->length`.
rsl_status rsl_http_routes_find(const struct rsl_http_routes *routes,
                                const struct rsl_http_request *request,
                                char *names,
                                size_t capacity,
                                struct rsl_http_found *found);

// What a middleware has found out about a route.
typedef uint32_t rsl_route_mark;

// The router that can be asked has it, so it is never a guess.
#define RSL_ROUTE_VISIBLE 1

// Another middleware guards it, nearer to its handler, so this one must not.
#define RSL_ROUTE_GUARDED_INSIDE 2

// Marks a route, for the requests that have this method.
rsl_status rsl_http_routes_mark(const struct rsl_http_routes *routes,
                                struct rsl_text method,
                                struct rsl_text route,
                                rsl_route_mark mark);

// -------------------------------------------------------------------------------------------------
// What gRPC's status codes mean for a protected call
// -------------------------------------------------------------------------------------------------

// The gRPC code to answer a call that was not admitted with: PERMISSION_DENIED for access,
// RESOURCE_EXHAUSTED for a limit, and UNAVAILABLE for any other refusal or error.
int32_t rsl_grpc_code(rsl_status why);

// How a call that ended with a code counts. UNKNOWN, INTERNAL, UNAVAILABLE and DATA_LOSS are
// failures, DEADLINE_EXCEEDED is a timeout, and CANCELLED and RESOURCE_EXHAUSTED are neutral.
rsl_outcome rsl_grpc_outcome(int32_t code);

// 1 if a code asks the client to send less (RESOURCE_EXHAUSTED and UNAVAILABLE), else 0.
int32_t rsl_grpc_is_overload(int32_t code);

// 1 if the same call may do better later, else 0: after UNAVAILABLE, and after RESOURCE_EXHAUSTED
// if the server sent the trailer grpc-retry-pushback-ms.
int32_t rsl_grpc_is_retryable(int32_t code, int32_t has_pushback);

// -------------------------------------------------------------------------------------------------
// Priorities that nested calls inherit, and servers that push back
// -------------------------------------------------------------------------------------------------

// Sets the priority that this thread's calls inherit, and returns the one to put back afterwards,
// or a negative status. `RSL_PRIORITY_INHERITED` only asks. A thread starts at normal.
rsl_priority rsl_thread_set_priority(rsl_priority priority);

// Tells the resource's throttles that the server refused this call for its load, as with 429 or
// 503. `retry_after_ns` is the pause that it asked for, or zero. End the permit afterwards.
rsl_status rsl_guard_push_back(const struct rsl_guard *guard,
                               rsl_permit permit,
                               uint64_t retry_after_ns);

// -------------------------------------------------------------------------------------------------
// Statistics: one resource's as a struct, and a whole engine's as text
// -------------------------------------------------------------------------------------------------

// What one resource has seen, over all the processes of its engine.
typedef struct rsl_stats {
    // Set it to `sizeof(rsl_stats)` before the call. It comes back as the bytes that were written.
    uint32_t struct_size;
    // The most open of its breakers, with any force applied.
    rsl_breaker_state breaker;
    // The operator's force.
    rsl_force forced;
    uint32_t in_flight;
    // Totals since the resource was added.
    uint64_t admitted;
    uint64_t succeeded;
    uint64_t failed;
    uint64_t cancelled;
    uint64_t timed_out;
    uint64_t refused_access;
    uint64_t refused_system;
    uint64_t refused_breaker;
    uint64_t refused_bulkhead;
    uint64_t refused_limit;
    uint64_t refused_capacity;
    // Admitted calls that a shadow rule would have refused.
    uint64_t shadowed;
    // Retries granted, and those that the budget did not allow.
    uint64_t retries;
    uint64_t retries_denied;
    uint64_t fallbacks;
    // Calls ended on behalf of a dead process.
    uint64_t recovered;
    // Times that a breaker changed to each state.
    uint64_t breaker_opened;
    uint64_t breaker_half_opened;
    uint64_t breaker_closed;
    // The sum of the response times of all ended calls but the cancelled ones.
    uint64_t total_time_ns;
    // Calls in the last whole second. Timeouts count as failed.
    uint64_t recent_admitted;
    uint64_t recent_refused;
    uint64_t recent_succeeded;
    uint64_t recent_failed;
    // Response times, or `RSL_NEVER` if no call has ended. Quantiles are within 6.25%.
    uint64_t mean_ns;
    uint64_t p50_ns;
    uint64_t p90_ns;
    uint64_t p99_ns;
    uint64_t p999_ns;
    // The total of calls that a throttle held back.
    uint64_t refused_throttle;
    // The present size of its smallest bulkhead with `max = "auto"`. Zero if it has none.
    uint64_t auto_max;
} rsl_stats;

// Writes what a resource has seen. Reading takes no lock and stalls no call.
rsl_status rsl_guard_stats(const struct rsl_guard *guard,
                           struct rsl_stats *stats,
                           struct rsl_error **error);

// Writes any quantile, from 0 to 1, of a resource's response times, or `RSL_NEVER` if no call has
// ended.
rsl_status rsl_guard_quantile(const struct rsl_guard *guard,
                              double quantile,
                              uint64_t *time_ns,
                              struct rsl_error **error);

// How many buckets `rsl_guard_histogram` writes.
#define RSL_HISTOGRAM_BUCKETS 20

// One bucket of a cumulative histogram of response times.
typedef struct rsl_histogram_bucket {
    uint64_t edge_ns;
    // The calls that took less than the edge.
    uint64_t count;
} rsl_histogram_bucket;

// Writes the `RSL_HISTOGRAM_BUCKETS` buckets that the Prometheus text has for a resource.
rsl_status rsl_guard_histogram(const struct rsl_guard *guard,
                               struct rsl_histogram_bucket *buckets,
                               struct rsl_error **error);

// Writes what every resource and rule has seen, as JSON.
rsl_status rsl_engine_stats_json(const struct rsl_engine *engine,
                                 struct rsl_string *text,
                                 struct rsl_error **error);

// Writes what every resource and rule has seen, in Prometheus's text format.
rsl_status rsl_engine_stats_prometheus(const struct rsl_engine *engine,
                                       struct rsl_string *text,
                                       struct rsl_error **error);

// -------------------------------------------------------------------------------------------------
// Following a rule file
// -------------------------------------------------------------------------------------------------

// A thread that reloads a file whenever it changes. A forked child starts a thread of its own
// when it first uses the engine or polls the watcher.
typedef struct rsl_watcher rsl_watcher;

// Loads a file into a source now, and starts a thread that does so after each change. A bad file
// leaves the rules as they were. `source` and `format` are as in `rsl_options`. After a failure
// `*watcher` is NULL.
rsl_status rsl_engine_watch(const struct rsl_engine *engine,
                            struct rsl_text source,
                            struct rsl_text file,
                            struct rsl_text format,
                            struct rsl_watcher **watcher,
                            struct rsl_error **error);

// Gives the error of the last change that was refused since the previous poll, or `RSL_OK`. A
// change that was applied shows as an `RSL_EVENT_RELOAD`.
rsl_status rsl_watcher_poll(const struct rsl_watcher *watcher, struct rsl_error **error);

// Stops the thread, waits for it, and frees the watcher. NULL is left alone.
void rsl_watcher_free(struct rsl_watcher *watcher);

// -------------------------------------------------------------------------------------------------
// Keeping a Rust value in a C program's memory, and the tokens that such values give out
// -------------------------------------------------------------------------------------------------

// Every primitive must lie at a multiple of this. The compiler sees to it, except on 32-bit x86.
#define RSL_ALIGNMENT 8

// Why an init function gave `RSL_ERROR_INVALID`: static text with no NUL, to print with "%.*s".
typedef struct rsl_cause {
    const char *data;
    int32_t length;
} rsl_cause;

// One call's admission by a breaker or a bulkhead. Ending the call empties the token, so that
// ending it again gives `RSL_ERROR_STALE`. Keep one copy of it: ending a second copy would free
// another call's seat.
typedef struct rsl_token {
    uint64_t opaque[3];
} rsl_token;

// -------------------------------------------------------------------------------------------------
// The token bucket, the pacer and the sliding window, each with or without a warm-up
// -------------------------------------------------------------------------------------------------

// The settings of a rate limiter.
typedef struct rsl_limit_config {
    // `sizeof(rsl_limit_config)`.
    uint32_t struct_size;
    // With a warm-up, a cold limiter runs at its rate divided by this. Zero means 3.
    uint32_t cold_factor;
    // The rate is `count` calls in each `period_ns`.
    uint64_t count;
    uint64_t period_ns;
    // The tokens that a bucket holds: at least 1. A window needs zero.
    uint64_t burst;
    // The longest that `rsl_bucket_reserve` tells a call to wait. The others need zero.
    uint64_t max_wait_ns;
    // How long the ramp from cold takes under full load. Zero for no warm-up.
    uint64_t warm_up_ns;
} rsl_limit_config;

// A token bucket, which admits at most burst + rate x time. With a `max_wait_ns` it is also a
// pacer (a leaky bucket), which spaces calls evenly.
typedef struct rsl_bucket {
    uint64_t opaque[13];
} rsl_bucket;

// Makes a full bucket. `cause` may be NULL, as in every init function.
rsl_status rsl_bucket_init(struct rsl_bucket *bucket,
                           const struct rsl_limit_config *config,
                           struct rsl_cause *cause);

// Takes `cost` tokens if they are there now. Otherwise it gives `RSL_REFUSED_LIMIT` and writes
// `retry_after_ns`, which may be NULL, as in every primitive.
rsl_status rsl_bucket_take(struct rsl_bucket *bucket,
                           uint64_t now_ns,
                           uint32_t cost,
                           uint64_t *retry_after_ns);

// Reserves a turn and writes how long to wait for it, unless that is longer than `max_wait_ns` or
// than the bucket allows.
rsl_status rsl_bucket_reserve(struct rsl_bucket *bucket,
                              uint64_t now_ns,
                              uint32_t cost,
                              uint64_t max_wait_ns,
                              uint64_t *wait_ns,
                              uint64_t *retry_after_ns);

// Writes the whole tokens that can be taken now, and the time until the bucket is full.
rsl_status rsl_bucket_level(struct rsl_bucket *bucket,
                            uint64_t now_ns,
                            uint64_t *remaining,
                            uint64_t *reset_after_ns);

// A sliding window of 20 buckets, which admits at most `count` calls in any span of `period_ns`.
typedef struct rsl_window {
    uint64_t opaque[55];
} rsl_window;

// Makes an empty window.
rsl_status rsl_window_init(struct rsl_window *window,
                           const struct rsl_limit_config *config,
                           struct rsl_cause *cause);

// Counts `cost` calls if they fit, or gives `RSL_REFUSED_LIMIT`.
rsl_status rsl_window_take(struct rsl_window *window,
                           uint64_t now_ns,
                           uint32_t cost,
                           uint64_t *retry_after_ns);

// Writes the calls that still count at `now_ns`.
rsl_status rsl_window_count(struct rsl_window *window, uint64_t now_ns, uint64_t *count);

// -------------------------------------------------------------------------------------------------
// The circuit breaker
// -------------------------------------------------------------------------------------------------

// What opens a breaker, and so what its `threshold` means.
typedef int32_t rsl_trip;

// This many billionths of the window's calls failed.
#define RSL_TRIP_ERROR_RATIO 1

// This many of the window's calls failed.
#define RSL_TRIP_ERROR_COUNT 2

// This many calls in a row failed.
#define RSL_TRIP_CONSECUTIVE_ERRORS 3

// This many billionths of the window's calls took longer than `slow_after_ns`.
#define RSL_TRIP_SLOW_RATIO 4

// A breaker's settings. From `min_calls` on, zero means the default.
typedef struct rsl_breaker_config {
    // `sizeof(rsl_breaker_config)`.
    uint32_t struct_size;
    rsl_trip trip;
    uint32_t threshold;
    // Not zero to open above the threshold, not at it.
    uint32_t strict;
    // For `RSL_TRIP_SLOW_RATIO`.
    uint64_t slow_after_ns;
    // Calls that the window must hold before it can open: 20 for a ratio, else 1.
    uint32_t min_calls;
    // Calls admitted while half-open, which must all succeed: 1.
    uint32_t probes;
    // How far back it looks: 10 s, and then `min_calls` bad calls in a row also open a ratio
    // breaker, however slowly they come.
    uint64_t window_ns;
    // How long it stays open before it probes: 5 s.
    uint64_t open_for_ns;
    // When probes that have not reported give up their places: 30 s.
    uint64_t probe_timeout_ns;
} rsl_breaker_config;

// A circuit breaker whose window has 10 buckets.
typedef struct rsl_breaker {
    uint64_t opaque[32];
} rsl_breaker;

// Makes a closed breaker.
rsl_status rsl_breaker_init(struct rsl_breaker *breaker,
                            const struct rsl_breaker_config *config,
                            struct rsl_cause *cause);

// Asks to make a call, and writes its token. `RSL_REFUSED_BREAKER` leaves the token empty.
rsl_status rsl_breaker_enter(struct rsl_breaker *breaker,
                             uint64_t now_ns,
                             struct rsl_token *token,
                             uint64_t *retry_after_ns);

// Reports how a call ended at `now_ns`.
rsl_status rsl_breaker_exit(struct rsl_breaker *breaker,
                            struct rsl_token *token,
                            rsl_outcome outcome,
                            uint64_t now_ns);

// Writes the state that calls meet.
rsl_status rsl_breaker_get_state(struct rsl_breaker *breaker, rsl_breaker_state *state);

// Holds the breaker open or closed, or lets it go.
rsl_status rsl_breaker_force(struct rsl_breaker *breaker, rsl_force force);

// -------------------------------------------------------------------------------------------------
// The bulkhead
// -------------------------------------------------------------------------------------------------

// A bound on the calls in flight.
typedef struct rsl_bulkhead {
    uint64_t opaque[3];
} rsl_bulkhead;

// Makes a bulkhead with `max` free seats.
rsl_status rsl_bulkhead_init(struct rsl_bulkhead *bulkhead, uint32_t max, struct rsl_cause *cause);

// Takes a seat, and writes its token. `RSL_REFUSED_BULKHEAD` leaves the token empty.
rsl_status rsl_bulkhead_enter(struct rsl_bulkhead *bulkhead, struct rsl_token *token);

// Gives a seat back.
rsl_status rsl_bulkhead_exit(struct rsl_bulkhead *bulkhead, struct rsl_token *token);

// Writes how many seats are taken.
rsl_status rsl_bulkhead_in_flight(struct rsl_bulkhead *bulkhead, uint32_t *in_flight);

// -------------------------------------------------------------------------------------------------
// A token bucket for each key
// -------------------------------------------------------------------------------------------------

// Room for one key of an `rsl_keyed_bucket`.
typedef struct rsl_key_entry {
    uint64_t opaque[2];
} rsl_key_entry;

// A token bucket for each key. An entry is reused only once its bucket is full again.
typedef struct rsl_keyed_bucket {
    uint64_t opaque[10];
} rsl_keyed_bucket;

// Makes a table with no keys. `entries` is cleared, and must live as long as the table: give it
// two for each key that can be in debt at once. Keep `seed` random and secret where outsiders
// choose the keys.
rsl_status rsl_keyed_bucket_init(struct rsl_keyed_bucket *bucket,
                                 const struct rsl_limit_config *config,
                                 struct rsl_key_entry *entries,
                                 size_t entry_count,
                                 uint64_t seed,
                                 struct rsl_cause *cause);

// Takes `cost` tokens from a key's bucket. It gives `RSL_REFUSED_LIMIT` if they are not there,
// and `RSL_REFUSED_CAPACITY` if a new key finds no entry. An absent key is not limited.
rsl_status rsl_keyed_bucket_take(struct rsl_keyed_bucket *bucket,
                                 const struct rsl_key *key,
                                 uint64_t now_ns,
                                 uint32_t cost,
                                 uint64_t *retry_after_ns);

// -------------------------------------------------------------------------------------------------
// Backoff and the retry budget
// -------------------------------------------------------------------------------------------------

// The pause after attempt number `attempt`, counted from 1: `base_ns`, doubled up to `max_ns`.
uint64_t rsl_backoff_ns(uint64_t base_ns, uint64_t max_ns, uint32_t attempt);

// A pause drawn evenly from zero up to `rsl_backoff_ns`. Any `entropy` that differs between
// callers will do, such as the time.
uint64_t rsl_backoff_jittered_ns(uint64_t base_ns,
                                 uint64_t max_ns,
                                 uint32_t attempt,
                                 uint64_t entropy);

// Holds retries to a share of the calls in the last ten seconds.
typedef struct rsl_retry_budget {
    uint64_t opaque[49];
} rsl_retry_budget;

// Allows `share_ppb` billionths of a retry for each call, and `min_retries` in ten seconds
// however few the calls are.
rsl_status rsl_retry_budget_init(struct rsl_retry_budget *budget,
                                 uint64_t share_ppb,
                                 uint32_t min_retries);

// Counts an attempt, first or repeated.
rsl_status rsl_retry_budget_record(struct rsl_retry_budget *budget, uint64_t now_ns);

// Takes one retry from the budget, or gives `RSL_GAVE_UP_BUDGET`.
rsl_status rsl_retry_budget_take(struct rsl_retry_budget *budget, uint64_t now_ns);

// -------------------------------------------------------------------------------------------------
// A bucket and a breaker for chips with a few kilobytes
// -------------------------------------------------------------------------------------------------

// An `rsl_bucket` with no warm-up and no wait, for the least flash and RAM.
typedef struct rsl_small_bucket {
    uint64_t opaque[7];
} rsl_small_bucket;

// Makes a full bucket that holds `burst` tokens and gains `count` in each `period_ns`. It gives
// `RSL_ERROR_INVALID` if one of them is zero, the rate is above 10^9 a second, or a refill takes
// over 31 years.
rsl_status rsl_small_bucket_init(struct rsl_small_bucket *bucket,
                                 uint32_t count,
                                 uint64_t period_ns,
                                 uint32_t burst);

// As `rsl_bucket_take`.
rsl_status rsl_small_bucket_take(struct rsl_small_bucket *bucket,
                                 uint64_t now_ns,
                                 uint32_t cost,
                                 uint64_t *retry_after_ns);

// An `rsl_breaker` that counts errors in a row, and so needs no window.
typedef struct rsl_small_breaker {
    uint64_t opaque[12];
} rsl_small_breaker;

// Makes a closed breaker with one probe, which has 30 s to report. It gives `RSL_ERROR_INVALID`
// if `consecutive_errors` is zero, or `open_for_ns` is not between 1 ms and 31 years.
rsl_status rsl_small_breaker_init(struct rsl_small_breaker *breaker,
                                  uint32_t consecutive_errors,
                                  uint64_t open_for_ns);

// As `rsl_breaker_enter`.
rsl_status rsl_small_breaker_enter(struct rsl_small_breaker *breaker,
                                   uint64_t now_ns,
                                   struct rsl_token *token,
                                   uint64_t *retry_after_ns);

// As `rsl_breaker_exit`.
rsl_status rsl_small_breaker_exit(struct rsl_small_breaker *breaker,
                                  struct rsl_token *token,
                                  rsl_outcome outcome,
                                  uint64_t now_ns);

// -------------------------------------------------------------------------------------------------
// Time from a 32-bit counter that wraps
// -------------------------------------------------------------------------------------------------

// Turns a 32-bit counter that wraps into nanoseconds that do not. Give it a reading at least every
// 2^31 ticks: 24 days at 1 kHz. A reading may be up to 2^29 ticks older than the latest.
typedef struct rsl_tick_clock {
    uint64_t opaque[4];
} rsl_tick_clock;

// Makes a clock for a counter that runs at `ticks_per_second`, and now stands at `tick`.
rsl_status rsl_tick_clock_init(struct rsl_tick_clock *clock,
                               uint32_t ticks_per_second,
                               uint32_t tick,
                               struct rsl_cause *cause);

// Writes the time, given the counter's value. It takes no critical section.
rsl_status rsl_tick_clock_read(struct rsl_tick_clock *clock, uint32_t tick, uint64_t *now_ns);

// -------------------------------------------------------------------------------------------------
// A fixed engine's rules, and the memory that they take
// -------------------------------------------------------------------------------------------------

// What a rule does, and so which of its settings is read.
typedef int32_t rsl_fixed_kind;

// A token bucket or a pacer: `limit`.
#define RSL_FIXED_BUCKET 1

// A sliding window: `limit`.
#define RSL_FIXED_WINDOW 2

// A bulkhead: `max`.
#define RSL_FIXED_BULKHEAD 3

// A breaker: `breaker`.
#define RSL_FIXED_BREAKER 4

// A timeout: `timeout_ns`.
#define RSL_FIXED_TIMEOUT 5

// Retries: `retry`.
#define RSL_FIXED_RETRY 6

// The 64-bit words that a bucket adds to `RSL_FIXED_WORDS`. Any rule takes one more for each
// resource after its first.
#define RSL_BUCKET_WORDS 17

// A window of 20 buckets, which are two words each.
#define RSL_WINDOW_WORDS 57

// A bulkhead.
#define RSL_BULKHEAD_WORDS 10

// A breaker of 10 buckets, which are two words each. One that counts errors in a row needs
// no buckets.
#define RSL_BREAKER_WORDS 33

// A timeout.
#define RSL_TIMEOUT_WORDS 11

// A retry rule.
#define RSL_RETRY_WORDS 57

// The most that a rule adds by being per key, by warming up, or both.
#define RSL_EXTRA_WORDS 19

// The parts of `RSL_FIXED_WORDS`.
#define RSL_ENGINE_WORDS 17

// See `RSL_ENGINE_WORDS`.
#define RSL_RESOURCE_WORDS 37

// See `RSL_ENGINE_WORDS`.
#define RSL_PERMIT_WORDS 4

// A retry rule's settings. Only the budget has a default.
typedef struct rsl_retry_config {
    // `sizeof(rsl_retry_config)`.
    uint32_t struct_size;
    // Attempts in all.
    uint32_t attempts;
    // The first pause, which doubles up to `max_backoff_ns`.
    uint64_t backoff_ns;
    // A server's Retry-After that is longer than this ends the retries.
    uint64_t max_backoff_ns;
    // The budget, as for `rsl_retry_budget_init`. If both are zero, it is a fifth of the calls, and
    // at least ten retries.
    uint64_t share_ppb;
    uint32_t min_retries;
    // Not zero to draw each pause evenly from zero up to its length.
    uint32_t jitter;
} rsl_retry_config;

// One rule of a fixed engine. A refusal names it by its position, counted from 1.
typedef struct rsl_fixed_rule {
    // `RSL_ON(resource)`, or several joined by `|`, which then share one state.
    uint32_t resources;
    rsl_fixed_kind kind;
    const struct rsl_limit_config *limit;
    const struct rsl_breaker_config *breaker;
    const struct rsl_retry_config *retry;
    // Calls in flight.
    uint32_t max;
    // The buckets of a window, or of a breaker's window. Zero means 20 and 10.
    uint32_t buckets;
    // Not zero to give each value of the call's key at `key_index` a bucket or bulkhead of its
    // own. A call without that key skips the rule. A microcontroller needs the feature `keys`.
    uint16_t per_key;
    // From 0; -1 is the last.
    int16_t key_index;
    uint64_t timeout_ns;
} rsl_fixed_rule;

// -------------------------------------------------------------------------------------------------
// Starting a fixed engine, and the calls that go through it
// -------------------------------------------------------------------------------------------------

// An engine whose rules are fixed when it starts. It uses no heap, clock or operating system.
typedef struct rsl_fixed {
    uint64_t opaque[2];
    size_t more_opaque[30];
} rsl_fixed;

// What a fixed engine is made of. Only `memory` is used after `rsl_fixed_init`.
typedef struct rsl_fixed_config {
    // `sizeof(rsl_fixed_config)`.
    uint32_t struct_size;
    // From 1 to 32. They are numbered from 0.
    uint32_t resources;
    // Calls that may be in flight or being decided at once. One more is refused for capacity.
    uint32_t permits;
    // Entries for rules that are per key: two for each key.
    uint32_t key_entries;
    // Keys the hash of keys. Keep it random and secret where outsiders choose them.
    uint64_t seed;
    // At most 32.
    const struct rsl_fixed_rule *rules;
    size_t rule_count;
    // The engine's state, at a multiple of `RSL_ALIGNMENT`. See `RSL_FIXED_WORDS` for its size.
    uint64_t *memory;
    size_t memory_words;
} rsl_fixed_config;

// Why `rsl_fixed_init` failed.
typedef struct rsl_fixed_error {
    // Empty if the status says it all.
    struct rsl_cause cause;
    // The position of the rule at fault, counted from 1, or zero.
    uint32_t rule;
    // With `RSL_ERROR_CAPACITY`, the `memory_words` that are needed.
    size_t needed_words;
} rsl_fixed_error;

// Checks the rules, clears the memory and writes them into it. After a failure the engine and the
// memory are as they were, and `error`, which may be NULL, says why.
rsl_status rsl_fixed_init(struct rsl_fixed *engine,
                          const struct rsl_fixed_config *config,
                          struct rsl_fixed_error *error);

// Asks to make a call, as `rsl_guard_enter` does. A resource that the engine does not have gives
// `RSL_ERROR_INVALID`.
rsl_status rsl_fixed_enter(struct rsl_fixed *engine,
                           uint32_t resource,
                           uint64_t now_ns,
                           const struct rsl_call *call,
                           struct rsl_verdict *verdict);

// Ends a call at `now_ns`, as `rsl_guard_exit` does.
rsl_status rsl_fixed_exit(struct rsl_fixed *engine,
                          rsl_permit permit,
                          uint64_t now_ns,
                          rsl_outcome outcome,
                          rsl_outcome *counted);

// Counts a call as timed out while its work still runs, as `rsl_guard_time_out` does. Without this,
// a call that overruns is counted when it exits.
rsl_status rsl_fixed_time_out(struct rsl_fixed *engine, rsl_permit permit, uint64_t now_ns);

// Decides whether to repeat a call, as `rsl_guard_retry` does. `entropy` draws the jitter: any
// number that differs between devices and between calls, such as a serial number plus the time.
rsl_status rsl_fixed_retry(struct rsl_fixed *engine,
                           uint32_t resource,
                           uint64_t now_ns,
                           uint32_t attempts,
                           uint64_t retry_after_ns,
                           uint64_t remaining_ns,
                           uint64_t entropy,
                           uint64_t *pause_ns);

// Holds a resource's breakers open or closed, or lets them go.
rsl_status rsl_fixed_force(struct rsl_fixed *engine, uint32_t resource, rsl_force force);

// What one resource of a fixed engine has seen since it started.
typedef struct rsl_fixed_stats {
    uint64_t admitted;
    uint64_t refused;
    uint64_t succeeded;
    uint64_t failed;
    uint64_t cancelled;
    uint64_t timed_out;
    uint32_t in_flight;
    // The most open of its breakers, with any force applied.
    rsl_breaker_state breaker;
} rsl_fixed_stats;

// Writes a resource's statistics.
rsl_status rsl_fixed_get_stats(struct rsl_fixed *engine,
                               uint32_t resource,
                               uint64_t now_ns,
                               struct rsl_fixed_stats *stats);

// -------------------------------------------------------------------------------------------------
// What a build with no operating system has in place of one
// -------------------------------------------------------------------------------------------------

// You define this for a microcontroller; elsewhere nothing calls it. It keeps out every
// interrupt and core that uses the library, and returns what `rsl_critical_exit` needs to
// undo that. It may be called with interrupts already masked.
extern uint32_t rsl_critical_enter(void);

// You define this too. It ends the critical section that returned `saved`.
extern void rsl_critical_exit(uint32_t saved);

// -------------------------------------------------------------------------------------------------
// Helpers
// -------------------------------------------------------------------------------------------------

// The bit of a resource in `rsl_fixed_rule.resources`.
#define RSL_ON(resource) (UINT32_C(1) << (resource))

// The words of a fixed engine without its rules: add an RSL_..._WORDS for each. `holds` is the most
// breakers and bulkheads that one resource has.
#define RSL_FIXED_WORDS(resources, permits, holds, key_entries) \
    (RSL_ENGINE_WORDS + RSL_RESOURCE_WORDS * (resources) + \
     (RSL_PERMIT_WORDS + 2 * (holds)) * (permits) + 2 * (key_entries))

// A key made of text or other bytes.
static inline rsl_key rsl_text_key(rsl_text text) {
    rsl_key key = {RSL_KEY_BYTES, 0, text};
    return key;
}

// A key made of a number.
static inline rsl_key rsl_integer_key(int64_t integer) {
    rsl_key key = {RSL_KEY_SIGNED, integer, {NULL, 0}};
    return key;
}

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // RESILIENCE_H

// libresilience for C++17. It also builds with -fno-exceptions. See docs/cpp.md.
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef RESILIENCE_HPP
#define RESILIENCE_HPP

#include <algorithm>
#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "resilience.h"
#include "resilience_result.hpp"

namespace resilience {

inline rsl_text text(std::string_view view) noexcept { return {view.data(), view.size()}; }

namespace detail {

inline std::optional<Duration> time_left(const rsl_engine *engine, uint64_t deadline_ns) noexcept {
    if (deadline_ns == RSL_NEVER) return std::nullopt;
    const auto now_ns = static_cast<uint64_t>(rsl_engine_now_ns(engine));
    return from_ns(deadline_ns - std::min(deadline_ns, now_ns));
}

inline int exceptions() noexcept {
#ifdef __cpp_exceptions
    return std::uncaught_exceptions();
#else
    return 0;
#endif
}

}  // namespace detail

// Which calls a bulkhead or a system rule refuses first.
enum class Priority : rsl_priority {
    critical = RSL_PRIORITY_CRITICAL,
    high = RSL_PRIORITY_HIGH,
    normal = RSL_PRIORITY_NORMAL,
    low = RSL_PRIORITY_LOW,
};

// While it lives, this thread's calls that state no priority have this one. Do not hold it across
// a coroutine's suspension.
class [[nodiscard]] PriorityScope {
public:
    explicit PriorityScope(Priority priority) noexcept : previous_(rsl_thread_set_priority(rsl_priority(priority))) {}
    PriorityScope(const PriorityScope &) = delete;
    PriorityScope &operator=(const PriorityScope &) = delete;
    ~PriorityScope() { rsl_thread_set_priority(previous_); }

private:
    rsl_priority previous_;
};

// What rules may ask about a call. It borrows the text that it is given.
class Call {
public:
    Call &origin(std::string_view name) noexcept { return call_.origin = text(name), *this; }
    Call &entrance(std::string_view name) noexcept { return call_.entrance = text(name), *this; }
    Call &cost(uint32_t calls) noexcept { return call_.cost = calls, *this; }
    Call &inbound() noexcept { return call_.inbound = 1, *this; }
    // Calls that the work of Guard::call makes inherit it.
    Call &priority(Priority level) noexcept { return call_.priority = rsl_priority(level), *this; }
    Call &max_wait(Duration time) noexcept { return call_.max_wait_ns = detail::to_ns(time), *this; }
    // The caller's deadline, from the start of Guard::call or enter_waiting. No wait or pause outlasts it.
    Call &within(Duration time) noexcept { return within_ns_ = detail::to_ns(time), *this; }

    // Adds a key at the next position. Only a second one allocates.
    Call &key(std::string_view bytes) { return add(rsl_text_key(text(bytes))); }
    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    Call &key(Integer number) {
        const auto kind = std::is_signed_v<Integer> ? RSL_KEY_SIGNED : RSL_KEY_UNSIGNED;
        return add({kind, static_cast<int64_t>(number), {}});
    }

    // The C form, which borrows from this.
    rsl_call native() const noexcept {
        rsl_call call = call_;
        call.keys = all_keys_.empty() ? &first_key_ : all_keys_.data();
        return call;
    }

private:
    friend class Guard;

    Call &add(const rsl_key &key) {
        if (call_.key_count == 1) all_keys_ = {first_key_};
        if (call_.key_count == 0) first_key_ = key; else all_keys_.push_back(key);
        return call_.key_count++, *this;
    }

    rsl_call call_ = rsl_default_call();
    uint64_t within_ns_ = RSL_NEVER;
    rsl_key first_key_{};
    std::vector<rsl_key> all_keys_;
};

enum class Outcome : rsl_outcome {
    success = RSL_SUCCESS,
    failure = RSL_FAILURE,
    neutral = RSL_NEUTRAL,
    timeout = RSL_TIMEOUT,
};

// One admitted call. It must not outlive its guard. If it is destroyed with no outcome, it counts
// as a failure when an exception destroys it, and otherwise as a call whose caller gave up.
class [[nodiscard]] Permit {
public:
    Permit(Permit &&other) noexcept { *this = std::move(other); }
    Permit &operator=(Permit &&other) noexcept {
        if (this == &other) return *this;
        abandon();
        guard_ = other.guard_, wait_ns_ = other.wait_ns_, timeout_ns_ = other.timeout_ns_;
        exceptions_ = other.exceptions_;
        id_ = std::exchange(other.id_, 0);
        return *this;
    }
    ~Permit() { abandon(); }

    // How long to wait before starting the work.
    Duration wait() const noexcept { return Duration(static_cast<Duration::rep>(wait_ns_)); }
    // How long the work may take once the wait is over, if a rule says.
    std::optional<Duration> timeout() const noexcept {
        return detail::from_ns(timeout_ns_ ? timeout_ns_ : RSL_NEVER);
    }

    // Tells the resource's throttles that the server refused this call for its load, as with 429 or
    // 503, and how long a pause it asked for. End the permit afterwards, as usual.
    void push_back(Duration retry_after = Duration::zero()) const noexcept {
        rsl_guard_push_back(guard_, id_, detail::to_ns(retry_after));
    }

    // Each returns the outcome that was counted, which is a timeout for a call that overran.
    // Nothing counts if the permit has already ended or the engine is closed.
    std::optional<Outcome> succeed() noexcept { return end(Outcome::success); }
    std::optional<Outcome> fail() noexcept { return end(Outcome::failure); }
    std::optional<Outcome> cancel() noexcept { return end(Outcome::neutral); }
    std::optional<Outcome> end(Outcome outcome) noexcept {
        rsl_outcome counted;
        const rsl_permit id = std::exchange(id_, 0);
        if (rsl_guard_exit_owned(guard_, id, rsl_outcome(outcome), &counted)) return std::nullopt;
        return Outcome(counted);
    }

private:
    friend class Guard;

    Permit(const rsl_guard *guard, const rsl_verdict &verdict, int exceptions = detail::exceptions()) noexcept
        : timeout_ns_(verdict.timeout_ns), id_(verdict.permit), guard_(guard), wait_ns_(verdict.wait_ns),
          exceptions_(exceptions) {}

    void abandon() noexcept {
        if (!id_) return;
        const rsl_facts ending = detail::exceptions() > exceptions_ ? RSL_END_RAISED : RSL_END_CANCELLED;
        rsl_guard_end_attempt(guard_, std::exchange(id_, 0), ending, 1, 0, RSL_NEVER);
    }

    // Apart, or the compiler moves them in pairs through vector registers, which delays the exit.
    alignas(16) uint64_t timeout_ns_ = 0;
    alignas(16) rsl_permit id_ = 0;
    alignas(16) const rsl_guard *guard_ = nullptr;
    alignas(16) uint64_t wait_ns_ = 0;
    // Those that were already unwinding the stack when it was made say nothing of its call.
    int exceptions_ = 0;
};

// What the work of Guard::call is told.
class Attempt {
public:
    // Which attempt this is, from 1.
    uint32_t number() const noexcept { return number_; }
    // The time until the rule's timeout or the caller's deadline, whichever is first. Give it to
    // the socket or client that the work uses: nothing else can interrupt the work.
    std::optional<Duration> remaining() const noexcept { return detail::time_left(engine_, deadline_ns_); }

private:
    friend class Guard;

    Attempt(const rsl_engine *engine, uint32_t number, uint64_t deadline_ns) noexcept
        : engine_(engine), number_(number), deadline_ns_(deadline_ns) {}

    const rsl_engine *engine_;
    uint32_t number_;
    uint64_t deadline_ns_;
};

// A rule's words.
struct Label {
    std::string name, message;
};

// The way in to one resource. It follows every reload, and may be used from any thread.
class Guard {
    template <class Work>
    using WorkResult = typename detail::ResultOf<std::decay_t<std::invoke_result_t<Work &, const Attempt &>>>::type;

public:
    // Asks to make a call. It never sleeps: see Permit::wait.
    Result<Permit> enter() const noexcept { return enter(nullptr); }
    Result<Permit> enter(const Call &call) const noexcept {
        const rsl_call native = call.native();
        return enter(&native);
    }

    // Like enter, and it blocks while it waits for a seat in a bulkhead with a queue or a max_wait.
    Result<Permit> enter_waiting(const Call &details = {}) const noexcept {
        const rsl_call call = details.native();
        rsl_verdict verdict;
        const rsl_status status = rsl_guard_enter_waiting(native(), &call, details.within_ns_, &verdict);
        if (status) return Error(status, verdict);
        return Permit(native(), verdict);
    }

    // Enters and succeeds in one step. True only if the call may go now.
    [[nodiscard]] bool allow() const noexcept { return rsl_guard_allow(native(), nullptr, nullptr) == RSL_OK; }
    [[nodiscard]] bool allow(const Call &details) const noexcept {
        const rsl_call call = details.native();
        return rsl_guard_allow(native(), &call, nullptr) == RSL_OK;
    }

    // Runs `work(attempt)` on this thread under the resource's rules, and `fallback(error)` if that
    // gives no value. Either may return a value, a Result or nothing. Only Error::retryable and
    // exceptions of the types in RetryOn are retried. Error::ignored gets no fallback.
    template <class... RetryOn, class Work, class Fallback>
    WorkResult<Work> call(const Call &details, Work &&work, Fallback &&fallback) const {
        return protect<RetryOn...>(&details, work, fallback);
    }
    template <class... RetryOn, class Work, class Fallback>
    WorkResult<Work> call(Work &&work, Fallback &&fallback) const {
        return protect<RetryOn...>(nullptr, work, fallback);
    }
    template <class... RetryOn, class Work>
    WorkResult<Work> call(Work &&work) const {
        return protect<RetryOn...>(nullptr, work, no_fallback);
    }
    template <class... RetryOn, class Work>
    WorkResult<Work> call(const Call &details, Work &&work) const {
        return protect<RetryOn...>(&details, work, no_fallback);
    }

    // The rule that refused a call, unless a reload has since removed it.
    std::optional<Label> label(const Error &refusal) const {
        rsl_label label;
        if (rsl_guard_label(native(), refusal.rule(), &label) != RSL_OK) return std::nullopt;
        return Label{{label.name, label.name_length}, {label.message, label.message_length}};
    }

    // Holds the resource's breakers open or closed for every process: an RSL_FORCE_ value.
    Result<> force(rsl_force force) const { return detail::checked(rsl_guard_force, native(), force); }

    Result<rsl_stats> stats() const {
        rsl_stats stats{};
        stats.struct_size = sizeof stats;
        if (auto done = detail::checked(rsl_guard_stats, native(), &stats); !done) return done.error();
        return stats;
    }

    const rsl_guard *native() const noexcept { return guard_.get(); }

private:
    friend class Engine;

    Guard(std::shared_ptr<rsl_engine> engine, rsl_guard *guard) : engine_(std::move(engine)), guard_(guard) {}

    Result<Permit> enter(const rsl_call *call) const noexcept {
        rsl_verdict verdict;
        if (const rsl_status status = rsl_guard_enter(native(), call, &verdict)) return Error(status, verdict);
        return Permit(native(), verdict);
    }

    uint64_t after(uint64_t time_ns) const noexcept {
        if (time_ns == RSL_NEVER) return RSL_NEVER;
        return static_cast<uint64_t>(rsl_engine_now_ns(engine_.get())) + time_ns;
    }

    uint64_t remaining_ns(uint64_t deadline_ns) const noexcept {
        const auto left = detail::time_left(engine_.get(), deadline_ns);
        return left ? detail::to_ns(*left) : RSL_NEVER;
    }

    static constexpr std::nullptr_t no_fallback = nullptr;

    // One run of a protected call, through all of its attempts.
    struct Run {
        const rsl_call *call;
        uint64_t deadline_ns;
        rsl_facts has_fallback;
        uint32_t number;
        // What follows the last attempt, as the library has decided.
        rsl_quick next;
    };

    // `details` is a Call's address, or nullptr: as a type, that leaves no trace in the code.
    template <class... RetryOn, class Details, class Work, class Fallback>
    WorkResult<Work> protect([[maybe_unused]] Details details, Work &work, [[maybe_unused]] Fallback &fallback) const {
        static_assert(!detail::is_deferred<WorkResult<Work>>,
                      "work that returns a future would count as a success at once: get its value inside the "
                      "work, or move a Permit to where it ends");
        constexpr bool has_fallback = !std::is_null_pointer_v<Fallback>;
        [[maybe_unused]] rsl_call storage;
        Run run{nullptr, RSL_NEVER, has_fallback ? RSL_HAS_FALLBACK : 0u, 1, 0};
        if constexpr (std::is_pointer_v<Details>) {
            run.call = &(storage = details->native());
            run.deadline_ns = after(details->within_ns_);
        }
        for (std::optional<Error> earlier;; run.number++) {
            auto result = attempt<RetryOn...>(run, earlier, work);
            if constexpr (has_fallback) {
                if (run.next & RSL_NEXT_FALL_BACK) return detail::result_of_calling<WorkResult<Work>>(fallback, result.error());
            }
            if (!(run.next & RSL_NEXT_RETRY)) return result;
            earlier = result.error();
            const rsl_quick pause_ns = (std::exchange(run.next, 0) & ~RSL_QUICK_EVENTS) >> RSL_NEXT_PAUSE_SHIFT;
            rsl_engine_sleep(engine_.get(), static_cast<uint64_t>(pause_ns));
        }
    }

    template <class... RetryOn, class Work>
    WorkResult<Work> attempt(Run &run, const std::optional<Error> &earlier, Work &work) const {
        const uint64_t left_ns = remaining_ns(run.deadline_ns);
        if (left_ns == 0) return too_late(run, 0);
        rsl_verdict verdict;
        if (const rsl_status status = rsl_guard_enter_waiting(native(), run.call, left_ns, &verdict)) {
            Error error(status, verdict);
            if (status < 0) return error;
            if (earlier) error.follow(*earlier);
            end_attempt(run, 0, RSL_END_NOT_STARTED, 0);
            return error;
        }
        if (verdict.wait_ns) rsl_engine_sleep(engine_.get(), verdict.wait_ns);
        if (remaining_ns(run.deadline_ns) == 0) return too_late(run, verdict.permit);

        // Only what the work throws can destroy this before it has ended.
        Permit permit(native(), verdict, 0);
        const uint64_t deadline_ns = std::min(run.deadline_ns, after(verdict.timeout_ns ? verdict.timeout_ns : RSL_NEVER));
        std::optional<PriorityScope> inherited;
        if (run.call && run.call->priority) inherited.emplace(Priority(run.call->priority));
        auto result = perform<RetryOn...>(work, Attempt(engine_.get(), run.number, deadline_ns));
        if (!result) {
            failed(run, std::exchange(permit.id_, 0), result.error());
        } else if (permit.succeed() == Outcome::timeout && rsl_guard_should_warn(native()) == 1) {
            std::fputs("libresilience: a call outlived its timeout, which cannot interrupt Guard::call; "
                       "give attempt.remaining() to the client that the work uses\n", stderr);
        }
        return result;
    }

    void end_attempt(Run &run, rsl_permit permit, rsl_facts facts, uint64_t retry_after_ns) const noexcept {
        const rsl_quick answer = rsl_guard_end_attempt(native(), permit, facts | run.has_fallback, run.number,
                                                       retry_after_ns, remaining_ns(run.deadline_ns));
        run.next = std::max(answer, rsl_quick{0});
    }

    Error too_late(Run &run, rsl_permit permit) const {
        end_attempt(run, permit, RSL_END_NOT_STARTED, 0);
        return Error(Error::Kind::deadline, "the deadline has passed");
    }

    void failed(Run &run, rsl_permit permit, const Error &error) const noexcept {
        switch (error.kind()) {
        case Error::Kind::ignored: return end_attempt(run, permit, RSL_END_IGNORED, 0);
        case Error::Kind::refused: return end_attempt(run, permit, RSL_END_INNER_REFUSAL, 0);
        case Error::Kind::retryable:
            return end_attempt(run, permit, RSL_END_RAISED | RSL_SAFE_TO_RETRY,
                               detail::to_ns(error.retry_after().value_or(Duration::zero())));
        case Error::Kind::failed:
        case Error::Kind::deadline:
        case Error::Kind::library: return end_attempt(run, permit, RSL_END_RAISED, 0);
        }
    }

    // Only a std::exception becomes an Error. Anything else, such as the cancellation of a thread,
    // goes on unwinding.
    template <class... RetryOn, class Work>
    static WorkResult<Work> perform(Work &work, const Attempt &attempt) {
        static_assert((std::is_base_of_v<std::exception, RetryOn> && ...), "RetryOn must derive from std::exception");
#ifdef __cpp_exceptions
        try {
            return detail::result_of_calling<WorkResult<Work>>(work, attempt);
        } catch (const Error &thrown) {
            return thrown.kind() == Error::Kind::refused ? thrown : caught<RetryOn...>(thrown);
        } catch (const std::exception &thrown) {
            return caught<RetryOn...>(thrown);
        }
#else
        return detail::result_of_calling<WorkResult<Work>>(work, attempt);
#endif
    }

#ifdef __cpp_exceptions
    template <class... RetryOn>
    static Error caught(const std::exception &thrown) {
        const auto kind = (is_handling<RetryOn>() || ...) ? Error::Kind::retryable : Error::Kind::failed;
        return Error(kind, thrown.what(), std::current_exception());
    }

    // Rethrowing tells the type without RTTI, which some programs switch off.
    template <class Exception>
    static bool is_handling() noexcept {
        try {
            throw;
        } catch (const Exception &) {
            return true;
        } catch (...) {
            return false;
        }
    }
#endif

    std::shared_ptr<rsl_engine> engine_;
    std::unique_ptr<rsl_guard, detail::Free<rsl_guard_free>> guard_;
};

// A clock that moves only when told to, or when an engine that uses it sleeps.
class ManualClock {
public:
    Duration now() const noexcept { return Duration(rsl_clock_now_ns(native())); }
    void set(Duration time) const noexcept { rsl_clock_set(native(), detail::to_ns(time)); }
    void advance(Duration step) const noexcept { rsl_clock_advance(native(), detail::to_ns(step)); }
    const rsl_clock *native() const noexcept { return clock_.get(); }

private:
    std::unique_ptr<rsl_clock, detail::Free<rsl_clock_free>> clock_{rsl_clock_new()};
};

// A set of rules and their state. Copies are the same engine, which lives as long as its guards.
class Engine {
public:
    static Result<Engine> open(const rsl_options &options) {
        if (rsl_abi_version() != RSL_ABI_VERSION) return Error::failed("libresilience does not match its header");
        rsl_engine *engine = nullptr;
        if (auto done = detail::checked(rsl_engine_open, &options, &engine); !done) return done.error();
        return Engine(engine);
    }
    static Result<Engine> from_file(std::string_view path, rsl_options options = rsl_default_options()) {
        const rsl_text file = text(path);
        options.files = &file, options.file_count = 1;
        return open(options);
    }
    static Result<Engine> from_text(std::string_view rules, rsl_options options = rsl_default_options()) {
        options.text = text(rules.empty() ? "" : rules);
        return open(options);
    }

    Result<Guard> guard(std::string_view resource) const {
        rsl_guard *guard = nullptr;
        if (auto done = detail::checked(rsl_engine_guard, native(), text(resource), &guard); !done) return done.error();
        return Guard(engine_, guard);
    }

    // Each replaces one source's rules. After an error nothing has changed.
    Result<> load_file(std::string_view path, std::string_view source = {}) const {
        const rsl_text file = text(path);
        return detail::checked(rsl_engine_load_files, native(), text(source), &file, size_t{1}, rsl_text{});
    }
    Result<> load_text(std::string_view rules, std::string_view source = {}) const {
        return detail::checked(rsl_engine_load_text, native(), text(source), text(rules), rsl_text{});
    }

    Result<std::string> stats_json() const { return detail::checked_string(rsl_engine_stats_json, native()); }
    Result<std::string> stats_prometheus() const { return detail::checked_string(rsl_engine_stats_prometheus, native()); }

    // Sleeps, or moves a manual clock on.
    void sleep(Duration time) const noexcept { rsl_engine_sleep(native(), detail::to_ns(time)); }
    // Safe while other threads make calls: they get RSL_ERROR_CLOSED.
    void close() const noexcept { rsl_engine_close(native()); }
    const rsl_engine *native() const noexcept { return engine_.get(); }

private:
    explicit Engine(rsl_engine *engine) : engine_(engine, rsl_engine_free) {}

    std::shared_ptr<rsl_engine> engine_;
};

}  // namespace resilience

#endif  // RESILIENCE_HPP

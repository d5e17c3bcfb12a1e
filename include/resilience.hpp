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

#include "resilience.h"
#include "resilience_call.hpp"
#include "resilience_result.hpp"

// A call that succeeds at once is a few dozen instructions, if it is inlined and the rest is not.
#ifdef __GNUC__
#define RESILIENCE_INLINE [[gnu::always_inline]]
#define RESILIENCE_OUTLINE [[gnu::noinline]]
#else
#define RESILIENCE_INLINE
#define RESILIENCE_OUTLINE
#endif

namespace resilience {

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
        return answer(rsl_guard_enter_waiting(native(), &call, details.within_ns_, &verdict), verdict);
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

    // Where a call stands with its tightest limit, or with the one that has refused it. It takes nothing.
    // Empty if no limit applies, or the engine is closed.
    std::optional<Quota> quota(const Call &details = {}) const noexcept { return detail::quota(native(), details, 0); }
    std::optional<Quota> quota(const Call &details, const Error &refusal) const noexcept {
        return detail::quota(native(), details, refusal.rule());
    }

    // The same as headers, for the response to a call that was admitted or refused.
    Headers quota_headers(const Call &details, HeaderStyle style, const Error *refusal = nullptr) const {
        const rsl_call call = details.native();
        const auto retry_after = refusal ? refusal->retry_after() : std::nullopt;
        const uint64_t retry_after_ns = retry_after ? detail::to_ns(*retry_after) : RSL_NEVER;
        rsl_headers found{};
        rsl_guard_quota_headers(native(), &call, refusal ? refusal->rule() : 0, retry_after_ns, rsl_header_style(style), &found);
        Headers headers;
        for (uint32_t at = 0; at < found.count; at++) headers.emplace_back(found.items[at].name, found.items[at].value);
        return headers;
    }

    // Forgets what the call's key or origin owes. False if no limit is divided by it.
    Result<bool> reset(const Call &details) const noexcept {
        const rsl_call call = details.native();
        const rsl_status status = rsl_guard_reset(native(), &call);
        if (status < 0) return Error(status);
        return status == RSL_OK;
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
        return answer(rsl_guard_enter(native(), call, &verdict), verdict);
    }

    Result<Permit> answer(rsl_status status, const rsl_verdict &verdict) const noexcept {
        if (status) return Error(status, verdict);
        return Permit(native(), verdict);
    }

    uint64_t after(uint64_t time_ns) const noexcept {
        if (time_ns == RSL_NEVER) return RSL_NEVER;
        return static_cast<uint64_t>(rsl_engine_now_ns(engine_.get())) + time_ns;
    }

    uint64_t remaining_ns(uint64_t deadline_ns) const noexcept {
        return detail::remaining_ns(engine_.get(), deadline_ns);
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
        // The error of the attempt before, if there was one.
        const Error *earlier;
    };

    // `details` is a Call's address, or nullptr: as a type, that leaves no trace in the code.
    template <class... RetryOn, class Details, class Work, class Fallback>
    WorkResult<Work> protect([[maybe_unused]] Details details, Work &work, Fallback &fallback) const {
        static_assert(!detail::is_deferred<WorkResult<Work>>,
                      "work that returns a future would count as a success at once: get its value inside the "
                      "work, or move a Permit to where it ends");
        constexpr bool has_fallback = !std::is_null_pointer_v<Fallback>;
        [[maybe_unused]] rsl_call storage;
        Run run{nullptr, RSL_NEVER, has_fallback ? RSL_HAS_FALLBACK : 0u, 1, 0, nullptr};
        if constexpr (std::is_pointer_v<Details>) {
            run.call = &(storage = details->native());
            run.deadline_ns = after(details->within_ns_);
        }
        auto result = attempt<RetryOn...>(run, work);
        if (result) return std::move(result).value();
        return recover<RetryOn...>(run, result.error(), work, fallback);
    }

    // Retries and falls back as the library says.
    template <class... RetryOn, class Work, class Fallback>
    RESILIENCE_OUTLINE WorkResult<Work> recover(Run &run, const Error &first, Work &work,
                                                [[maybe_unused]] Fallback &fallback) const {
        Error error = first;
        while (run.next & RSL_NEXT_RETRY) {
            const rsl_quick pause_ns = (std::exchange(run.next, 0) & ~RSL_QUICK_EVENTS) >> RSL_NEXT_PAUSE_SHIFT;
            rsl_engine_sleep(engine_.get(), static_cast<uint64_t>(pause_ns));
            run.number++;
            run.earlier = &error;
            auto result = attempt<RetryOn...>(run, work);
            if (result) return result;
            error = result.error();
        }
        if constexpr (!std::is_null_pointer_v<Fallback>) {
            if (run.next & RSL_NEXT_FALL_BACK) return detail::result_of_calling<WorkResult<Work>>(fallback, error);
        }
        return error;
    }

    template <class... RetryOn, class Work>
    RESILIENCE_INLINE WorkResult<Work> attempt(Run &run, Work &work) const {
        const uint64_t left_ns = remaining_ns(run.deadline_ns);
        if (left_ns == 0) return too_late(run, 0);
        rsl_verdict verdict;
        if (const rsl_status status = rsl_guard_enter_waiting(native(), run.call, left_ns, &verdict)) {
            return refused(run, status, verdict);
        }
        if (verdict.wait_ns) rsl_engine_sleep(engine_.get(), verdict.wait_ns);
        if (remaining_ns(run.deadline_ns) == 0) return too_late(run, verdict.permit);
        return admitted<RetryOn...>(run, verdict, work);
    }

    template <class... RetryOn, class Work>
    RESILIENCE_INLINE WorkResult<Work> admitted(Run &run, const rsl_verdict &verdict, Work &work) const {
        // Only what the work throws can destroy this before it has ended.
        Permit permit(native(), verdict, {});
        const uint64_t deadline_ns = (std::min)(run.deadline_ns, after(verdict.timeout_ns ? verdict.timeout_ns : RSL_NEVER));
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

    RESILIENCE_OUTLINE Error refused(Run &run, rsl_status status, const rsl_verdict &verdict) const {
        Error error(status, verdict);
        if (status < 0) return error;
        if (run.earlier) error.follow(*run.earlier);
        end_attempt(run, 0, RSL_END_NOT_STARTED, 0);
        return error;
    }

    void end_attempt(Run &run, rsl_permit permit, rsl_facts facts, uint64_t retry_after_ns) const noexcept {
        const rsl_quick answer = rsl_guard_end_attempt(native(), permit, facts | run.has_fallback, run.number,
                                                       retry_after_ns, remaining_ns(run.deadline_ns));
        run.next = (std::max)(answer, rsl_quick{0});
    }

    RESILIENCE_OUTLINE Error too_late(Run &run, rsl_permit permit) const {
        // With no permit the library has not yet been asked anything. This question takes nothing.
        rsl_quota unused;
        if (!permit && rsl_guard_quota(native(), nullptr, 0, &unused) == RSL_ERROR_CLOSED) return Error(RSL_ERROR_CLOSED);
        end_attempt(run, permit, RSL_END_NOT_STARTED, 0);
        Error error(Error::Kind::deadline, "the deadline has passed");
        error.ending_ = RSL_END_INNER_DEADLINE;
        return error;
    }

    void failed(Run &run, rsl_permit permit, const Error &error) const noexcept {
        const uint64_t retry_after_ns = detail::to_ns(error.retry_after().value_or(Duration::zero()));
        switch (error.kind()) {
        case Error::Kind::ignored: return end_attempt(run, permit, RSL_END_IGNORED, 0);
        case Error::Kind::refused: return end_attempt(run, permit, RSL_END_INNER_REFUSAL, 0);
        case Error::Kind::retryable: return end_attempt(run, permit, error.ending_ | RSL_SAFE_TO_RETRY, retry_after_ns);
        case Error::Kind::failed:
        case Error::Kind::deadline:
        case Error::Kind::library: return end_attempt(run, permit, error.ending_, retry_after_ns);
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
            if (thrown.kind() == Error::Kind::refused || thrown.kind() == Error::Kind::ignored) return thrown;
            // That an inner call is safe to repeat says nothing of the work around it.
            Error error = caught<RetryOn...>(thrown);
            if (error.ending_ == RSL_END_RAISED) error.ending_ = thrown.ending_;
            error.retry_after_ns_ = thrown.retry_after_ns_;
            return error;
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
        Error error(kind, thrown.what(), std::current_exception());
        error.ending_ = ending_of(error.thrown());
        return error;
    }

    // Finds an inner call that never began, even if std::throw_with_nested has wrapped its error.
    static rsl_facts ending_of(std::exception_ptr thrown) noexcept {
        while (thrown) {
            try {
                std::rethrow_exception(thrown);
            } catch (const std::nested_exception &wrapper) {
                thrown = wrapper.nested_ptr();
            } catch (const Error &error) {
                if (error.kind() == Error::Kind::refused) return RSL_END_INNER_REFUSAL;
                return error.kind() == Error::Kind::deadline ? RSL_END_INNER_DEADLINE : RSL_END_RAISED;
            } catch (...) {
                break;
            }
        }
        return RSL_END_RAISED;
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

#undef RESILIENCE_INLINE
#undef RESILIENCE_OUTLINE

#endif  // RESILIENCE_HPP

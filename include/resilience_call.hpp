// Calls and their permits in C++. This is a part of resilience.hpp, which is the header to include.
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef RESILIENCE_CALL_HPP
#define RESILIENCE_CALL_HPP

#include <algorithm>
#include <exception>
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

inline uint64_t remaining_ns(const rsl_engine *engine, uint64_t deadline_ns) noexcept {
    if (deadline_ns == RSL_NEVER) return RSL_NEVER;
    return deadline_ns - (std::min)(deadline_ns, static_cast<uint64_t>(rsl_engine_now_ns(engine)));
}

// What a thread had when a permit was made, by which the permit tells what is destroying it.
struct Unwinding {
    int exceptions = 0;
    const int64_t *thread = nullptr;
    int64_t refusals = 0;

    static Unwinding now() noexcept {
#ifdef __cpp_exceptions
        return {std::uncaught_exceptions(), &live_refusals, live_refusals};
#else
        return {};
#endif
    }

    // A destructor cannot see the exception. But the variables made after the permit are gone by
    // then, so a newer refusal that still lives is one that the exception carries.
    rsl_facts ending() const noexcept {
        const Unwinding later = now();
        if (later.exceptions <= exceptions) return RSL_END_CANCELLED;
        return later.thread == thread && later.refusals > refusals ? RSL_END_INNER_REFUSAL : RSL_END_RAISED;
    }
};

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

// Where a call stands with one limit.
struct Quota {
    uint64_t limit, remaining;
    // Until all of the limit is back.
    Duration reset_after;
    // A window's period, or the time that a bucket takes to refill.
    Duration period;
};

enum class HeaderStyle : rsl_header_style {
    ietf = RSL_HEADERS_IETF,
    legacy = RSL_HEADERS_LEGACY,
    both = RSL_HEADERS_IETF + RSL_HEADERS_LEGACY,
};

// Each header's name and value.
using Headers = std::vector<std::pair<std::string, std::string>>;

namespace detail {

inline std::optional<Quota> quota(const rsl_guard *guard, const Call &details, uint32_t rule) noexcept {
    const rsl_call call = details.native();
    rsl_quota found;
    if (rsl_guard_quota(guard, &call, rule, &found)) return std::nullopt;
    const auto time = [](uint64_t time_ns) { return from_ns(time_ns).value_or((Duration::max)()); };
    return Quota{found.limit, found.remaining, time(found.reset_after_ns), time(found.period_ns)};
}

}  // namespace detail

// One admitted call. It must not outlive its guard. If it is destroyed with no outcome, it counts
// as a call whose caller gave up, or as a failure when an exception other than a refusal destroys it.
class [[nodiscard]] Permit {
public:
    Permit(Permit &&other) noexcept { *this = std::move(other); }
    Permit &operator=(Permit &&other) noexcept {
        if (this == &other) return *this;
        abandon();
        guard_ = other.guard_, wait_ns_ = other.wait_ns_, timeout_ns_ = other.timeout_ns_;
        unwinding_ = other.unwinding_;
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

    // Where the call, as it was admitted, stands now with its tightest limit.
    std::optional<Quota> quota(const Call &details = {}) const noexcept { return detail::quota(guard_, details, 0); }

    // Makes `cost` the true cost of the call, which is as it was admitted: more goes into debt, and less
    // comes back. A later charge replaces this one.
    Result<> charge(const Call &details, uint32_t cost) const noexcept {
        const rsl_call call = details.native();
        if (const rsl_status status = rsl_guard_charge(guard_, id_, &call, cost)) return Error(status);
        return Done{};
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

    Permit(const rsl_guard *guard, const rsl_verdict &verdict,
           detail::Unwinding unwinding = detail::Unwinding::now()) noexcept
        : timeout_ns_(verdict.timeout_ns), id_(verdict.permit), guard_(guard), wait_ns_(verdict.wait_ns),
          unwinding_(unwinding) {}

    void abandon() noexcept {
        if (id_) rsl_guard_end_attempt(guard_, std::exchange(id_, 0), unwinding_.ending(), 1, 0, RSL_NEVER);
    }

    // Apart, or the compiler moves them in pairs through vector registers, which delays the exit.
    alignas(16) uint64_t timeout_ns_ = 0;
    alignas(16) rsl_permit id_ = 0;
    alignas(16) const rsl_guard *guard_ = nullptr;
    alignas(16) uint64_t wait_ns_ = 0;
    detail::Unwinding unwinding_;
};

// What the work of Guard::call is told.
class Attempt {
public:
    // Which attempt this is, from 1.
    uint32_t number() const noexcept { return number_; }
    // The time until the rule's timeout or the caller's deadline, whichever is first. Give it to
    // the socket or client that the work uses: nothing else can interrupt the work.
    std::optional<Duration> remaining() const noexcept { return detail::from_ns(detail::remaining_ns(engine_, deadline_ns_)); }

private:
    friend class Guard;

    Attempt(const rsl_engine *engine, uint32_t number, uint64_t deadline_ns) noexcept
        : engine_(engine), number_(number), deadline_ns_(deadline_ns) {}

    const rsl_engine *engine_;
    uint32_t number_;
    uint64_t deadline_ns_;
};

}  // namespace resilience

#endif  // RESILIENCE_CALL_HPP

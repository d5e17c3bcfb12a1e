// Errors and results in C++. This is a part of resilience.hpp, which is the header to include.
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef RESILIENCE_RESULT_HPP
#define RESILIENCE_RESULT_HPP

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "resilience.h"

namespace resilience {

using Duration = std::chrono::nanoseconds;

namespace detail {

template <auto free>
struct Free {
    template <class T>
    void operator()(T *handle) const noexcept { free(handle); }
};

// Here and elsewhere, brackets keep `min` and `max` from the macros of windows.h.
inline uint64_t to_ns(Duration time) noexcept {
    return static_cast<uint64_t>((std::max)(time, Duration::zero()).count());
}

inline std::optional<Duration> from_ns(uint64_t time_ns) noexcept {
    if (time_ns > to_ns((Duration::max)())) return std::nullopt;
    return Duration(static_cast<Duration::rep>(time_ns));
}

// Refusals that may be exceptions: those made on this thread, less those destroyed on it.
inline thread_local int64_t live_refusals = 0;

// The part of an Error that counts it in live_refusals. A copy or an assignment does not pass that on.
class RefusalCount {
public:
    RefusalCount() = default;
    RefusalCount(const RefusalCount &) noexcept {}
    RefusalCount &operator=(const RefusalCount &) noexcept { return *this; }
    ~RefusalCount() { if (counts_) live_refusals--; }

    void start_if(bool is_refusal) noexcept { if ((counts_ = is_refusal)) live_refusals++; }

private:
    bool counts_ = false;
};

}  // namespace detail

// Why there is no value. A refusal allocates nothing, unless it has a cause.
class Error : public std::exception {
public:
    enum class Kind {
        refused,    // A rule refused the call.
        failed,     // The work failed.
        retryable,  // The work failed, and is safe to repeat.
        ignored,    // The work's error says nothing of the dependency, as "not found" does.
        deadline,   // The caller's deadline passed before the work could start.
        library,    // Bad rules, a closed engine, a permit ended twice: see status().
    };

    // What the work of Guard::call returns in place of a value.
    static Error failed(std::string message) { return {Kind::failed, std::move(message)}; }
    static Error ignored(std::string message) { return {Kind::ignored, std::move(message)}; }
    // `retry_after` is the pause that the server asked for.
    static Error retryable(std::string message, std::optional<Duration> retry_after = {}) {
        Error error(Kind::retryable, std::move(message));
        if (retry_after) error.retry_after_ns_ = detail::to_ns(*retry_after);
        return error;
    }
    // A working server asked for fewer calls, as with 429, and did nothing. It is retryable, but
    // counts as neutral, and tells any throttle.
    static Error declined(std::string message, std::optional<Duration> retry_after = {}) {
        Error error = retryable(std::move(message), retry_after);
        error.ending_ = RSL_END_DECLINED | RSL_PUSHED_BACK;
        return error;
    }

    // From a status of the C API, with the verdict of a refusal.
    explicit Error(rsl_status status, const rsl_verdict &verdict = {0, 0, 0, RSL_NEVER, 0}) noexcept
        : kind_(status > 0 ? Kind::refused : Kind::library),
          status_(status),
          rule_(verdict.rule),
          retry_after_ns_(status > 0 ? verdict.retry_after_ns : RSL_NEVER) {
        count_.start_if(status > 0);
    }

    // A permit must tell a refusal that is thrown from a copy that is kept. Containers, optionals and
    // members initialize directly, and so pick the explicit constructors. A throw cannot.
    explicit Error(const Error &) = default;
    explicit Error(Error &&) = default;
    template <class = void>
    Error(const Error &other) noexcept : Error(other) { count_.start_if(never_began()); }
    template <class = void>
    Error(Error &&other) noexcept : Error(std::move(other)) { count_.start_if(never_began()); }
    Error &operator=(const Error &) = default;
    Error &operator=(Error &&) = default;

    // From an error of the C API, which this frees.
    explicit Error(rsl_error *error) : kind_(Kind::library), status_(error->status) {
        const std::unique_ptr<rsl_error, detail::Free<rsl_error_free>> owned(error);
        cause_ = std::make_shared<Cause>(Cause{{error->message.data, error->message.length}, {}});
    }

    Kind kind() const noexcept { return kind_; }
    // An RSL_REFUSED_ or RSL_ERROR_ status, or RSL_OK if the library has nothing to do with it.
    rsl_status status() const noexcept { return status_; }
    // The refusing rule, for Guard::label.
    uint32_t rule() const noexcept { return rule_; }
    std::optional<Duration> retry_after() const noexcept { return detail::from_ns(retry_after_ns_); }
    // What the work threw, if it did.
    std::exception_ptr thrown() const noexcept { return cause_ ? cause_->thrown : nullptr; }
    // For a refusal that ended a run of retries, the error of the attempt before it.
    const Error *cause() const noexcept { return cause_ ? cause_->earlier.get() : nullptr; }
    const char *what() const noexcept override {
        if (cause_) return cause_->message.c_str();
        const char *why = retry_after() ? "" : rsl_why_no_retry_time(status_);
        return *why ? why : rsl_status_message(status_);
    }

    // Throws this error, or what the work threw. Without exceptions it prints it and aborts.
    [[noreturn]] void raise() const {
#ifdef __cpp_exceptions
        if (thrown()) std::rethrow_exception(thrown());
        throw *this;
#else
        std::fprintf(stderr, "libresilience: value() of an error: %s\n", what());
        std::abort();
#endif
    }

private:
    friend class Guard;
    struct Cause {
        std::string message;
        std::exception_ptr thrown;
        std::shared_ptr<const Error> earlier{};
    };

    Error(Kind kind, std::string message, std::exception_ptr thrown = nullptr)
        : kind_(kind), cause_(std::make_shared<Cause>(Cause{std::move(message), thrown})) {}

    bool never_began() const noexcept { return kind_ == Kind::refused || kind_ == Kind::deadline; }

    void follow(Error earlier) {
        cause_ = std::make_shared<Cause>(Cause{what(), nullptr, std::make_shared<Error>(std::move(earlier))});
    }

    Kind kind_;
    rsl_status status_ = RSL_OK;
    uint32_t rule_ = 0;
    // How an error of the kind failed or retryable counts.
    rsl_facts ending_ = RSL_END_RAISED;
    uint64_t retry_after_ns_ = RSL_NEVER;
    std::shared_ptr<const Cause> cause_;
    detail::RefusalCount count_;
};

// The value of something that has none to give.
using Done = std::monostate;

// A value or an Error. Asking an error for its value raises it.
template <class T = Done>
class [[nodiscard]] Result {
public:
    template <class U = T, std::enable_if_t<std::is_convertible_v<U, T>, int> = 0>
    Result(U &&value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}
    Result(Error error) noexcept : state_(std::in_place_index<1>, std::move(error)) {}

    explicit operator bool() const noexcept { return state_.index() == 0; }
    const Error &error() const { return std::get<1>(state_); }

    T &value() & { return *operator->(); }
    const T &value() const & { return *operator->(); }
    T value() && { return std::move(*operator->()); }
    T *operator->() { return const_cast<T *>(std::as_const(*this).operator->()); }
    const T *operator->() const {
        if (!*this) error().raise();
        return std::get_if<0>(&state_);
    }

private:
    std::variant<T, Error> state_;
};

namespace detail {

template <class T> struct ResultOf { using type = Result<T>; };
template <class T> struct ResultOf<Result<T>> { using type = Result<T>; };
template <> struct ResultOf<void> { using type = Result<>; };

// Whether a value stands for work that is still to be done: a future, or a coroutine's.
template <class T, class = void> struct IsFuture : std::false_type {};
template <class T> struct IsFuture<T, std::void_t<decltype(std::declval<T &>().wait_for(Duration())),
                                                  decltype(std::declval<T &>().get())>> : std::true_type {};
template <class T, class = void> struct IsCoroutine : std::false_type {};
template <class T> struct IsCoroutine<T, std::void_t<typename T::promise_type>> : std::true_type {};
template <class R> inline constexpr bool is_deferred = false;
template <class T> inline constexpr bool is_deferred<Result<T>> = IsFuture<T>::value || IsCoroutine<T>::value;

template <class R, class Function, class Argument>
R result_of_calling(Function &function, const Argument &argument) {
    if constexpr (std::is_void_v<decltype(function(argument))>) {
        function(argument);
        return Done{};
    } else {
        return function(argument);
    }
}

// Calls a C function whose last argument is its error.
template <class Function, class... Arguments>
Result<> checked(Function function, Arguments... arguments) {
    rsl_error *error = nullptr;
    if (function(arguments..., &error) < 0) return Error(error);
    return Done{};
}

template <class Function, class... Arguments>
Result<std::string> checked_string(Function function, Arguments... arguments) {
    rsl_string string{};
    const std::unique_ptr<rsl_string, Free<rsl_string_free>> owned(&string);
    if (auto done = checked(function, arguments..., &string); !done) return done.error();
    return std::string(string.data, string.length);
}

}  // namespace detail

}  // namespace resilience

#endif  // RESILIENCE_RESULT_HPP

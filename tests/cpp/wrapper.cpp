// resilience.hpp. It is built twice: with exceptions, and without.
#include <future>
#include <resilience.hpp>
#include <stdexcept>
#include <thread>

#include "../c/check.h"

using namespace resilience;
using namespace std::chrono_literals;
using Kind = Error::Kind;

static_assert(!std::is_copy_constructible_v<Permit> && !std::is_copy_assignable_v<Permit>);
static_assert(std::is_nothrow_move_constructible_v<Permit>);
static_assert(detail::is_deferred<Result<std::future<int>>> && !detail::is_deferred<Result<std::unique_ptr<int>>>);

namespace {

constexpr auto RETRY = "[[retry]]\nresource='r'\nattempts=3\nbackoff='10min'\nmax_backoff='1h'\njitter=false\n";

struct World {
    explicit World(const std::string &rules) : engine(open(rules)) {}

    Engine open(const std::string &rules) const {
        rsl_options options = rsl_default_options();
        options.clock = clock.native();
        return Engine::from_text(rules, options).value();
    }
    rsl_stats stats() const { return guard.stats().value(); }

    ManualClock clock;
    Engine engine;
    Guard guard = engine.guard("r").value();
};

void a_permit_ends_once_wherever_it_moves() {
    World w("[[bulkhead]]\nresource='r'\nmax=2\nname='seats'\nmessage='full'");
    {
        Permit first = w.guard.enter().value(), second = w.guard.enter().value();
        auto third = w.guard.enter();
        CHECK(!third && third.error().kind() == Kind::refused && !third.error().retry_after());
        EQUAL(third.error().status(), RSL_REFUSED_BULKHEAD);
        CHECK(w.guard.label(third.error())->message == "full");
        first = std::move(second);
        EQUAL(w.stats().cancelled, 1);
        CHECK(!second.fail());
        CHECK(first.succeed() == Outcome::success && !first.fail());
        CHECK(w.guard.enter());
    }
    const rsl_stats stats = w.stats();
    CHECK(stats.succeeded == 1 && stats.cancelled == 2 && !stats.failed && !stats.in_flight);
}

void nested_calls_inherit_a_priority_and_a_permit_reports_a_push_back() {
    World w("[[bulkhead]]\nresource='r'\nmax=2\n[[throttle]]\nresource='r'");
    const Guard outer = w.engine.guard("outer").value();
    Permit held = w.guard.enter(Call().priority(Priority::high)).value();
    CHECK(outer.call(Call().priority(Priority::high), [&](const Attempt &) { return w.guard.allow(); }).value());
    CHECK(!w.guard.allow());
    {
        const PriorityScope scope(Priority::high);
        CHECK(w.guard.allow() && !w.guard.allow(Call().priority(Priority::low)));
    }
    CHECK(!w.guard.allow());
    held.push_back(2s);
    held.cancel();
    const auto refused = w.guard.enter();
    CHECK(refused.error().status() == RSL_REFUSED_THROTTLE && refused.error().retry_after() == 2s);
}

void a_call_carries_its_details() {
    World w("[[limit]]\nresource='r'\nrate='2/s'\nper='key'\nkey_index=-1\n"
            "[[access]]\nresource='r'\ndeny=['batch']\n"
            "[[limit]]\nresource='r'\nrate='0/s'\nentrance='back'\n[system]\nmax_rate='1/s'");
    CHECK(w.guard.allow(Call().key(7).cost(2)));
    const Call copy = Call().key("a").key(1u).key("7");
    CHECK(w.guard.enter(copy).error().retry_after() == 1s);
    CHECK(!w.guard.allow(Call().origin("batch")) && !w.guard.allow(Call().entrance("back")));
    CHECK(w.guard.allow(Call().inbound()) && !w.guard.allow(Call().inbound()));
    CHECK(w.engine.load_text("[[limit]]\nresource='r'\nrate='1/s'\nmax_wait='5s'"));
    CHECK(w.guard.allow() && w.guard.enter()->wait() == 1s);
    CHECK(!w.guard.enter(Call().max_wait(1s)));
}

void a_quota_is_seen_charged_and_reset() {
    World w("[[limit]]\nresource='r'\nname='tokens'\nrate='1000/min'\nper='key'");
    const Call call = Call().key("ann").cost(50);
    Permit permit = w.guard.enter(call).value();
    CHECK(permit.quota(call)->remaining == 950 && permit.charge(call, 990));
    permit.succeed();
    EQUAL(permit.charge(call, 0).error().status(), RSL_ERROR_STALE);
    w.clock.advance(15s);
    const Error refusal = w.guard.enter(call).error();
    const Quota quota = *w.guard.quota(call, refusal);
    CHECK(quota.limit == 1000 && quota.remaining == 10 && quota.reset_after == 45s && quota.period == 1min);
    CHECK(w.guard.quota_headers(call, HeaderStyle::ietf, &refusal).at(1).second == "\"tokens\";r=10;t=45");
    CONTAINS(w.guard.enter(Call().key("bob").cost(1001)).error().what(), "can ever admit");
    CONTAINS(refusal.what(), "too fast");
    CHECK(w.guard.reset(call).value() && w.guard.quota(call)->remaining == 1000);
    CHECK(!w.guard.quota() && !w.guard.reset(Call()).value());
}

void only_errors_named_as_safe_are_retried() {
    World w(RETRY);
    uint32_t attempts = 0;
    const auto failing = [&](Error error) {
        return [&attempts, error](const Attempt &attempt) -> Result<int> {
            attempts = attempt.number();
            return error;
        };
    };
    const auto fallback = [](const Error &error) { return int(strlen(error.what())); };
    EQUAL(w.guard.call(failing(Error::failed("declined")), fallback).value(), 8);
    EQUAL(attempts, 1);
    CHECK(w.guard.call(failing(Error::ignored("not found")), fallback).error().kind() == Kind::ignored);
    EQUAL(attempts, 1);
    EQUAL(w.guard.call(failing(Error::retryable("reset")), fallback).value(), 5);
    CHECK(attempts == 3 && w.clock.now() == 30min);
    const rsl_stats stats = w.stats();
    CHECK(stats.failed == 4 && stats.cancelled == 1 && stats.retries == 2 && stats.fallbacks == 2);

    CHECK(!w.guard.call(Call().within(15min), failing(Error::retryable("reset"))));
    CHECK(attempts == 2 && w.clock.now() == 40min);
    CHECK(!w.guard.call(Call().within(15min), failing(Error::retryable("busy", 16min))));
    EQUAL(attempts, 1);
}

void a_server_that_declines_is_retried_and_throttled_but_opens_no_breaker() {
    World w(RETRY + std::string("[[breaker]]\nresource='r'\nconsecutive_errors=1\n[[throttle]]\nresource='r'"));
    const auto work = [](auto &) -> Result<int> { return Error::declined("429", 15min); };
    EQUAL(w.guard.call(work, [](auto &) { return 7; }).value(), 7);
    CHECK(w.clock.now() == 35min && w.stats().cancelled == 3 && !w.stats().failed);
    const Error refusal = w.guard.enter().error();
    CHECK(refusal.status() == RSL_REFUSED_THROTTLE && refusal.retry_after() == 15min);
}

void a_refusal_gets_the_fallback_and_no_retry() {
    World w(RETRY + std::string("[[breaker]]\nresource='r'\nerror_count=1"));
    CHECK(w.guard.force(RSL_FORCE_OPEN));
    rsl_status seen = RSL_OK;
    CHECK(w.guard.call([](auto &) { CHECK(false); }, [&](const Error &error) { seen = error.status(); }));
    CHECK(seen == RSL_REFUSED_BREAKER && w.stats().refused_breaker == 1);
}

void the_work_gets_its_deadline() {
    World w("[[limit]]\nresource='r'\nrate='1/s'\nmax_wait='5s'\n[[timeout]]\nresource='r'\nafter='300ms'");
    const auto remaining = [](const Attempt &attempt) { return *attempt.remaining(); };
    CHECK(w.guard.call(remaining).value() == 300ms);
    CHECK(w.guard.call(Call().within(1100ms), remaining).value() == 100ms);
    EQUAL(w.guard.call(Call().within(1s), remaining).error().status(), RSL_REFUSED_LIMIT);
    CHECK(w.guard.call(Call().within(-1s), remaining).error().kind() == Kind::deadline);
    auto late = w.guard.call([&](const Attempt &attempt) {
        w.clock.advance(1s);
        return std::make_unique<Duration>(*attempt.remaining());
    });
    CHECK(*late.value() == 0s && w.stats().timed_out == 1);
    CHECK(w.guard.enter()->timeout() == 300ms);
    CHECK(World("[]").guard.call([](const Attempt &attempt) { return !attempt.remaining(); }).value());
}

void calls_wait_for_a_seat_and_enter_does_not() {
    World w("[[bulkhead]]\nresource='r'\nmax=1\nqueue=1");
    Permit holder = w.guard.enter_waiting().value();
    std::thread caller([&] { CHECK(w.guard.call([](auto &) {})); });
    EQUAL(w.guard.enter().error().status(), RSL_REFUSED_BULKHEAD);
    EQUAL(w.guard.enter_waiting(Call().within(0s)).error().status(), RSL_REFUSED_BULKHEAD);
    holder.succeed();
    caller.join();
    EQUAL(w.stats().succeeded, 2);
    await_threads(1);
}

void engines_report_errors_and_outlive_their_handles() {
    CONTAINS(Engine::from_file("/no/such/rules.toml").error().what(), "/no/such/rules.toml");
    EQUAL(Engine::from_text({}).error().status(), RSL_ERROR_RULES);
    CHECK(Engine::from_text("[]")->guard("r")->call([](auto &) {}));
    World w("[]");
    CHECK(!w.engine.load_file("/no/such/rules.toml") && !w.engine.guard(""));
    CONTAINS(w.engine.stats_json()->c_str(), "\"r\"");
    CONTAINS(w.engine.stats_prometheus()->c_str(), "resource=\"r\"");
    Permit permit = w.guard.enter().value();
    w.engine.close();
    CHECK(!permit.succeed() && !w.guard.allow());
    const Error closed = w.guard.enter().error();
    CHECK(closed.kind() == Kind::library && closed.status() == RSL_ERROR_CLOSED);
    const auto never = [](auto &) { CHECK(false); };
    EQUAL(w.guard.call(Call().within(0s), never, never).error().status(), RSL_ERROR_CLOSED);
}

#ifdef __cpp_exceptions
template <class Exception, class Function>
bool throws(Function function) {
    try {
        function();
    } catch (const Exception &) {
        return true;
    }
    return false;
}

void exceptions_are_failures() {
    World w(RETRY);
    const auto work = [](const Attempt &) -> int { throw std::range_error("far"); };
    CHECK(throws<std::range_error>([&] { w.guard.call<std::logic_error>(work).value(); }));
    EQUAL(w.stats().failed, 1);
    const auto fallback = [](const Error &error) { return error.thrown() ? 7 : 0; };
    EQUAL((w.guard.call<std::logic_error, std::runtime_error>(work, fallback).value()), 7);
    EQUAL(w.stats().failed, 4);
    CHECK(throws<int>([&] { (void)w.guard.call([](auto &) -> int { throw 1; }, fallback); }));
    CHECK(w.stats().failed == 5 && w.stats().in_flight == 0);
    CHECK(throws<Error>([] { Engine::from_text("[[limit]]").value(); }));
}

void only_an_exception_thrown_after_a_permit_was_made_fails_it() {
    struct CallsOnDestruction {
        const Guard &guard;
        ~CallsOnDestruction() { CHECK(guard.enter()); }
    };
    World w("[]");
    CHECK(throws<int>([&] {
        const auto held = w.guard.enter();
        const CallsOnDestruction cleanup{w.guard};
        throw 1;
    }));
    CHECK(w.stats().failed == 1 && w.stats().cancelled == 1);
}

void an_inner_refusal_that_is_thrown_is_neutral() {
    World w("[[bulkhead]]\nresource='inner'\nmax=0");
    const auto work = [&](auto &) { w.engine.guard("inner")->enter()->succeed(); };
    EQUAL(w.guard.call(work).error().status(), RSL_REFUSED_BULKHEAD);
    const auto wrapping = [&](auto &attempt) {
        try {
            work(attempt);
        } catch (...) {
            std::throw_with_nested(std::range_error("no price"));
        }
    };
    CHECK(throws<std::range_error>([&] { w.guard.call(wrapping).value(); }));
    CHECK(w.stats().cancelled == 2 && !w.stats().failed);
}

void an_inner_call_that_is_too_late_to_begin_is_neutral_however_it_is_thrown() {
    World w(RETRY);
    const Guard inner = w.engine.guard("inner").value();
    const auto too_late = [&](auto &&) { inner.call(resilience::Call().within({}), [](auto &) {}).value(); };
    CHECK(!w.guard.call<std::exception>(too_late));
    CHECK(!w.guard.call([&](auto &attempt) {
        try {
            too_late(attempt);
        } catch (...) {
            std::throw_with_nested(std::range_error("no price"));
        }
    }));
    CHECK(throws<Error>([&] { too_late(w.guard.enter().value()); }));
    CHECK(w.stats().cancelled == 3 && !w.stats().failed && !w.stats().retries);
}

void a_permit_that_an_inner_refusal_destroys_is_neutral() {
    World w("[[bulkhead]]\nresource='inner'\nmax=0");
    const Guard inner = w.engine.guard("inner").value();
    const auto under_a_permit = [&](auto work) {
        CHECK(throws<std::exception>([&] {
            const Permit permit = w.guard.enter().value();
            work();
        }));
    };
    const auto catching_a_refusal = [&](auto handle) {
        under_a_permit([&] {
            try {
                inner.enter()->succeed();
            } catch (const Error &) {
                handle();
            }
        });
    };
    const Error earlier = inner.enter().error();
    under_a_permit([&] { inner.enter()->succeed(); });
    under_a_permit([&] { throw earlier; });
    catching_a_refusal([] { std::throw_with_nested(std::range_error("no price")); });
    CHECK(w.stats().cancelled == 3 && !w.stats().failed);

    catching_a_refusal([] { throw std::range_error("the other way failed too"); });
    under_a_permit([&] {
        if (const auto refused = inner.enter(); !refused) throw Error::failed("no price");
    });
    resilience::Result<> kept = resilience::Done{};
    Error assigned = Error::failed("none yet");
    under_a_permit([&] {
        kept = inner.enter().error();
        assigned = kept.error();
        throw std::range_error("the other way failed too");
    });
    CHECK(w.stats().cancelled == 3 && w.stats().failed == 3);
    under_a_permit([&] { throw assigned; });
    under_a_permit([&] { kept.value(); });
    CHECK(w.stats().cancelled == 5 && w.stats().failed == 3);

    std::vector<Error> listed;
    std::optional<Error> last;
    std::shared_ptr<Error> shared;
    catching_a_refusal([&] {
        const auto refused = inner.enter();
        listed = {refused.error()};
        listed.push_back(refused.error());
        last = refused.error();
        shared = std::make_shared<Error>(refused.error());
        throw std::range_error("the other way failed too");
    });
    CHECK(w.stats().cancelled == 5 && w.stats().failed == 4);
    under_a_permit([&] { throw inner.enter().error(); });
    under_a_permit([&] { throw std::move(listed.back()); });
    CHECK(w.stats().cancelled == 7 && w.stats().failed == 4);
}

void a_thrown_error_counts_as_a_returned_one_but_is_not_safe_to_retry() {
    World w(RETRY);
    const auto throwing = [](Error error) { return [error](auto &) { Result<>(error).value(); }; };
    CHECK(w.guard.call(throwing(Error::ignored("404")), [](auto &) {}).error().kind() == Kind::ignored);
    CHECK(!w.guard.call(throwing(Error::declined("429"))) && !w.guard.call(throwing(Error::retryable("reset"))));
    CHECK(w.stats().cancelled == 2 && w.stats().failed == 1 && !w.stats().retries);
    CHECK(!w.guard.call<Error>(throwing(Error::declined("429", 30min))) && w.clock.now() == 1h);
}
#endif

}  // namespace

int main() {
    RUN(a_permit_ends_once_wherever_it_moves());
    RUN(nested_calls_inherit_a_priority_and_a_permit_reports_a_push_back());
    RUN(a_call_carries_its_details());
    RUN(a_quota_is_seen_charged_and_reset());
    RUN(only_errors_named_as_safe_are_retried());
    RUN(a_server_that_declines_is_retried_and_throttled_but_opens_no_breaker());
    RUN(a_refusal_gets_the_fallback_and_no_retry());
    RUN(the_work_gets_its_deadline());
    RUN(calls_wait_for_a_seat_and_enter_does_not());
    RUN(engines_report_errors_and_outlive_their_handles());
#ifdef __cpp_exceptions
    RUN(exceptions_are_failures());
    RUN(only_an_exception_thrown_after_a_permit_was_made_fails_it());
    RUN(an_inner_refusal_that_is_thrown_is_neutral());
    RUN(an_inner_call_that_is_too_late_to_begin_is_neutral_however_it_is_thrown());
    RUN(a_permit_that_an_inner_refusal_destroys_is_neutral());
    RUN(a_thrown_error_counts_as_a_returned_one_but_is_not_safe_to_retry());
#endif
}

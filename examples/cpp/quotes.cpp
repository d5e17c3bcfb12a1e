// Fetches prices from a service that has an outage: a retry, a fallback, an open breaker, recovery.
//
//     c++ -std=c++17 quotes.cpp $(pkg-config --cflags --libs resilience) -o quotes
#include <iostream>
#include <resilience.hpp>
#include <stdexcept>

using namespace std::chrono_literals;

constexpr auto rules = R"(
[[retry]]
resource = "quotes"
attempts = 2
backoff = "10ms"

[[breaker]]
resource = "quotes"
consecutive_errors = 2
open_for = "1min"
)";

struct ConnectionError : std::runtime_error {
    using runtime_error::runtime_error;
};

// Stands in for a client whose next requests fail.
struct Service {
    int failures_left = 0;

    std::string price() {
        if (failures_left == 0) return "live price";
        failures_left--;
        throw ConnectionError("connection reset");
    }
};

int main() {
    // On a manual clock the breaker's minute takes no time. Leave it out in a real program.
    const resilience::ManualClock clock;
    rsl_options options = rsl_default_options();
    options.clock = clock.native();
    const auto engine = resilience::Engine::from_text(rules, options).value();
    const auto quotes = engine.guard("quotes").value();

    Service service;
    const auto fetch = [&](const resilience::Attempt &attempt) {
        return service.price() + ", on attempt " + std::to_string(attempt.number());
    };
    const auto cached = [](const resilience::Error &error) {
        return std::string("cached price: ") + error.what();
    };
    const auto show = [&] { std::cout << quotes.call<ConnectionError>(fetch, cached).value() << '\n'; };

    service.failures_left = 1;
    show();
    service.failures_left = 2;
    show();
    show();
    clock.advance(1min);
    show();
}

// The C++ runner of the protected calls: calls SCRIPT..., from the scripts' folder.
#include <fstream>
#include <iostream>
#include <map>
#include <resilience.hpp>
#include <sstream>
#include <stdexcept>

using namespace resilience;
using std::chrono::milliseconds;
using Words = std::vector<std::string>;

namespace {

Words split(const std::string &line, char separator) {
    Words words;
    std::istringstream stream(line);
    for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
    return words;
}

milliseconds time_of(const std::string &word) { return milliseconds(std::stoll(word)); }

std::string describe(const Error &error) {
    switch (error.kind()) {
    case Error::Kind::refused:
        return std::string("refused:") + rsl_reason_name(error.status()) + (error.cause() ? ":caused" : "");
    case Error::Kind::deadline: return "timeout";
    case Error::Kind::library: return error.status() == RSL_ERROR_CLOSED ? "closed" : error.what();
    default: return error.what();
    }
}

class Runner {
public:
    std::string perform(const Words &words) {
        const std::string &operation = words.at(0);
        if (operation == "call") return call(words);
        if (operation == "counts") return counts(guard(words.at(1)).stats().value());
        if (operation == "state") return guard(words.at(1)).stats()->breaker == RSL_STATE_OPEN ? "open" : "closed";
        if (operation == "open") {
            rsl_options options = rsl_default_options();
            options.clock = clock_.native();
            engine_ = Engine::from_file(words.at(1), options).value();
        } else if (operation == "hold") {
            held_ = guard(words.at(1)).enter().value();
        } else if (operation == "release") {
            held_->cancel();
        } else {
            throw std::runtime_error("unknown operation");
        }
        return "";
    }

private:
    const Guard &guard(const std::string &resource) {
        if (!guards_.count(resource)) guards_.emplace(resource, engine_->guard(resource).value());
        return guards_.at(resource);
    }

    static std::string counts(const rsl_stats &stats) {
        const uint64_t refused = stats.refused_breaker + stats.refused_bulkhead + stats.refused_limit;
        const std::pair<const char *, uint64_t> all[] = {
            {"succeeded", stats.succeeded}, {"failed", stats.failed},   {"cancelled", stats.cancelled},
            {"timed_out", stats.timed_out}, {"refused", refused},       {"retries", stats.retries},
            {"fallbacks", stats.fallbacks}, {"in_flight", stats.in_flight},
        };
        std::string text;
        for (const auto &[name, count] : all) {
            if (count) text += (text.empty() ? "" : " ") + std::string(name) + "=" + std::to_string(count);
        }
        return text;
    }

    Result<std::string> step(const Words &parts, bool retries_timeouts) {
        const std::string &kind = parts.at(0);
        clock_.advance(time_of(parts.at(1)));
        if (kind == "ok") return "value";
        if (kind == "fail") throw std::runtime_error("error");
        if (kind == "ignored") return Error::ignored("error");
        if (kind == "inner") return guard("shut").enter().error();
        if (kind == "late") return guard("plain").call(Call().within({}), [](auto &) {}).error();
        if (kind == "hang") return retries_timeouts ? Error::retryable("timeout") : Error::failed("timeout");
        if (kind == "close") engine_->close();
        if (kind != "close" && kind != "safe") return "unknown step " + kind;
        return parts.size() > 2 ? Error::retryable("error", time_of(parts[2])) : Error::retryable("error");
    }

    std::string call(const Words &words) {
        const Guard &called = guard(words.at(1));
        const Duration began = clock_.now();
        Call details;
        bool has_fallback = false, retries_timeouts = false;
        for (const std::string &option : split(words.at(2), ',')) {
            has_fallback |= option == "fallback";
            retries_timeouts |= option == "retry_timeouts";
            if (option.rfind("within=", 0) == 0) details.within(time_of(split(option, '=').at(1)));
        }
        uint32_t attempts = 0;
        const auto work = [&](const Attempt &attempt) {
            attempts = attempt.number();
            return step(split(words.at(2 + attempts), ':'), retries_timeouts);
        };
        const auto fallback = [](const Error &cause) { return "fallback:" + describe(cause); };

        std::string result = "cancelled";
        if (const Words first = split(words.at(3), ':'); first.at(0) == "cancel") {
            const Permit dropped = called.enter().value();
            clock_.advance(time_of(first.at(1)));
            attempts = 1;
        } else {
            const auto given = has_fallback ? called.call(details, work, fallback) : called.call(details, work);
            result = given ? given.value() : describe(given.error());
        }
        const auto took = std::chrono::duration_cast<milliseconds>(clock_.now() - began);
        return result + " " + std::to_string(attempts) + " " + std::to_string(took.count());
    }

    ManualClock clock_;
    std::optional<Engine> engine_;
    std::map<std::string, Guard> guards_;
    std::optional<Permit> held_;
};

}  // namespace

int main(int count, char **arguments) {
    for (const std::string &script : Words(arguments + 1, arguments + count)) {
        std::ifstream file(script);
        if (!file) return std::cerr << "cannot read " << script << '\n', EXIT_FAILURE;
        Runner runner;
        for (std::string line; std::getline(file, line);) {
            if (line.empty() || line[0] == '#') continue;
            const size_t arrow = line.find(" => ");
            const std::string result = runner.perform(split(line.substr(0, arrow), ' '));
            if (result != (arrow == line.npos ? "" : line.substr(arrow + 4))) {
                return std::cerr << script << ": " << line << ": the result was " << result << '\n', EXIT_FAILURE;
            }
        }
    }
    std::cout << "conformance: " << count - 1 << " scripts of protected calls passed through C++\n";
    return count > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

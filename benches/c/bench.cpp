// Times the C calls beside their floors, and the C++ wrapper beside the C calls. Prints JSON.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <functional>
#include <resilience.hpp>
#include <vector>

namespace {

constexpr int ROUNDS = 101, CALLS = 100000;

constexpr auto RULES = R"(
[[limit]]
resource = "r"
rate = "1000000000/s"
burst = 1000000000

[[bulkhead]]
resource = "r"
max = 1000

[[breaker]]
resource = "r"
error_ratio = 0.5
)";

// One round of a call that must be admitted, in nanoseconds a call.
using Round = std::function<double()>;

template <class Call>
Round timed(Call call) {
    return [call] {
        const auto start = std::chrono::steady_clock::now();
        for (int made = 0; made < CALLS; made++) {
            if (!call()) std::abort();
        }
        const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
        return time.count() / CALLS;
    };
}

// The median of each, from interleaved rounds.
std::vector<double> medians(const std::vector<Round> &rounds) {
    std::vector<std::vector<double>> times(rounds.size());
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t at = 0; at < rounds.size(); at++) times[at].push_back(rounds[at]());
    }
    std::vector<double> middle;
    for (auto &list : times) {
        std::sort(list.begin(), list.end());
        middle.push_back(list[ROUNDS / 2]);
    }
    return middle;
}

void report(const char *name, const char *interface, const char *peer, const char *goal,
            Round ours, Round theirs, Round floor) {
    static const char *separator = "[";
    const auto times = medians({ours, theirs, floor});
    std::printf(R"(%s{"case": "%s", "interface": "%s", "threads": 1, "ours_ns": %.2f, "peer": "%s", )"
                R"("peer_ns": %.2f, "goal": %s, "floor_ns": %.2f})",
                separator, name, interface, times[0], peer, times[1], goal, times[2]);
    separator = ",\n ";
}

}  // namespace

int main() {
    rsl_bucket bucket;
    const rsl_limit_config config{sizeof config, 0, 1000000000, 1000000000, 1000000000, 0, 0};
    if (rsl_bucket_init(&bucket, &config, nullptr)) return 1;
    const auto guard = resilience::Engine::from_text(RULES)->guard("r").value();
    const rsl_guard *native = guard.native();
    std::atomic<uint64_t> word{0};

    const auto stamp = [&word] {
        uint64_t seen = word.load(std::memory_order_relaxed);
        return word.compare_exchange_strong(seen, rsl_now_ns());
    };
    const Round one_clock = timed([] { return rsl_now_ns() != 0; });
    const Round two_clocks = timed([] { return rsl_now_ns() != 0 && rsl_now_ns() != 0; });
    const Round c_call = timed([native] {
        rsl_verdict verdict;
        return !rsl_guard_enter(native, nullptr, &verdict) &&
               !rsl_guard_exit_owned(native, verdict.permit, RSL_SUCCESS, nullptr);
    });

    report("token bucket", "c", "a clock read and a compare-and-swap", "null",
           timed([&] { return !rsl_bucket_take(&bucket, rsl_now_ns(), 1, nullptr); }), timed(stamp),
           one_clock);
    report("guarded call", "c", "two clock reads and compare-and-swaps", "null", c_call,
           timed([&] { return stamp() && stamp(); }), two_clocks);
    report("guarded call", "cpp", "the C calls", "0.952", timed([&] {
               auto permit = guard.enter();
               return permit && permit->succeed();
           }),
           c_call, two_clocks);
    report("call with a fallback", "cpp", "the C calls", "0.952", timed([&] {
               return guard.call([](auto &) { return true; }, [](auto &) { return false; }).value();
           }),
           c_call, two_clocks);
    std::puts("]");
}

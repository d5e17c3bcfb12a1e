// Times the C calls beside their floors, and the C++ wrapper beside the C calls. Prints JSON.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <functional>
#include <future>
#include <resilience.hpp>
#include <thread>
#include <vector>

namespace {

constexpr int ROUNDS = 201, CALLS = 25000;
constexpr uint64_t SECOND_NS = 1000000000;
constexpr auto WITHIN_5_PERCENT = "0.952", WITHIN_15_PERCENT = "0.870";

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

// One round of a call that must return true, in nanoseconds a call on each thread.
using Round = std::function<double()>;

template <class Call>
Round timed(Call call, int threads = 1) {
    return [call, threads] {
        std::atomic<int> ready{0};
        const auto make_calls = [&] {
            for (ready++; ready < threads;) std::this_thread::yield();
            const auto start = std::chrono::steady_clock::now();
            for (int made = 0; made < CALLS; made++) {
                if (!call()) std::abort();
            }
            return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
        };
        std::vector<std::future<double>> others;
        for (int thread = 1; thread < threads; thread++) others.push_back(std::async(std::launch::async, make_calls));
        double total_ns = make_calls();
        for (auto &other : others) total_ns += other.get();
        return total_ns / threads / CALLS;
    };
}

// Of many short rounds, the one whose ratio of ours to theirs is the median. A machine's speed
// drifts, and within one round it is nearly the same for both.
std::array<double, 3> median_round(const Round &ours, const Round &theirs, const Round &floor) {
    std::vector<std::array<double, 3>> rounds(ROUNDS);
    for (auto &round : rounds) round = {ours(), theirs(), floor()};
    std::sort(rounds.begin(), rounds.end(), [](auto &a, auto &b) { return a[0] / a[1] < b[0] / b[1]; });
    return rounds[ROUNDS / 2];
}

void report(const char *name, const char *interface, int threads, const char *peer, const char *goal,
            Round ours, Round theirs, Round floor) {
    static const char *separator = "[";
    const auto times = median_round(ours, theirs, floor);
    std::printf(R"(%s{"case": "%s", "interface": "%s", "threads": %d, "ours_ns": %.2f, "peer": "%s", )"
                R"("peer_ns": %.2f, "goal": %s, "floor_ns": %.2f})",
                separator, name, interface, threads, times[0], peer, times[1], goal, times[2]);
    separator = ",\n ";
}

rsl_bucket bucket_of(uint32_t calls, uint64_t period_ns) {
    rsl_bucket bucket;
    const rsl_limit_config config{sizeof config, 0, calls, period_ns, calls, 0, 0};
    if (rsl_bucket_init(&bucket, &config, nullptr)) std::abort();
    return bucket;
}

// The least that any exact limiter does to admit a call.
bool stamp() {
    alignas(128) static std::atomic<uint64_t> word{0};
    const uint64_t now_ns = rsl_now_ns();
    uint64_t seen = word.load(std::memory_order_relaxed);
    while (!word.compare_exchange_weak(seen, now_ns)) {}
    return true;
}

void time_buckets(int threads) {
    const Round clock = timed([] { return rsl_now_ns() != 0; }, threads);
    alignas(128) rsl_bucket open = bucket_of(1000000000, SECOND_NS);
    report("token bucket, admit", "c", threads, "a clock read and a compare-and-swap", WITHIN_15_PERCENT,
           timed([&] { return rsl_bucket_take(&open, rsl_now_ns(), 1, nullptr) == RSL_OK; }, threads),
           timed([] { return stamp(); }, threads), clock);

    alignas(128) rsl_bucket drained = bucket_of(1, 3600 * SECOND_NS);
    if (rsl_bucket_take(&drained, rsl_now_ns(), 1, nullptr)) std::abort();
    report("token bucket, refuse", "c", threads, "a clock read", WITHIN_15_PERCENT,
           timed([&] { return rsl_bucket_take(&drained, rsl_now_ns(), 1, nullptr) == RSL_REFUSED_LIMIT; }, threads),
           clock, clock);
}

void time_guarded_calls(int threads) {
    const auto guard = resilience::Engine::from_text(RULES)->guard("r").value();
    const Round clocks = timed([] { return rsl_now_ns() != 0 && rsl_now_ns() != 0; }, threads);
    const auto c_call = [native = guard.native()] {
        rsl_verdict verdict;
        return !rsl_guard_enter(native, nullptr, &verdict) &&
               !rsl_guard_exit_owned(native, verdict.permit, RSL_SUCCESS, nullptr);
    };
    const auto cpp_call = [&] {
        auto permit = guard.enter();
        return permit && permit->succeed();
    };
    const auto with_fallback = [&] {
        return guard.call([](auto &) { return true; }, [](auto &) { return false; }).value();
    };
    const Round in_c = timed(c_call, threads);
    report("guarded call", "c", threads, "two clock reads and compare-and-swaps", "null", in_c,
           timed([] { return stamp() && stamp(); }, threads), clocks);
    report("guarded call", "cpp", threads, "the C calls", WITHIN_5_PERCENT, timed(cpp_call, threads), in_c, clocks);
    report("call with a fallback", "cpp", threads, "the C calls", WITHIN_5_PERCENT,
           timed(with_fallback, threads), in_c, clocks);
}

}  // namespace

int main() {
    for (const int threads : {1, 2}) {
        time_buckets(threads);
        time_guarded_calls(threads);
    }
    std::puts("]");
}

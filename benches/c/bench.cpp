// Times the C calls beside their floors, and the C++ wrapper beside the C calls. Prints JSON.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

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

const char *separator = "[";

void report(const char *name, const char *interface, int threads, const char *peer, const char *goal,
            Round ours, Round theirs, Round floor) {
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

// The time from giving back a bulkhead's one seat until a caller that was blocked has it.
void time_handover(bool across_processes) {
    constexpr int HANDOVERS = 1000;
    const std::string segment = "bench-" + std::to_string(getpid());
    rsl_options options = rsl_default_options();
    options.shared = resilience::text(segment);
    const auto engine = resilience::Engine::from_text("[[bulkhead]]\nresource='r'\nmax=1\nqueue=1", options).value();
    const auto guard = engine.guard("r").value();
    void *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    auto &freed_ns = *new (page) std::atomic<int64_t>(0);
    std::vector<int64_t> times;

    // The two take turns: each holds the seat until the other has had time to block.
    const auto take_turns = [&](bool records) {
        for (int turn = 0; turn < HANDOVERS; turn++) {
            auto permit = guard.enter_waiting().value();
            if (records && turn) times.push_back(rsl_engine_now_ns(engine.native()) - freed_ns);
            usleep(2000);
            freed_ns = rsl_engine_now_ns(engine.native());
            permit.succeed();
        }
    };
    std::future<void> other;
    if (!across_processes) {
        other = std::async(std::launch::async, take_turns, false);
    } else if (fork() == 0) {
        take_turns(false);
        _exit(0);
    }
    take_turns(true);
    wait(nullptr);
    rsl_segment_remove(&options, nullptr);

    std::sort(times.begin(), times.end());
    for (const size_t percent : {50u, 99u}) {
        std::printf(R"(%s{"case": "a freed seat reaches %s, p%zu", "interface": "cpp", "threads": 1, )"
                    R"("ours_ns": %lld, "peer": null, "peer_ns": null, "goal": null})",
                    std::exchange(separator, ",\n "), across_processes ? "another process" : "another thread", percent,
                    static_cast<long long>(times[times.size() * percent / 100]));
    }
}

}  // namespace

int main() {
    for (const int threads : {1, 2}) {
        time_buckets(threads);
        time_guarded_calls(threads);
    }
    time_handover(false);
    time_handover(true);
    std::puts("]");
}

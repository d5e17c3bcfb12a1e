package resilience;

import java.time.Duration;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/** Our side of each row. It is in the library's package only to time the bare crossing. */
public class Ours extends Warmed {
    private static final Duration SECOND = Duration.ofSeconds(1);

    private final TokenBucket bucket = new TokenBucket(Load.HUGE_RATE, SECOND, Load.HUGE_RATE);
    private final TokenBucket tightBucket =
            new TokenBucket(Load.EVERYDAY_RATE, SECOND, Load.EVERYDAY_RATE);
    private Engine engine;
    private Engine sharedEngine;
    private Options sharedOptions;
    private Guard limit;
    private Guard tightLimit;
    private Guard keyed;
    private Guard three;
    private Protection<Integer> guarded;
    private Protection<Integer> tightGuarded;
    private Protection<Integer> shared;
    private Command<Integer> command;

    private static Rule bucket(String resource, int perSecond) {
        return Rule.limit(resource, perSecond + "/s").with("burst", perSecond);
    }

    private static Rule seats(String resource) {
        return Rule.bulkhead(resource, Load.SEATS);
    }

    private static Rule breaker(String resource) {
        return Rule.breaker(resource).with("error_ratio", 0.5);
    }

    @Setup
    public void open() {
        Rules rules = Rules.of(
                bucket("limit", Load.HUGE_RATE), bucket("tight limit", Load.EVERYDAY_RATE),
                bucket("keyed", Load.HUGE_RATE).with("per", "key"),
                bucket("three", Load.HUGE_RATE), seats("three"), breaker("three"),
                bucket("tight", Load.EVERYDAY_RATE), seats("tight"), breaker("tight"),
                Rule.bulkhead("pool", Load.POOL_THREADS).with("isolation", "thread"),
                breaker("pool"), Rule.timeout("pool", Load.TIMEOUT));
        engine = Engine.open(rules);
        limit = engine.guard("limit");
        tightLimit = engine.guard("tight limit");
        keyed = engine.guard("keyed");
        three = engine.guard("three");
        guarded = three.protect();
        tightGuarded = engine.guard("tight").<Integer>protect().fallback(cause -> Load.FALLBACK);
        command = engine.guard("pool").<Integer>protect().command(Load::work);
        sharedOptions = Engine.options().shared("bench-java-" + ProcessHandle.current().pid());
        sharedEngine = sharedOptions.rules(rules).open();
        shared = sharedEngine.guard("three").protect();
    }

    @TearDown
    public void close() {
        engine.close();
        sharedEngine.close();
        sharedOptions.removeSegment();
    }

    @Benchmark
    public long floor() {
        return Native.nowNs(engine.handle);
    }

    @Benchmark
    public void bucket() {
        Load.require(bucket.tryAcquire());
    }

    @Benchmark
    public boolean bucketRefused() {
        return tightBucket.tryAcquire();
    }

    @Benchmark
    public void limiter() {
        Load.require(limit.allow());
    }

    @Benchmark
    public boolean limiterRefused() {
        return tightLimit.allow();
    }

    @Benchmark
    public void keyed(Load load) {
        Load.require(keyed.allow(load.nextKey()));
    }

    @Benchmark
    public Integer guarded() {
        return guarded.get(Load::work);
    }

    @Benchmark
    public Integer guardedShared() {
        return shared.get(Load::work);
    }

    @Benchmark
    public Integer guardedRefused() {
        return tightGuarded.get(Load::work);
    }

    @Benchmark
    public Integer guardedFailing(Load load) {
        try {
            return guarded.get(load.failingWork);
        } catch (Load.Failure failure) {
            return Load.FALLBACK;
        }
    }

    @Benchmark
    public Integer permit() {
        try (Permit permit = three.enter()) {
            Integer result = Load.work();
            permit.succeed();
            return result;
        }
    }

    @Benchmark
    public Integer pooled() throws Exception {
        return command.execute();
    }
}

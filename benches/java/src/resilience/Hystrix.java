package resilience;

import com.netflix.hystrix.HystrixCommand;
import com.netflix.hystrix.HystrixCommandGroupKey;
import com.netflix.hystrix.HystrixCommandKey;
import com.netflix.hystrix.HystrixCommandProperties;
import com.netflix.hystrix.HystrixCommandProperties.ExecutionIsolationStrategy;
import com.netflix.hystrix.HystrixThreadPoolProperties;
import java.util.function.Supplier;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.TearDown;

/** Commands with no request log or cache, and a timeout only where ours has one. */
public class Hystrix extends Warmed {
    private final HystrixCommand.Setter semaphore = setter("semaphore", lean()
            .withExecutionIsolationStrategy(ExecutionIsolationStrategy.SEMAPHORE)
            .withExecutionIsolationSemaphoreMaxConcurrentRequests(Load.SEATS)
            .withExecutionTimeoutEnabled(false));
    private final HystrixCommand.Setter pool = setter("pool",
            lean().withExecutionTimeoutInMilliseconds((int) Load.TIMEOUT.toMillis()));

    private static final class Working extends HystrixCommand<Integer> {
        private final Supplier<Integer> work;

        Working(Setter setter, Supplier<Integer> work) {
            super(setter);
            this.work = work;
        }

        @Override
        protected Integer run() {
            return work.get();
        }
    }

    private static HystrixCommandProperties.Setter lean() {
        return HystrixCommandProperties.Setter().withRequestLogEnabled(false)
                .withRequestCacheEnabled(false);
    }

    private static HystrixCommand.Setter setter(String name,
            HystrixCommandProperties.Setter properties) {
        // Without a queue it refuses a call whenever its last thread has not yet gone back to wait.
        return HystrixCommand.Setter.withGroupKey(HystrixCommandGroupKey.Factory.asKey(name))
                .andCommandKey(HystrixCommandKey.Factory.asKey(name))
                .andCommandPropertiesDefaults(properties)
                .andThreadPoolPropertiesDefaults(HystrixThreadPoolProperties.Setter()
                        .withCoreSize(Load.POOL_THREADS).withMaxQueueSize(Load.POOL_THREADS));
    }

    @Benchmark
    public Integer guarded(Load load) {
        return new Working(semaphore, load.work()).execute();
    }

    @Benchmark
    public Integer pooled(Load load) {
        return new Working(pool, load.work()).execute();
    }

    /** Its threads are not daemons, and would keep the fork alive. */
    @TearDown
    public void stop() {
        com.netflix.hystrix.Hystrix.reset();
    }
}

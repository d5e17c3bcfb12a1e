package resilience;

import java.lang.reflect.Method;
import java.util.Arrays;
import org.openjdk.jmh.annotations.Level;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.infra.BenchmarkParams;

/**
 * Has a benchmark's code compiled before its threads start. A warm-up by the clock would time the
 * interpreter of a peer that has much code, or whose compiler 16 busy threads are starving.
 */
@State(org.openjdk.jmh.annotations.Scope.Benchmark)
public abstract class Warmed {
    /** Several times the optimising compiler's threshold. With -Xbatch, each call waits for it. */
    private static final int CALLS = 60_000;

    private boolean isWarm;

    /** It is for iterations, so that it follows the subclass's own set-up. */
    @Setup(Level.Iteration)
    public void warm(BenchmarkParams settings) throws ReflectiveOperationException {
        Method benchmark = Arrays.stream(getClass().getMethods())
                .filter(method -> settings.getBenchmark().endsWith("." + method.getName()))
                .findAny().orElseThrow();
        Object[] arguments =
                Arrays.copyOf(new Object[] {new Load()}, benchmark.getParameterCount());
        for (int call = 0; !isWarm && call < CALLS; call++) {
            benchmark.invoke(this, arguments);
        }
        isWarm = true;
    }
}

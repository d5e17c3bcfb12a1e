package resilience;

import java.time.Duration;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.State;

/** The settings and the work that we and the peers have in common. */
@State(org.openjdk.jmh.annotations.Scope.Thread)
public class Load {
    static final int HUGE_RATE = 1_000_000_000;
    static final int EVERYDAY_RATE = 1000;
    static final int SEATS = 1000;
    static final int POOL_THREADS = 10;
    static final Duration TIMEOUT = Duration.ofSeconds(10);
    static final Integer FALLBACK = 0;

    private static final String[] KEYS =
            IntStream.range(0, 10_000).mapToObj(key -> "user-" + key).toArray(String[]::new);
    private static final Failure FAILURE = new Failure();
    /** Not final, so that the compiler cannot fold the work away. */
    private static Integer result = 1;

    /** It is made once, so that the rows time the libraries and not a stack trace. */
    static final class Failure extends RuntimeException {
        private static final long serialVersionUID = 1;
    }

    private int calls = Thread.currentThread().hashCode();

    final Supplier<Integer> failingWork = () -> {
        if (calls++ % 10 == 0) {
            throw FAILURE;
        }
        return work();
    };

    static Integer work() {
        return result;
    }

    static void require(boolean isAdmitted) {
        if (!isAdmitted) {
            throw new AssertionError("refusals would flatter the timing");
        }
    }

    String nextKey() {
        return KEYS[(int) (Integer.toUnsignedLong(calls++ * 0x9E3779B1) * KEYS.length >>> 32)];
    }
}

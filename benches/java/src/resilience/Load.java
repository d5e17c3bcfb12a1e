package resilience;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.State;

/** The settings and the work that we and the peers have in common. */
@State(org.openjdk.jmh.annotations.Scope.Thread)
public class Load {
    static final int HUGE_RATE = 1_000_000_000;
    static final int EVERYDAY_RATE = 1000;
    static final int SEATS = 1000;
    static final int IN_FLIGHT = 100;
    static final int POOL_THREADS = 10;
    static final Duration TIMEOUT = Duration.ofSeconds(10);
    static final Integer FALLBACK = 0;

    private static final byte[][] KEYS = IntStream.range(0, 10_000)
            .mapToObj(key -> ("user-" + key).getBytes(ISO_8859_1)).toArray(byte[][]::new);
    private static final Failure FAILURE = new Failure();
    /** A service protects many functions, so the compiler can inline none into the library. */
    private static final List<Supplier<Integer>> WORK = List.of(() -> 1, () -> 2, () -> 3, () -> 4);

    /** It is made once, so that the rows time the libraries and not a stack trace. */
    static final class Failure extends RuntimeException {
        private static final long serialVersionUID = 1;
    }

    private int calls = Thread.currentThread().hashCode();

    static void require(boolean isAdmitted) {
        if (!isAdmitted) {
            throw new AssertionError("refusals would flatter the timing");
        }
    }

    Supplier<Integer> work() {
        return WORK.get(calls++ & 3);
    }

    /** One call in ten throws. */
    Supplier<Integer> failingWork() {
        Supplier<Integer> work = work();
        return calls % 10 != 0 ? work : () -> {
            throw FAILURE;
        };
    }

    /** A new string each time, as one that is read from a request is. */
    String key() {
        long at = Integer.toUnsignedLong(calls++ * 0x9E3779B1) * KEYS.length >>> 32;
        return new String(KEYS[(int) at], ISO_8859_1);
    }
}

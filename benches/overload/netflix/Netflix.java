import com.netflix.concurrency.limits.Limit;
import com.netflix.concurrency.limits.Limiter;
import com.netflix.concurrency.limits.limit.AIMDLimit;
import com.netflix.concurrency.limits.limit.Gradient2Limit;
import com.netflix.concurrency.limits.limit.VegasLimit;
import com.netflix.concurrency.limits.limit.WindowedLimit;
import com.netflix.concurrency.limits.limiter.SimpleLimiter;
import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;

/** Netflix's limiters with their defaults, on the clock of the loop in src/netflix.rs. */
final class Netflix {
  private static long nowNanos;

  private Netflix() {}

  /** The numbers are positions in that file's list. */
  private static Limit limit(int number) {
    return switch (number) {
      case 0 -> VegasLimit.newBuilder().build();
      case 1 -> WindowedLimit.newBuilder().build(limit(0));
      case 2 -> Gradient2Limit.newBuilder().build();
      case 3 -> WindowedLimit.newBuilder().build(limit(2));
      case 4 -> WindowedLimit.newBuilder().build(AIMDLimit.newBuilder().build());
      default -> throw new IllegalArgumentException("there is no limit " + number);
    };
  }

  public static void main(String[] arguments) throws IOException {
    var requests = new DataInputStream(new BufferedInputStream(System.in));
    var answers = new BufferedOutputStream(System.out);
    Map<Long, Limiter<Void>> limiters = new HashMap<>();
    Map<Long, Limiter.Listener> calls = new HashMap<>();
    for (int request = requests.read(); request != -1; request = requests.read()) {
      nowNanos = requests.readLong();
      long limiter = requests.readLong();
      long value = requests.readLong();
      switch (request) {
        case 'n' -> limiters.put(
            limiter,
            SimpleLimiter.newBuilder().limit(limit((int) value)).nanoClock(() -> nowNanos).build());
        case 'a' -> {
          Optional<Limiter.Listener> call = limiters.get(limiter).acquire(null);
          call.ifPresent(listener -> calls.put(value, listener));
          answers.write(call.isPresent() ? 1 : 0);
        }
        case 's' -> calls.remove(value).onSuccess();
        case 'd' -> calls.remove(value).onDropped();
        case 'f' -> answers.flush();
        default -> throw new IllegalArgumentException("there is no request " + request);
      }
    }
  }
}

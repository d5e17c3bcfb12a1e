import java.io.IOException;
import java.time.Duration;
import resilience.Command;
import resilience.Engine;
import resilience.ManualClock;
import resilience.Rules;
import resilience.Stats;

/**
 * Fetches prices from a service that stumbles, hangs and recovers. After {@code make dist-java}:
 *
 * <pre>java -cp 'dist/*' examples/java/src/main/java/Quotes.java</pre>
 */
public final class Quotes {
    private static final String RULES = """
            [[timeout]]
            resource = "quotes"
            after = "500ms"

            [[retry]]
            resource = "quotes"
            attempts = 2
            backoff = "10ms"

            [[breaker]]
            resource = "quotes"
            consecutive_errors = 2
            open_for = "1min"
            """;

    /** On a manual clock the outage takes no time. Leave it out in a real program. */
    private static final ManualClock CLOCK = new ManualClock();

    private enum Health { WELL, DROPS_ONE, HANGS }

    private static volatile Health health;

    private Quotes() {}

    /** Stands in for a client. */
    private static String fetchPrice() throws IOException, InterruptedException {
        if (health == Health.DROPS_ONE) {
            health = Health.WELL;
            throw new IOException("connection reset");
        }
        if (health == Health.HANGS) {
            CLOCK.advance(Duration.ofSeconds(1));
            Thread.sleep(Long.MAX_VALUE);
        }
        return "live price";
    }

    public static void main(String[] arguments) throws Exception {
        try (Engine engine = Engine.options().rules(Rules.text(RULES)).clock(CLOCK).open()) {
            Command<String> price = engine.guard("quotes").<String>protect()
                    .retryOn(IOException.class)
                    .fallback(cause -> "cached price, after " + cause.getClass().getSimpleName())
                    .command(Quotes::fetchPrice);

            health = Health.DROPS_ONE;
            System.out.println(price.execute());

            health = Health.HANGS;
            for (int call = 0; call < 3; call++) {
                System.out.println(price.execute());
            }

            health = Health.WELL;
            CLOCK.advance(Duration.ofMinutes(1));
            System.out.println(price.execute());

            Stats stats = engine.guard("quotes").stats();
            System.out.printf("%d retried, %d timed out, %d refused%n",
                    stats.retries(), stats.timedOut(), stats.refused());
        }
    }
}

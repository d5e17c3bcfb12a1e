package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;

/** The Java runner of tests/conformance. It uses only the public API. */
class ConformanceTest {
    private static final Path SUITE = Path.of("target/conformance");

    @TestFactory
    Stream<DynamicTest> scripts() throws IOException {
        try (Stream<Path> files = Files.list(SUITE)) {
            List<Path> scripts = files.filter(file -> file.toString().endsWith(".script")).toList();
            assertFalse(scripts.isEmpty());
            return scripts.stream().map(script ->
                    DynamicTest.dynamicTest(script.toString(), () -> new Replay().run(script)));
        }
    }

    private static final class Replay {
        private final ManualClock clock = new ManualClock();
        private final Map<String, Permit> permits = new HashMap<>();
        private Engine engine;
        private RejectedException refusal;

        void run(Path script) throws IOException {
            int number = 0;
            for (String line : Files.readAllLines(script)) {
                number++;
                if (!line.isEmpty() && !line.startsWith("#")) {
                    String[] sides = (line + " => ").split(" => ", -1);
                    assertEquals(sides[1], perform(sides[0].split(" ")), script + ":" + number);
                }
            }
            assertEquals(Map.of(), permits);
            engine.close();
        }

        private String perform(String[] words) {
            switch (words[0]) {
                case "open" -> engine =
                        Engine.options().rules(Rules.files(SUITE.resolve(words[1]))).clock(clock)
                                .open();
                case "clock" -> clock.set(time(words[1]));
                case "time_out" -> assertTrue(permits.get(words[1]).timeOut());
                case "exit" -> exit(permits.remove(words[1]), words[2]);
                case "force" ->
                        engine.guard(words[1])
                                .force(Force.valueOf(words[2].toUpperCase(Locale.ROOT)));
                default -> {
                    return ask(words);
                }
            }
            return "";
        }

        private String ask(String[] words) {
            return switch (words[0]) {
                case "load" -> load(Rules.files(SUITE.resolve(words[2])).source(words[1]));
                case "enter" -> enter(words);
                case "refusal" -> word(refusal.retryAfter()) + " " + refusal.rule().orElse("-");
                case "timeout_of" -> word(permits.get(words[1]).timeout());
                case "retry" -> word(engine.guard(words[1])
                        .retry(Integer.parseInt(words[2]), time(words[3]), time(words[4])));
                case "count" -> Long.toString(count(engine.guard(words[1]).stats(), words[2]));
                default -> throw new AssertionError("unknown operation " + words[0]);
            };
        }

        private String load(Rules rules) {
            try {
                engine.load(rules);
                return "ok";
            } catch (RuleException refused) {
                return "error";
            }
        }

        private String enter(String[] words) {
            Call call = Call.from(text(words[3])).withEntrance(text(words[4]))
                    .withKeys(text(words[5]) == null ? new Object[0] : words[5].split(","))
                    .withCost(Integer.parseInt(words[6])).withInbound(words[7].equals("in"));
            try {
                Permit permit = engine.guard(words[2]).enter(call);
                permits.put(words[1], permit);
                return "pass " + permit.waitTime().toNanos();
            } catch (RejectedException refused) {
                refusal = refused;
                return refused.reason().label();
            }
        }

        private static void exit(Permit permit, String outcome) {
            switch (outcome) {
                case "success" -> permit.succeed();
                case "failure" -> permit.fail();
                case "cancel" -> permit.cancel();
                default -> throw new AssertionError("unknown outcome " + outcome);
            }
        }

        private static long count(Stats stats, String counter) {
            return switch (counter) {
                case "admitted" -> stats.admitted();
                case "refused" -> stats.refused();
                case "succeeded" -> stats.succeeded();
                case "failed" -> stats.failed();
                case "cancelled" -> stats.cancelled();
                case "timed_out" -> stats.timedOut();
                case "retries" -> stats.retries();
                case "retries_denied" -> stats.retriesDenied();
                case "in_flight" -> stats.inFlight();
                default -> throw new AssertionError("unknown counter " + counter);
            };
        }

        private static String text(String word) {
            return word.equals("-") ? null : word;
        }

        private static Duration time(String word) {
            return word.equals("-") ? null : Duration.ofNanos(Long.parseLong(word));
        }

        private static String word(Optional<Duration> time) {
            return time.map(given -> Long.toString(given.toNanos())).orElse("-");
        }

        private static String word(Retry retry) {
            return retry instanceof Retry.After after
                    ? "pause " + after.pause().toNanos()
                    : retry.toString().toLowerCase(Locale.ROOT);
        }
    }
}

package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;
import resilience.ProtectionTest.Way;

/** Replays the protected calls of tests/conformance in each way, through the public API. */
class ProtectedCallsTest {
    private static final Path SUITE = Path.of("target/conformance");

    @TestFactory
    Stream<DynamicTest> scripts() throws IOException {
        try (Stream<Path> files = Files.list(SUITE)) {
            List<Path> scripts = files.filter(file -> file.toString().endsWith(".calls")).toList();
            assertFalse(scripts.isEmpty());
            return scripts.stream().flatMap(script -> Stream.of(Way.values())
                    .map(way -> started(script, way))).toList().stream();
        }
    }

    /** They run at once, since a wait for a seat on a manual clock sleeps for seconds. */
    private static DynamicTest started(Path script, Way way) {
        FutureTask<Void> replay = new FutureTask<>(() -> {
            new Replay(way).run(script);
            return null;
        });
        Pool.threadsNamed("replay").newThread(replay).start();
        return DynamicTest.dynamicTest(script + " " + way, () -> replay.get(3, TimeUnit.MINUTES));
    }

    @SuppressWarnings("serial")
    private static final class Safe extends Exception {
        final transient Duration pause;

        Safe(Duration pause) {
            this.pause = pause;
        }
    }

    private static final class Replay {
        private final ManualClock clock = new ManualClock();
        private final Map<String, Guard> guards = new HashMap<>();
        private final Way way;
        private Engine engine;
        private Permit held;

        Replay(Way way) {
            this.way = way;
        }

        void run(Path script) throws Exception {
            int number = 0;
            for (String line : Files.readAllLines(script)) {
                number++;
                if (!line.isEmpty() && !line.startsWith("#")) {
                    String[] sides = (line + " => ").split(" => ", -1);
                    assertEquals(sides[1], perform(sides[0].split(" ")),
                            way + " " + script + ":" + number + ": " + line);
                }
            }
            engine.close();
        }

        private String perform(String[] words) throws Exception {
            switch (words[0]) {
                case "open" -> engine = Engine.options()
                        .rules(Rules.files(SUITE.resolve(words[1]))).clock(clock).open();
                case "hold" -> held = guard(words[1]).enter();
                case "release" -> held.cancel();
                case "call" -> {
                    return new Run(this, Arrays.copyOfRange(words, 3, words.length))
                            .call(guard(words[1]), words[2].split(","));
                }
                case "counts" -> {
                    return counts(guard(words[1]));
                }
                case "state" -> {
                    return guard(words[1]).stats().breaker().name().toLowerCase(Locale.ROOT);
                }
                default -> throw new AssertionError("unknown operation " + words[0]);
            }
            return "";
        }

        private Guard guard(String resource) {
            return guards.computeIfAbsent(resource, engine::guard);
        }

        private static String counts(Guard guard) {
            Rig.eventually(() -> guard.stats().inFlight() == 0);
            Stats stats = guard.stats();
            long[] counts = {stats.succeeded(), stats.failed(), stats.cancelled(), stats.timedOut(),
                    stats.refused(), stats.retries(), stats.fallbacks()};
            String[] names =
                    "succeeded failed cancelled timed_out refused retries fallbacks".split(" ");
            StringJoiner text = new StringJoiner(" ");
            for (int at = 0; at < counts.length; at++) {
                if (counts[at] > 0) {
                    text.add(names[at] + "=" + counts[at]);
                }
            }
            return text.toString();
        }
    }

    /** One call. */
    private static final class Run {
        private final Replay replay;
        private final String[] steps;
        private final AtomicInteger attempts = new AtomicInteger();
        private final CompletableFuture<Void> cancellation = new CompletableFuture<>();

        Run(Replay replay, String[] steps) {
            this.replay = replay;
            this.steps = steps;
        }

        String call(Guard guard, String[] options) {
            Protection<String> protection = guard.<String>protect().retryOn(Safe.class)
                    .retryOn(RejectedException.class).ignore(FileNotFoundException.class)
                    .retryAfter(error -> error instanceof Safe safe ? safe.pause : null);
            for (String option : options) {
                protection = switch (option.split("=")[0]) {
                    case "-" -> protection;
                    case "fallback" -> protection.fallback(cause -> "fallback:" + word(cause));
                    case "within" -> protection.within(millis(option.split("=")[1]));
                    case "retry_timeouts" -> protection.retryOn(TimedOutException.class)
                            .retryOn(SocketTimeoutException.class);
                    default -> throw new AssertionError("unknown option " + option);
                };
            }
            Duration start = replay.clock.now();
            String result;
            try {
                result = run(protection);
            } catch (Exception error) {
                result = word(error instanceof ExecutionException ? error.getCause() : error);
            }
            return result + " " + attempts + " " + replay.clock.now().minus(start).toMillis();
        }

        private String run(Protection<String> protection) throws Exception {
            Work<String> blocking = attempt -> {
                if (step(attempt)) {
                    return "value";
                }
                if (replay.way == Way.CALL && !cancellation.isDone()) {
                    throw new SocketTimeoutException();
                }
                new CountDownLatch(1).await();
                return "never";
            };
            if (replay.way == Way.CALL || replay.way == Way.EXECUTE) {
                cancellation.thenRun(Thread.currentThread()::interrupt);
                return replay.way.run(protection, blocking);
            }
            CompletableFuture<String> call = replay.way == Way.QUEUE
                    ? protection.command(blocking).queue()
                    : protection.callAsync(attempt -> step(attempt)
                            ? CompletableFuture.completedFuture("value")
                            : attempt.cancelling(new CompletableFuture<>()));
            CompletableFuture<Void> cancelled = cancellation.thenRun(() -> call.cancel(true));
            try {
                return call.get();
            } finally {
                if (cancellation.isDone()) {
                    // The next line must not move the clock before this call has been counted.
                    cancelled.join();
                }
            }
        }

        /** Does the attempt's step. False if the work is then to block. */
        private boolean step(Attempt attempt) throws Exception {
            String[] step = steps[attempt.number() - 1].split(":");
            attempts.incrementAndGet();
            replay.clock.advance(millis(step[1]));
            switch (step[0]) {
                case "ok", "hang" -> {}
                case "fail" -> throw new IOException();
                case "safe" -> throw new Safe(step.length > 2 ? millis(step[2]) : null);
                case "ignored" -> throw new FileNotFoundException();
                case "inner" -> replay.guard("shut").enter();
                case "late" -> replay.guard("plain").protect().within(Duration.ZERO).get(() -> 1);
                case "close" -> {
                    replay.engine.close();
                    throw new Safe(null);
                }
                case "cancel" -> cancellation.complete(null);
                default -> throw new AssertionError("unknown step " + step[0]);
            }
            return step[0].equals("ok");
        }

        private static String word(Throwable error) {
            if (error instanceof RejectedException refusal) {
                return "refused:" + refusal.reason().label()
                        + (refusal.getCause() == null ? "" : ":caused");
            }
            if (error instanceof TimedOutException || error instanceof SocketTimeoutException) {
                return "timeout";
            }
            if (error instanceof CancellationException || error instanceof InterruptedException) {
                return "cancelled";
            }
            if (error instanceof EngineException unable) {
                return unable.kind().name().toLowerCase(Locale.ROOT);
            }
            return error instanceof IOException || error instanceof Safe ? "error"
                    : error.toString();
        }

        private static Duration millis(String count) {
            return Duration.ofMillis(Long.parseLong(count));
        }
    }
}

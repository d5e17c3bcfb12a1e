package resilience;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;
import org.openjdk.jmh.util.Statistics;

/** Runs each benchmark in a JVM of its own, and writes the rows: Table OUTPUT.json. */
public final class Table {
    private static final TimeValue ITERATION = TimeValue.milliseconds(150);
    private static final int MEASUREMENTS = 3;

    private final List<String> rows = new ArrayList<>();
    private final Map<String, Double> measured = new HashMap<>();

    private Table() {}

    public static void main(String[] arguments) throws IOException, RunnerException {
        Table table = new Table();
        for (int threads : new int[] {1, 2, 16}) {
            table.everyday(threads);
        }
        table.others();
        Files.writeString(Path.of(arguments[0]), "[\n" + String.join(",\n", table.rows) + "\n]\n");
    }

    private void everyday(int threads) throws RunnerException {
        limiter("", "", threads);
        limiter(", 1,000/s, nearly all refused", "Refused", threads);
        row("guarded call", threads, "Ours.guarded", "resilience4j", "Resilience4j.guarded", 2, 2);
        row("guarded call, 1,000/s, nearly all refused", threads, "Ours.guardedRefused",
                "resilience4j", "Resilience4j.guardedRefused", 2, 1);
        if (threads <= 2) {
            row("guarded call", threads, "Ours.guarded", "Sentinel", "Sentinel.guarded", 8, 2);
            row("guarded call", threads, "Ours.guarded", "Hystrix, semaphore", "Hystrix.guarded",
                    20, 2);
        }
    }

    private void others() throws RunnerException {
        for (int threads : new int[] {1, 2}) {
            row("limiter, 10,000 text keys", threads, "Ours.keyed",
                    "Bucket4j in a map", "Limiters.bucket4jKeyed", 2, 1);
        }
        row("guarded call, 10% fail", 1, "Ours.guardedFailing",
                "resilience4j", "Resilience4j.guardedFailing", 2, 2);
        row("guarded call, with a permit", 1, "Ours.permit", "resilience4j", "Resilience4j.guarded",
                2, 2);
        row("guarded call, shared", 1, "Ours.guardedShared", "resilience4j", "Resilience4j.guarded",
                2, 2);
        row("command in a pool", 1, "Ours.pooled", "Hystrix, thread", "Hystrix.pooled", 2, 0);
        add("guarded call, p99.9", 2, tail("Ours.guarded"), "resilience4j",
                tail("Resilience4j.guarded"), 1, null);
    }

    private void limiter(String traffic, String suffix, int threads) throws RunnerException {
        String guava = "Limiters.guava" + suffix;
        String bucket4j = "Limiters.bucket4j" + suffix;
        boolean isGuavaFaster = mean(guava, threads) < mean(bucket4j, threads);
        String name = isGuavaFaster ? "Guava" : "Bucket4j";
        String peer = isGuavaFaster ? guava : bucket4j;
        row("token bucket" + traffic, threads, "Ours.bucket" + suffix, name, peer, 2, 1);
        if (threads <= 2) {
            row("limit in a guard, with statistics" + traffic, threads, "Ours.limiter" + suffix,
                    name, peer, 2, 1);
        }
    }

    /** The floor is one JNI call that reads the clock, for each crossing that the case needs. */
    private void row(String name, int threads, String ours, String peerName, String peer, int goal,
            int crossings) throws RunnerException {
        add(name, threads, mean(ours, threads), peerName, mean(peer, threads), goal,
                crossings == 0 ? null : crossings * mean("Ours.floor", threads));
    }

    private void add(String name, int threads, double oursNs, String peer, double peerNs, int goal,
            Double floorNs) {
        String row = """
                {"case": "%s", "interface": "java", "threads": %s, "ours_ns": %s, "peer": "%s", \
                "peer_ns": %s, "goal": %s, "floor_ns": %s}"""
                .formatted(name, threads, oursNs, peer, peerNs, goal, floorNs);
        rows.add(row);
        System.out.printf("%s, %d threads: %.1f ns; %s %.1f ns%n", name, threads, oursNs, peer,
                peerNs);
    }

    /** The median of the iterations' means, which one disturbed iteration does not move. */
    private double mean(String benchmark, int threads) throws RunnerException {
        String key = benchmark + threads;
        if (!measured.containsKey(key)) {
            // More threads than cores take turns, which is not the call's cost.
            double turns = Math.ceil((double) threads / Runtime.getRuntime().availableProcessors());
            measured.put(key, run(benchmark, threads, Mode.AverageTime).getPercentile(50) / turns);
        }
        return measured.get(key);
    }

    private static double tail(String benchmark) throws RunnerException {
        return run(benchmark, 2, Mode.SampleTime).getPercentile(99.9);
    }

    private static Statistics run(String benchmark, int threads, Mode mode) throws RunnerException {
        // JMH's own loop is still to be compiled, while these threads compete with the compiler.
        TimeValue warmUp = TimeValue.milliseconds(threads > 2 ? 1000 : 400);
        return new Runner(new OptionsBuilder().include("\\." + benchmark + "$")
                .mode(mode).timeUnit(TimeUnit.NANOSECONDS).threads(threads).forks(1)
                .warmupIterations(1).warmupTime(warmUp)
                .measurementIterations(MEASUREMENTS).measurementTime(ITERATION)
                // A small heap that is touched first keeps page faults out of the peers' times.
                .jvmArgsAppend("-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch",
                        "-XX:+UseParallelGC", "-Xbatch")
                .shouldFailOnError(true).verbosity(VerboseMode.SILENT).build())
                .runSingle().getPrimaryResult().getStatistics();
    }
}

package resilience;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;
import org.openjdk.jmh.util.Statistics;

/**
 * Runs each benchmark in a JVM of its own, and writes the rows: Table OUTPUT.json [PATTERN]. With a
 * pattern it runs only the rows whose "case, threads, peer" has a match.
 */
public final class Table {
    private static final TimeValue ITERATION = TimeValue.milliseconds(150);
    private static final int MEASUREMENTS = 5;
    private static final String RESILIENCE4J = "resilience4j with Micrometer";

    private final List<String> rows = new ArrayList<>();
    private final Map<String, Double> measured = new HashMap<>();
    private final Pattern wanted;

    private Table(String pattern) {
        wanted = Pattern.compile(pattern);
    }

    public static void main(String[] arguments) throws IOException, RunnerException {
        Table table = new Table(arguments.length > 1 ? arguments[1] : "");
        table.calls();
        table.server();
        Files.writeString(Path.of(arguments[0]), "[\n" + String.join(",\n", table.rows) + "\n]\n");
    }

    private void calls() throws RunnerException {
        for (int threads : new int[] {1, 2, 16}) {
            row("guarded call", threads, "guarded", RESILIENCE4J, "Resilience4j.guarded", 2, 2);
        }
        row("guarded call, 10% fail", 1, "guardedFailing",
                RESILIENCE4J, "Resilience4j.guardedFailing", 2, 2);
        row("guarded call, in a request's scope", 1, "guardedInRequest",
                RESILIENCE4J, "Resilience4j.guarded", 2, 2);
        row("permits, 100 in flight", 1, "inFlight", RESILIENCE4J, "Resilience4j.inFlight", 2, 2);
        row("guarded call, shared engine", 1, "guardedShared",
                RESILIENCE4J, "Resilience4j.guarded", 2, 2);
        row("guarded call, 1,000/s, nearly all refused", 1, "guardedRefused",
                RESILIENCE4J, "Resilience4j.guardedRefused", 2, 1);
        row("guarded call", 1, "guarded", "Sentinel", "Sentinel.guarded", 8, 2);
        row("guarded call", 1, "guarded", "Hystrix, semaphore", "Hystrix.guarded", 20, 2);
        row("command in a pool", 1, "pooled", "Hystrix, thread", "Hystrix.pooled", 2, 0);
        row("limit, 10,000 text keys", 1, "keyed",
                "Bucket4j in a map", "Limiters.bucket4jKeyed", 2, 1);
        row("token bucket", 1, "bucket", "Guava", "Limiters.guava", 2, 1);
    }

    private void server() throws IOException {
        String name = "Spring MVC server, time added to a request";
        if (isWanted(name, 1, "Sentinel")) {
            Servers.Costs costs = Servers.measure();
            add("%s of %.0f µs".formatted(name, costs.bareNs() / 1000), 1, costs.oursNs(),
                    "Sentinel", costs.peerNs(), 2, costs.floorNs());
        }
    }

    private boolean isWanted(String name, int threads, String peer) {
        return wanted.matcher(name + ", " + threads + ", " + peer).find();
    }

    /** The floor is one JNI call that reads the clock, for each crossing that the case needs. */
    private void row(String name, int threads, String ours, String peerName, String peer, int goal,
            int crossings) throws RunnerException {
        if (isWanted(name, threads, peerName)) {
            add(name, threads, mean("Ours." + ours, threads), peerName, mean(peer, threads), goal,
                    crossings == 0 ? null : crossings * mean("Ours.floor", 1));
        }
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
            measured.put(key, run(benchmark, threads).getPercentile(50) / turns);
        }
        return measured.get(key);
    }

    private static Statistics run(String benchmark, int threads) throws RunnerException {
        // JMH's own loop is still to be compiled, while these threads compete with the compiler.
        TimeValue warmUp = TimeValue.milliseconds(threads > 2 ? 1000 : 400);
        return new Runner(new OptionsBuilder().include("\\." + benchmark + "$")
                .mode(Mode.AverageTime).timeUnit(TimeUnit.NANOSECONDS).threads(threads).forks(1)
                .warmupIterations(1).warmupTime(warmUp)
                .measurementIterations(MEASUREMENTS).measurementTime(ITERATION)
                // A small heap that is touched first keeps page faults out of the peers' times.
                .jvmArgsAppend("-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch",
                        "-XX:+UseParallelGC", "-Xbatch")
                .shouldFailOnError(true).verbosity(VerboseMode.SILENT).build())
                .runSingle().getPrimaryResult().getStatistics();
    }
}

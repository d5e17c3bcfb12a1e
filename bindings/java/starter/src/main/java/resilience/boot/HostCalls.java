package resilience.boot;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.Collectors;
import resilience.Call;
import resilience.Engine;
import resilience.Rules;

/**
 * Gives the call for a request to a host, such that Hystrix's defaults skip it. They are meant for
 * commands, and would give each host a command's pool and timeout.
 *
 * <p>They become rules with {@code outbound_only}, and a call can skip only all such rules or none.
 * So it skips none where the user has written one for its host.
 */
final class HostCalls implements Function<String, Call> {
    private static final Call SKIPPING = Call.DEFAULT.withInboundAgain();
    private static final List<String> TARGETS =
            List.of("resource = ", "resources = ", "pattern = ", "except = ");

    /** {@code own} refuses the hosts of the user's outbound rules, and is null with none. */
    private record View(long version, boolean hasDefaults, Engine own) {}

    private final Engine engine;
    private final BooleanSupplier hasDefaults;
    private volatile View view = new View(-1, false, null);

    HostCalls(Engine engine, BooleanSupplier hasDefaults) {
        this.engine = engine;
        this.hasDefaults = hasDefaults;
    }

    @Override
    public Call apply(String host) {
        View seen = view;
        if (seen.version != engine.version()) {
            seen = look();
        }
        boolean skips = seen.hasDefaults && (seen.own == null || seen.own.guard(host).allow());
        return skips ? SKIPPING : Call.DEFAULT;
    }

    /** An earlier view's engine may still be in use, and is left to the garbage collector. */
    private synchronized View look() {
        long version = engine.version();
        if (view.version != version) {
            boolean isNeeded = hasDefaults.getAsBoolean();
            String refusals = isNeeded ? refusalsOf(engine.rules()) : "";
            // Only an engine can say what a pattern matches.
            view = new View(version, isNeeded,
                    refusals.isEmpty() ? null : Engine.open(Rules.text(refusals)));
        }
        return view;
    }

    /** For each outbound rule but the defaults, one that refuses every call to its resources. */
    private static String refusalsOf(String rules) {
        StringBuilder refusals = new StringBuilder();
        // The defaults are at most one unnamed rule of each of these kinds.
        Set<String> kindsLeft =
                new HashSet<>(Set.of("[[breaker]]", "[[timeout]]", "[[bulkhead]]"));
        // The engine writes each setting on one line, and a rule's name before its resources.
        for (String table : rules.split("(?m)^(?=\\[\\[)")) {
            List<String> lines = table.lines().toList();
            if (!lines.contains("outbound_only = true")) {
                continue;
            }
            if (!lines.get(1).equals("pattern = \".*\"") || !kindsLeft.remove(lines.get(0))) {
                refusals.append("[[limit]]\nname = \"" + refusals.length() + "\"\nrate = \"0/s\"\n")
                        .append(lines.stream()
                                .filter(line -> TARGETS.stream().anyMatch(line::startsWith))
                                .collect(Collectors.joining("\n", "", "\n")));
            }
        }
        return refusals.toString();
    }
}

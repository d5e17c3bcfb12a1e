import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.function.Consumer;
import resilience.Engine;
import resilience.Guard;
import resilience.Permit;
import resilience.RejectedException;

/** The Java process of the mixed-language test: Worker SEGMENT. It answers each line with one. */
public final class Worker {
    private Worker() {}

    public static void main(String[] arguments) throws IOException, InterruptedException {
        try (Engine engine = Engine.options().shared(arguments[0]).open()) {
            var input =
                    new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            System.out.println("ready");
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                System.out.println(answer(engine.guard(words[1]), words));
            }
        }
    }

    private static Object answer(Guard guard, String[] words) throws InterruptedException {
        return switch (words[0]) {
            case "try" -> calls(guard, Long.parseLong(words[2]), Permit::succeed);
            case "fail" -> calls(guard, Long.parseLong(words[2]), Permit::fail);
            // A permit that is never ended is held until the process ends.
            case "hold" -> calls(guard, Long.parseLong(words[2]), permit -> {});
            case "wait" -> waits(guard, Long.parseLong(words[2]));
            case "reason" -> reason(guard);
            case "spin" -> spin(guard, Long.parseLong(words[2]));
            default -> throw new IllegalArgumentException("unknown operation " + words[0]);
        };
    }

    private static long calls(Guard guard, long count, Consumer<Permit> end) {
        long admitted = 0;
        for (long call = 0; call < count; call++) {
            Permit permit = guard.tryEnter();
            if (permit != null) {
                admitted++;
                end.accept(permit);
            }
        }
        return admitted;
    }

    private static long waits(Guard guard, long count) throws InterruptedException {
        long admitted = count;
        for (long call = 0; call < count; call++) {
            try {
                guard.acquire().succeed();
            } catch (RejectedException refusal) {
                admitted--;
            }
        }
        return admitted;
    }

    private static String reason(Guard guard) {
        try {
            guard.enter().succeed();
            return "pass";
        } catch (RejectedException refusal) {
            return refusal.reason().label();
        }
    }

    private static long spin(Guard guard, long millis) {
        long admitted = 0;
        for (long start = System.nanoTime(); System.nanoTime() - start < millis * 1_000_000; ) {
            admitted += calls(guard, 1, Permit::succeed);
        }
        return admitted;
    }
}

package resilience.spring;

import java.lang.ref.Cleaner;
import java.util.concurrent.CompletableFuture;

/** Ends the call of a response that its program has dropped. It says nothing of the server. */
final class Dropped extends Exception {
    private static final long serialVersionUID = 1;
    private static final Cleaner CLEANER = Cleaner.create();

    private Dropped() {
        super("the response was dropped", null, false, false);
    }

    /** Fails {@code end} once {@code held} is unreachable, so the attempt must not lead to that. */
    static void watch(Object held, CompletableFuture<Void> end) {
        Cleaner.Cleanable watch = CLEANER.register(held, () -> {
            if (!end.isDone()) {
                end.completeExceptionally(new Dropped());
            }
        });
        end.whenComplete((value, error) -> watch.clean());
    }
}

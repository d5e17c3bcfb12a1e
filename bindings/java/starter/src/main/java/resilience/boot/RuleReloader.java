package resilience.boot;

import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.context.ApplicationEvent;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.context.event.SmartApplicationListener;
import resilience.Engine;
import resilience.Options;

/**
 * Opens the engine with the application's rules, and keeps them up to date. Spring Cloud announces
 * a change of the environment. Apollo and files do not, so it also looks every second.
 */
final class RuleReloader implements SmartApplicationListener, AutoCloseable {
    private static final Log LOG = LogFactory.getLog("resilience");
    private static final String CHANGE_EVENT =
            "org.springframework.cloud.context.environment.EnvironmentChangeEvent";

    final Engine engine;
    private final RuleSources sources;
    private final ScheduledExecutorService looks =
            Executors.newSingleThreadScheduledExecutor(task -> {
                Thread thread = new Thread(task, "resilience-rules");
                thread.setDaemon(true);
                return thread;
            });

    // The monitor guards these.
    private List<Document> loaded;
    private List<Document> lastSeen;
    private List<Document> lastRefused;
    private boolean isLooking;
    private volatile String problem;

    RuleReloader(RuleSources sources, Options options) {
        this.sources = sources;
        loaded = sources.read();
        engine = loaded.isEmpty()
                ? options.open()
                : Document.asRules(loaded, rules -> options.rules(rules).open());
    }

    /** Why the rules in force are not those of the environment, or null. */
    String problem() {
        return problem;
    }

    @Override
    public boolean supportsEventType(Class<? extends ApplicationEvent> type) {
        return type == ContextRefreshedEvent.class || type.getName().equals(CHANGE_EVENT);
    }

    @Override
    public synchronized void onApplicationEvent(ApplicationEvent event) {
        if (!(event instanceof ContextRefreshedEvent)) {
            look(true);
        } else if (!isLooking && !looks.isShutdown()) {
            isLooking = true;
            looks.scheduleWithFixedDelay(() -> look(false), 1, 1, TimeUnit.SECONDS);
        }
    }

    private synchronized void look(boolean isAnnounced) {
        if (looks.isShutdown()) {
            return;
        }
        try {
            List<Document> seen = sources.read();
            // Half a change may be valid, so one that nobody announced must first stand still.
            boolean isSettled = isAnnounced || seen.equals(lastSeen);
            lastSeen = seen;
            if (seen.equals(loaded)) {
                problem = null;
            } else if (isSettled && (isAnnounced || problem == null || !seen.equals(lastRefused))) {
                load(seen);
            }
        } catch (RuntimeException error) {
            String message = String.valueOf(error.getMessage());
            if (!message.equals(problem)) {
                LOG.error("the rules were not loaded: " + message);
            }
            problem = message;
        }
    }

    private void load(List<Document> documents) {
        try {
            Document.asRules(documents, rules -> {
                engine.load(rules);
                return rules;
            });
        } catch (IllegalArgumentException invalid) {
            // Unlike a busy engine or a full disk, this is not worth another try.
            lastRefused = documents;
            throw invalid;
        }
        loaded = documents;
        problem = null;
    }

    @Override
    public synchronized void close() {
        looks.shutdown();
    }
}

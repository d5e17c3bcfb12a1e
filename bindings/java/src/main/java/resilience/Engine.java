package resilience;

import java.lang.System.Logger.Level;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.function.LongFunction;

/** A set of rules and their state. Once it is closed, using it throws {@link EngineException}. */
public final class Engine implements AutoCloseable {
    /** The Content-Type to serve {@link #prometheus()} with. */
    public static final String PROMETHEUS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8";

    final long handle;
    final Time time;
    final EventLog events = new EventLog(this);
    final Set<Watcher> watchers = ConcurrentHashMap.newKeySet();

    private final WeakCache<String, Guard> guards = new WeakCache<>();
    private final Listeners<Guard> guardListeners = new Listeners<>();
    private volatile boolean isClosed;

    Engine(long handle, Time time) {
        this.handle = handle;
        this.time = time;
        Native.CLEANER.register(this, () -> Native.freeEngine(handle));
    }

    /** Opens a private engine with the rules of some files. */
    public static Engine open(Path... files) {
        return open(Rules.files(files));
    }

    /** Opens a private engine. */
    public static Engine open(Rules rules) {
        return options().rules(rules).open();
    }

    /** Begins an engine that is shared, has a manual clock, or has other capacities. */
    public static Options options() {
        return new Options();
    }

    /** The library's release, such as "1.2.3". */
    public static String libraryVersion() {
        return Native.version();
    }

    /**
     * The way in to one resource. Asking again costs a look-up in a map. A resource that no rule
     * covers is admitted and measured.
     */
    public Guard guard(String resource) {
        checkOpen();
        Guard guard = guards.get(resource);
        if (guard == null) {
            long made = use(engine -> Native.newGuard(engine, Packet.of(resource)));
            Guard fresh = new Guard(this, resource, made);
            guard = guards.intern(resource, fresh);
            if (guard == fresh) {
                guardListeners.tell(guard);
            }
        }
        return guard;
    }

    /** The guards that this process is using. */
    public List<Guard> guards() {
        return guards.values();
    }

    /** Replaces the default source's rules with those of some files. See {@link #load(Rules)}. */
    public void load(Path... files) {
        load(Rules.files(files));
    }

    /**
     * Replaces one source's rules, in every process, and keeps the state of each rule that stays.
     *
     * @throws RuleException if they are not accepted, in which case nothing has changed
     */
    public void load(Rules rules) {
        Native.load(handle, rules.write(new Packet()));
        events.deliver();
        Reference.reachabilityFence(this);
    }

    /** Loads a file now and after each change. A bad change is logged, and changes nothing. */
    public Subscription watch(Path file) {
        return watch(Rules.files(file), error -> Listeners.log()
                .log(Level.ERROR, "the rules were not loaded: " + error.getMessage()));
    }

    /** Like {@link #watch(Path)} for {@link Rules#files} of one file, and tells of bad changes. */
    public Subscription watch(Rules file, Consumer<? super EngineException> onError) {
        Objects.requireNonNull(onError, "onError");
        if (!file.isOneFile()) {
            throw new IllegalArgumentException("only the rules of one file can be watched");
        }
        long made = use(engine -> Native.watch(engine, file.write(new Packet())));
        Watcher watcher = new Watcher(this, made, onError);
        watchers.add(watcher);
        if (isClosed) {
            watcher.close();
        }
        watcher.poll();
        return watcher;
    }

    /** The rules in force, as TOML. */
    public String rules() {
        return rules("");
    }

    /** One source's rules, as TOML. */
    public String rules(String source) {
        return Native.text(use(engine -> Native.rules(engine, Packet.of(source))));
    }

    /** The names of the sources that have been loaded. */
    public List<String> sources() {
        String names = Native.text(use(Native::sources));
        return names.isEmpty() ? List.of() : List.of(names.split("\0"));
    }

    /** How many times the rules have changed, in any process. */
    public long version() {
        return Native.check(use(Native::rulesVersion));
    }

    /** The time on the engine's clock. */
    public Duration now() {
        return Duration.ofNanos(Native.check(use(Native::nowNs)));
    }

    /** What every resource and rule has seen, in Prometheus's text format. */
    public String prometheus() {
        return Native.text(use(Native::prometheus));
    }

    /** What every resource and rule has seen, as JSON. */
    public String statsJson() {
        return Native.text(use(Native::json));
    }

    /** The events from number {@code first} on that the log still has, oldest first. */
    public List<Event> events(long first) {
        checkOpen();
        List<Event> found = new ArrayList<>();
        Event event = events.read(Math.max(0, first));
        for (; event != null; event = events.read(event.number() + 1)) {
            found.add(event);
        }
        return found;
    }

    /**
     * Tells a listener of each later event, in order. It runs on the thread of the first call or
     * load that notices the event, so it should be quick. What it throws is logged.
     */
    public Subscription onEvent(Consumer<? super Event> listener) {
        checkOpen();
        events.deliver();
        return events.listeners.add(listener);
    }

    /** Tells a listener of each guard that is in use, and of each later one, at least once. */
    public Subscription onGuard(Consumer<? super Guard> listener) {
        checkOpen();
        Subscription subscription = guardListeners.add(listener);
        guards.values().forEach(guard -> Listeners.tell(listener, guard));
        return subscription;
    }

    /** Gives up the engine's memory. It is safe while other threads make calls. */
    @Override
    public void close() {
        isClosed = true;
        watchers.forEach(Watcher::close);
        Native.close(handle);
        Reference.reachabilityFence(this);
    }

    void checkOpen() {
        Native.check(isClosed ? Native.ERROR_CLOSED : 0);
    }

    private <T> T use(LongFunction<T> function) {
        checkOpen();
        T result = function.apply(handle);
        Reference.reachabilityFence(this);
        return result;
    }
}

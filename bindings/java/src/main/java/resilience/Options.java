package resilience;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Objects;

/** How to open an engine, from {@link Engine#options()}. Use it from one thread. */
public final class Options {
    private final int[] capacities = new int[Capacity.values().length];
    private Rules rules = Rules.NONE;
    private String shared;
    private ManualClock clock;
    private int flags;
    private int group;
    private long seed;
    private long lockTimeoutNs;

    Options() {}

    /**
     * The rules to start with. In a shared engine, the newest set that a living process opened with
     * wins, rule by rule. Opened without any, a shared engine keeps those that it has.
     */
    public Options rules(Rules initial) {
        rules = Objects.requireNonNull(initial, "rules");
        return this;
    }

    /** Shares the engine between processes, through a segment: a name, or a path with a slash. */
    public Options shared(String segment) {
        shared = Objects.requireNonNull(segment, "segment");
        return this;
    }

    /** Fails if the segment does not exist yet. */
    public Options attachOnly() {
        flags |= Native.OPEN_ATTACH_ONLY;
        return this;
    }

    /** Opens an existing segment to read its statistics, rules and events, and change nothing. */
    public Options readOnly() {
        flags |= Native.OPEN_READ_ONLY;
        return this;
    }

    /** Lets the users of the group with this id share the segment. */
    public Options group(int id) {
        flags |= Native.OPEN_GROUP;
        group = id;
        return this;
    }

    /** Takes the time from a manual clock, which also drives sleeps and timeouts. */
    public Options clock(ManualClock manual) {
        clock = Objects.requireNonNull(manual, "clock");
        return this;
    }

    /** Fixes hashes and jitter, which makes a simulation repeatable. */
    public Options seed(long value) {
        flags |= Native.OPEN_SEED;
        seed = value;
        return this;
    }

    /** How long opening, loading and creating a guard wait for another writer: 5 s by default. */
    public Options lockTimeout(Duration time) {
        // Zero would mean the default.
        lockTimeoutNs = Math.max(1, Nanos.of(time));
        return this;
    }

    /** Sizes one of the engine's tables. */
    public Options capacity(Capacity table, int size) {
        if (size < 1) {
            throw new IllegalArgumentException(table + " must be at least 1, but is " + size);
        }
        capacities[table.ordinal()] = size;
        return this;
    }

    /** Opens the engine, or throws an {@link EngineException}. */
    public Engine open() {
        long handle = Native.open(pack());
        return new Engine(handle, clock == null ? Time.REAL : new Time(clock));
    }

    /** Deletes the segment, or throws an {@link EngineException} if a process is attached to it. */
    public void removeSegment() {
        Native.removeSegment(pack());
        Reference.reachabilityFence(clock);
    }

    /** What engine.c reads. */
    private byte[] pack() {
        Packet packet = new Packet().text(shared).number(clock == null ? 0 : clock.handle)
                .number(seed).number(lockTimeoutNs).number(flags).number(group);
        for (int size : capacities) {
            packet.number(size);
        }
        return rules.write(packet);
    }
}

package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.lang.ref.WeakReference;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;
import resilience.EngineException.Kind;

@SuppressWarnings("try")
class EngineTest extends Rig {
    private static final String SHUT = "[[limit]]\nresource = 'r'\nrate = '0/s'\n";

    @TempDir
    Path folder;

    private static Kind kindOf(Executable action) {
        return assertThrows(EngineException.class, action).kind();
    }

    private Path write(String text) throws IOException {
        Path draft = Files.writeString(folder.resolve("draft"), text);
        return Files.move(draft, folder.resolve("rules.toml"), StandardCopyOption.ATOMIC_MOVE);
    }

    @Test
    void rulesInCodeAreTheRulesOfAFile() {
        guard(Rule.limit("r", "5/min").with("per", "key")
                        .with("overrides", Map.of("a\"b", Map.of("rate", "9/s", "burst", 3))),
                Rule.of("breaker").with("pattern", "up/.+").with("except", List.of("up/x"))
                        .with("error_ratio", 0.1f).with("strict", true)
                        .with("open_for", millis(1500)),
                Rule.system().with("max_in_flight", 7));
        String built = engine.rules();
        engine.load(Rules.text("""
                [[limit]]
                resource = "r"
                rate = "5/min"
                per = "key"
                overrides = { 'a"b' = { rate = "9/s", burst = 3 } }
                [[breaker]]
                pattern = "up/.+"
                except = ["up/x"]
                error_ratio = 0.1
                strict = true
                open_for = "1.5s"
                [system]
                max_in_flight = 7
                """));
        assertTrue(built.contains("max_in_flight = 7"), built);
        assertEquals(engine.rules(), built);
    }

    @Test
    void badRulesNameTheirFaultAndChangeNothing() throws IOException {
        engine.load(write(SHUT));
        Path bad = write(SHUT + "brust = 2\n");
        RuleException error = assertThrows(RuleException.class, () -> engine.load(bad));
        assertEquals(List.of(bad.toString(), 4), List.of(error.file(), error.line()));
        assertTrue(error.problem().contains("burst"), error.problem());
        assertThrows(RuleException.class, () -> engine.load(Rules.text("")));
        assertThrows(RuleException.class, () -> Engine.open(Rules.text("")));
        assertThrows(RuleException.class, () -> Rules.of(Rule.breaker("r")));
        assertThrows(IllegalArgumentException.class, () -> Rules.of(Rule.system().with("x", null)));
        assertEquals(Kind.INVALID, kindOf(() -> engine.load(Rules.text("[]").format("yaml"))));
        assertFalse(engine.guard("r").allow());
    }

    @Test
    void aLoadReplacesOnlyItsSource() {
        engine.load(
                Rules.text("[{\"resource\": \"r\", \"count\": 0}]").format("flow").source("flow"));
        long version = engine.version();
        Guard guard = guard(Rule.bulkhead("r", 5));
        assertFalse(guard.allow());
        assertEquals(version + 1, engine.version());
        assertEquals(List.of("default", "flow"), engine.sources().stream().sorted().toList());
        assertFalse(engine.rules("flow").contains("bulkhead"));
        engine.load(Rules.NONE.source("flow"));
        assertTrue(guard.allow());
    }

    @Test
    void aWatchedFileIsFollowedAndABadChangeIsReported() throws IOException {
        List<EngineException> errors = new CopyOnWriteArrayList<>();
        try (Subscription watcher = engine.watch(Rules.files(write("[]")), errors::add)) {
            List<Event> events = new CopyOnWriteArrayList<>();
            engine.onEvent(events::add);
            write(SHUT);
            eventually(() -> !events.isEmpty());
            assertFalse(engine.guard("r").allow());
            write("[[limit]]");
            eventually(() -> !errors.isEmpty());
            assertEquals(Kind.RULES, errors.get(0).kind());
            assertFalse(engine.guard("r").allow());
        }
        assertThrows(IllegalArgumentException.class, () -> engine.watch(Rules.NONE, errors::add));
        assertThrows(RuleException.class, () -> engine.watch(folder.resolve("missing.toml")));
    }

    @Test
    void listenersHearEachEventInOrderAndCannotBreakACall() {
        Guard guard = guard(Rule.breaker("r").with("name", "b").with("consecutive_errors", 1));
        List<Event> heard = new ArrayList<>();
        engine.onEvent(event -> {
            throw new AssertionError("a faulty listener");
        });
        Subscription subscription = engine.onEvent(heard::add);
        guard.enter().fail();
        long first = heard.get(0).number();
        assertEquals(List.of(new Event.Transition(
                first, Duration.ZERO, "r", "b", BreakerState.CLOSED, BreakerState.OPEN)), heard);
        clock.advance(Duration.ofSeconds(5));
        guard.enter().succeed();
        assertEquals(heard, engine.events(first));
        engine.load(Rules.NONE);
        assertEquals(new Event.Reload(first + 3, engine.now(), engine.version()), heard.get(3));
        subscription.close();
        engine.load(Rules.text(SHUT));
        assertEquals(4, heard.size());
    }

    @Test
    void statisticsComeAsPrometheusTextAndJson() {
        engine.guard("支付\"🐢").allow();
        assertTrue(engine.prometheus()
                .contains("resilience_admissions_total{resource=\"支付\\\"🐢\"} 1"));
        assertTrue(engine.statsJson().contains("\"name\":\"支付\\\"🐢\""));
        assertTrue(Engine.libraryVersion().matches("\\d+\\.\\d+\\.\\d+"));
    }

    @Test
    void enginesOnOneSegmentShareTheirState() {
        String segment = folder.resolve("segment").toString();
        assertEquals(Kind.SEGMENT,
                kindOf(() -> Engine.options().shared(segment).attachOnly().open()));
        Options options = Engine.options().shared(segment).rules(Rules.of(Rule.limit("r", "2/h")));
        try (Engine first = options.open();
                Engine second = Engine.options().shared(segment).attachOnly().open();
                Engine reader = Engine.options().shared(segment).readOnly().open()) {
            assertTrue(first.guard("r").allow() && second.guard("r").allow());
            assertFalse(first.guard("r").allow());
            assertEquals(2, reader.guard("r").stats().admitted());
            assertEquals(Kind.READ_ONLY, kindOf(() -> reader.guard("r").allow()));
            assertThrows(EngineException.class, options::removeSegment);
        }
        options.removeSegment();
        assertFalse(Files.exists(Path.of(segment)));
    }

    @Test
    void capacitiesReachTheEngine() {
        Rule breaker = Rule.breaker("r").with("error_count", 1);
        Options options = Engine.options().capacity(Capacity.HOLDS, 1)
                .rules(Rules.of(breaker, Rule.bulkhead("r", 1)));
        assertTrue(
                assertThrows(EngineException.class, options::open).getMessage().contains("holds"));
        assertThrows(IllegalArgumentException.class, () -> options.capacity(Capacity.KEYS, 0));
    }

    @Test
    void aGuardIsKeptOnlyWhileItIsInUse() {
        Guard kept = engine.guard("kept");
        WeakReference<Guard> dropped = new WeakReference<>(engine.guard("dropped"));
        assertTrue(engine.guard("dropped").allow());
        eventually(() -> {
            System.gc();
            return dropped.refersTo(null);
        });
        assertSame(kept, engine.guard("kept"));
        assertEquals(1, engine.guard("dropped").stats().admitted());
    }

    @Test
    void aClosedEngineGivesErrors() throws Exception {
        Guard guard = guard();
        Permit ended = guard.enter();
        Permit closed = guard.enter();
        Subscription watcher = engine.watch(write("[]"));
        assertEquals("kept", guard.protect().call(() -> {
            engine.close();
            return "kept";
        }));
        for (Executable use : List.<Executable>of(guard::allow, guard::enter, guard::tryEnter,
                guard::stats, () -> guard.allow("k"), () -> guard.force(Force.OPEN), ended::timeOut,
                ended::succeed, () -> guard.retry(1, null, null),
                        () -> guard.protect().get(() -> 1),
                () -> engine.guard("r"), () -> engine.load(Rules.NONE), () -> engine.events(0),
                engine::prometheus, engine::rules, engine::version)) {
            assertEquals(Kind.CLOSED, kindOf(use));
        }
        closed.close();
        watcher.close();
    }

    @Test
    void closingUnderCallsIsAnErrorAndNeverACrash() {
        for (int round = 0; round < 20; round++) {
            Options options = Engine.options().rules(Rules.of(Rule.bulkhead("r", 3),
                    Rule.limit("r", "1000/s").with("per", "key")));
            Engine busy = (round % 2 == 0 ? options : options.shared(folder + "/s" + round)).open();
            Guard guard = busy.guard("r");
            List<CompletableFuture<Void>> callers = new ArrayList<>();
            for (int thread = 0; thread < 4; thread++) {
                callers.add(CompletableFuture.runAsync(() -> {
                    for (long key = 0; ; key++) {
                        try (Permit permit = guard.tryEnter(Call.key(key % 100))) {
                            guard.stats();
                        }
                    }
                }, task -> new Thread(task).start()));
            }
            eventually(() -> guard.stats().admitted() > 50);
            busy.close();
            for (CompletableFuture<Void> caller : callers) {
                assertEquals(Kind.CLOSED, ((EngineException) causeOf(caller)).kind());
            }
        }
    }

    @Test
    void threadsThatRaceToEndAPermitCountItOnce() {
        Guard guard = guard(Rule.bulkhead("r", 10_000));
        List<Permit> permits = new ArrayList<>();
        for (int call = 0; call < 10_000; call++) {
            permits.add(guard.enter());
        }
        CompletableFuture<?> timer =
                CompletableFuture.runAsync(() -> permits.forEach(Permit::timeOut));
        CompletableFuture<?> rival =
                CompletableFuture.runAsync(() -> permits.forEach(Permit::close));
        permits.forEach(Permit::close);
        CompletableFuture.allOf(timer, rival).join();
        assertEquals(10_000, guard.stats().failed() + guard.stats().timedOut());
        assertEquals(0, guard.stats().inFlight());
    }
}

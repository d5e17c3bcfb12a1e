package resilience;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

@SuppressWarnings("try")
class GuardTest extends Rig {
    private static final Rule ONE_PER_KEY = Rule.limit("r", "1/min").with("per", "key");

    @Test
    void aRefusalSaysWhyAndHasNoStackTrace() {
        Guard guard = guard(Rule.limit("r", "2/3s").with("burst", 1)
                .with("name", "慢").with("message", "slow down 🐢"));
        assertTrue(guard.allow());
        assertFalse(guard.allow());
        assertNull(guard.tryEnter());
        RejectedException refusal = assertThrows(RejectedException.class, guard::enter);
        assertEquals("the call to r was refused (limit) by 慢: slow down 🐢", refusal.getMessage());
        assertEquals(Optional.of(millis(1500)), refusal.retryAfter());
        assertEquals(0, refusal.getStackTrace().length);
        assertEquals(429, Http.status(refusal));
        assertEquals(OptionalLong.of(2), Http.retryAfterSeconds(refusal));

        refusal = assertThrows(RejectedException.class,
                () -> guard.enter(Call.DEFAULT.withCost(2)));
        assertTrue(refusal.getMessage().endsWith("costs more than it can ever admit"));
        assertEquals(Optional.empty(), refusal.retryAfter());
        assertEquals(OptionalLong.empty(), Http.retryAfterSeconds(refusal));
    }

    @Test
    void aRefusalFollowsAChangedMessage() {
        for (int round = 0; round < 20; round++) {
            Guard guard = guard(Rule.limit("r", "0/s").with("message", "text " + round));
            assertEquals(Optional.of("text " + round),
                    assertThrows(RejectedException.class, guard::enter).ruleMessage());
        }
    }

    @Test
    void closingAPermitWithNoOutcomeIsAFailure() throws Exception {
        Guard guard = guard();
        try (Permit permit = guard.acquire()) {
            permit.succeed();
        }
        try (Permit permit = guard.acquire()) {
            assertEquals(1, guard.stats().inFlight());
        }
        Stats stats = guard.stats();
        assertEquals(List.of(1L, 1L, 0L),
                List.of(stats.succeeded(), stats.failed(), stats.inFlight()));
    }

    @Test
    void clientsThatLeaveANewRouteAreNoTimeoutsThoughCallersThatGiveUpAre() {
        Guard guard = guard();
        for (int client = 0; client < 20; client++) {
            Permit permit = guard.enter();
            clock.advance(Duration.ofSeconds(2));
            Fault.CLIENT_LEFT.end(permit);
        }
        assertEquals(List.of(0L, 0L, 0L, 20L), outcomes(guard));
        // The first caller's wait is what makes the second's count.
        for (int caller = 0; caller < 2; caller++) {
            Permit permit = guard.enter();
            clock.advance(Duration.ofSeconds(20));
            permit.giveUp();
        }
        assertEquals(List.of(0L, 0L, 1L, 21L), outcomes(guard));
    }

    @Test
    void aPermitEndsOnceAndNeverEndsALaterCall() {
        Guard guard = guard(Rule.bulkhead("r", 1));
        Permit first = guard.enter();
        CompletableFuture.runAsync(first::succeed).join();
        Permit second = guard.enter();
        assertThrows(IllegalStateException.class, first::fail);
        assertFalse(first.timeOut());
        first.close();
        assertEquals(Reason.BULKHEAD, reasonOf(guard::enter));
        second.cancel();
        assertEquals(0, guard.stats().failed() + guard.stats().timedOut());
    }

    @Test
    void acquireSleepsUntilItsTurnAndAnInterruptCancelsIt() throws Exception {
        Guard guard = guard(Rule.limit("r", "10/s").with("max_wait", Duration.ofSeconds(1)));
        guard.acquire().succeed();
        guard.acquire().succeed();
        assertEquals(millis(100), clock.now());
        assertEquals(Reason.LIMIT,
                reasonOf(() -> guard.acquire(Call.DEFAULT.withMaxWait(millis(99)))));
        Thread.currentThread().interrupt();
        assertThrows(InterruptedException.class, guard::acquire);
        assertEquals(List.of(1L, 0L), List.of(guard.stats().cancelled(), guard.stats().inFlight()));
    }

    @Test
    void theRealClockPacesCalls() throws Exception {
        try (Engine real = Engine.open(Rules.of(Rule.limit("r", "100/s").with("max_wait", "1s")))) {
            long start = System.nanoTime();
            for (int call = 0; call < 4; call++) {
                real.guard("r").acquire().succeed();
            }
            assertTrue(System.nanoTime() - start >= 29_000_000);
        }
    }

    @Test
    void everySpellingOfAKeyIsOneKey() {
        Guard guard = guard(ONE_PER_KEY);
        assertTrue(guard.allow((1L << 40) + 1));
        guard.enter(Call.key(1)).succeed();
        assertFalse(guard.allow("1099511627777"));
        for (Object key : List.of(1, 1L, (short) 1, "1", new byte[] {'1'},
                new StringBuilder("1"))) {
            assertFalse(guard.allow(Call.key(key)));
        }
        assertTrue(guard.allow((String) null) && guard.allow(Call.key(null)) && guard.allow());
    }

    @Test
    void textKeysOfAnyLengthAreRealUtf8() {
        Guard guard = guard(ONE_PER_KEY);
        for (String unit : List.of("a", "\0", "é", "键", "🐢")) {
            for (int length : IntStream.concat(IntStream.range(1, 70), IntStream.of(257, 5000))
                    .toArray()) {
                String key = unit.repeat(length - 1) + unit.replace('a', 'b');
                assertTrue(guard.allow(key), key);
                assertFalse(guard.allow(Call.key(key.getBytes(UTF_8))), key);
                assertNull(guard.tryEnter(Call.key(key)), key);
            }
        }
        for (int length = 1; length <= 17; length++) {
            String key = "0123456789abcdefg".substring(17 - length);
            guard.enter(Call.key(key)).succeed();
            assertFalse(guard.allow(Call.key(key.getBytes(UTF_8))), key);
        }
        assertTrue(guard.allow(""));
        assertFalse(guard.allow(Call.key("")));
    }

    @Test
    void aCallMayHaveManyKeys() {
        Guard guard =
                guard(ONE_PER_KEY.with("key_index", 19).with("overrides", Map.of("19", "2/min")));
        Call call = Call.DEFAULT.withKeys(IntStream.range(0, 20).boxed().toArray());
        assertEquals(2, IntStream.range(0, 5).filter(each -> guard.allow(call)).count());
    }

    @Test
    void aScopeNamesTheOriginAndEntranceUnlessTheCallDoes() {
        Guard guard = guard(Rule.access("r").with("deny", List.of("batch")),
                Rule.limit("r", "0/s").with("entrance", "export"));
        Call reused = Call.key("k");
        assertTrue(guard.allow(reused));
        try (Scope.Opened outer = new Scope("web", "batch").open()) {
            assertEquals(Reason.ACCESS, reasonOf(guard::enter));
            assertFalse(guard.allow() || guard.allow(1) || guard.allow("k") || guard.allow(reused));
            assertTrue(guard.allow(Call.from("ops")));
            try (Scope.Opened inner = new Scope("export", null).open()) {
                assertEquals(Reason.LIMIT, reasonOf(guard::enter));
                assertTrue(guard.allow(Call.DEFAULT.withEntrance("web")));
            }
            assertEquals(new Scope("web", "batch"), Scope.current());
        }
        assertSame(Scope.NONE, Scope.current());
        assertTrue(guard.allow(reused));
    }

    @Test
    void noCallIsTakenForAnEarlierOneWithAnotherOriginEntranceOrCost() {
        Guard guard = guard(Rule.access("r").with("allow", List.of("Aa", "7")),
                Rule.limit("r", "0/s").with("entrance", "Aa"), Rule.limit("r", "200/h"));
        // "Aa" and "BB" have one hash code.
        Map<Call, Boolean> verdicts = Map.of(Call.from("Aa"), true, Call.from("BB"), false,
                Call.from("Aa").withCost(257), false, Call.from("Aa").withEntrance("BB"), true,
                Call.from("Aa").withEntrance("Aa"), false);
        // From its second time on, a call goes by its template.
        verdicts.forEach((call, verdict) -> assertEquals(List.of(verdict, verdict, verdict),
                List.of(guard.allow(call), guard.allow(call), guard.allow(call))));
        for (int call = 0; call < 3000; call++) {
            int origin = call / 3 % 500;
            try (Scope.Opened opened = new Scope("web", Integer.toString(origin)).open()) {
                assertEquals(origin == 7, guard.allow());
            }
        }
    }

    @Test
    void aKeyIsTheSameInAScopeAndOutOfIt() {
        Guard guard = guard(Rule.limit("r", "4/h").with("per", "key"));
        for (String key : List.of("", "ann", "a key that does not fit in two longs", "zoë")) {
            assertTrue(guard.allow(key));
            try (Scope.Opened opened = new Scope("web", "x".repeat(300)).open()) {
                assertEquals(List.of(true, true, false, true), List.of(guard.allow(key),
                        guard.allow(Call.key(key).withCost(2)), guard.allow(key), guard.allow()));
            }
        }
    }

    @Test
    void eachOfManyClientsHasItsOwnKey() {
        ClientKeys keys = new ClientKeys(List.of("loopback"), ClientKeys.FORWARDED_FOR);
        for (int client = 0; client < 2000; client++) {
            String address = "10.0." + client % 4 + "." + client % 251;
            assertEquals(address, keys.of(address, List.of()));
            assertEquals(address, keys.of("127.0.0.1", List.of(address)));
        }
    }

    @Test
    void eachStatisticIsInItsOwnField() {
        Guard guard = guard(Rule.limit("r", "10/s"), Rule.timeout("r", millis(50)),
                Rule.breaker("r").with("error_count", 100),
                Rule.limit("r", "3/s").with("shadow", true));
        assertEquals(Optional.empty(), guard.stats().mean());
        List<Permit> permits = IntStream.range(0, 10).mapToObj(each -> guard.enter()).toList();
        IntStream.range(0, 6).forEach(each -> guard.allow());
        clock.advance(millis(10));
        permits.subList(0, 4).forEach(Permit::succeed);
        permits.subList(4, 7).forEach(Permit::fail);
        permits.subList(7, 9).forEach(Permit::cancel);
        clock.set(millis(1000));
        guard.force(Force.OPEN);

        Stats stats = guard.stats();
        assertEquals(List.of(10L, 4L, 3L, 2L, 1L, 6L, 6L, 7L), List.of(stats.admitted(),
                stats.succeeded(), stats.failed(), stats.cancelled(), stats.inFlight(),
                stats.refusedBy().get(Reason.LIMIT), stats.refused(), stats.shadowed()));
        assertEquals(new Stats.Second(10, 6, 4, 3), stats.lastSecond());
        assertEquals(List.of(BreakerState.OPEN, Force.OPEN),
                List.of(stats.breaker(), stats.forced()));
        // The call that is still in flight has been counted as a timeout, at 1 s.
        assertEquals(List.of(1L, millis(1070)), List.of(stats.timedOut(), stats.totalTime()));
        assertEquals(Optional.of(millis(1070).dividedBy(8)), stats.mean());
        assertEquals(10e6, stats.p50().orElseThrow().toNanos(), 0.0625 * 10e6);
        assertEquals(1e9, stats.p99().orElseThrow().toNanos(), 0.0625 * 1e9);
        assertEquals(stats.p50(), guard.quantile(0.5));
    }

    @Test
    void badArgumentsAreErrors() {
        assertThrows(IllegalArgumentException.class, () -> Call.DEFAULT.withCost(-1));
        assertThrows(IllegalArgumentException.class, () -> clock.advance(millis(-1)));
        assertThrows(IllegalArgumentException.class, () -> guard().retry(0, null, null));
        assertThrows(NullPointerException.class, () -> engine.guard(null));
        assertThrows(EngineException.class, () -> engine.guard(""));
        assertThrows(EngineException.class, () -> engine.guard("x".repeat(513)));
        assertEquals(EngineException.Kind.INVALID,
                assertThrows(EngineException.class, () -> guard().quantile(99)).kind());
    }

    @Test
    void httpHasTheMeaningsOfTheOtherLanguages() {
        assertTrue(Http.isFailure(500) && Http.isRetryable(429) && Http.isIdempotent("PUT"));
        assertFalse(Http.isFailure(501) || Http.isRetryable(500) || Http.isIdempotent("POST"));
    }

    private record Order(Object customer, int number) {}

    private record Login(String user, byte[] password) {
        @Override
        public String toString() {
            return user;
        }
    }

    @Test
    void aKeyThatHoldsAnObjectWithNoTextIsRefused() {
        Guard guard = guard(Rule.limit("r", "1/h").with("per", "key"));
        Object plain = new Object();
        for (Object key : List.of(new Order(plain, 1), new Order(new byte[1], 1), List.of(plain),
                Optional.of(plain), Map.of("a", plain), new Order(List.of(1, plain), 1))) {
            String message =
                    assertThrows(IllegalArgumentException.class, () -> Call.key(key)).getMessage();
            assertTrue(message.contains("in it has no toString()"), message);
        }
        Supplier<List<Object>> keys = () -> List.of(new Order(Reason.LIMIT, 1), new Order(null, 1),
                List.of(new Order("ann", 1)), Optional.empty(), new Login("ann", new byte[1]));
        keys.get().forEach(key -> assertTrue(guard.allow(Call.key(key)), key::toString));
        keys.get().forEach(key -> assertFalse(guard.allow(Call.key(key)), key::toString));
    }
}

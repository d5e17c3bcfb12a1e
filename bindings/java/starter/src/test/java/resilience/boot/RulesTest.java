package resilience.boot;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static resilience.boot.Waits.eventually;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.BeanCreationException;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.cloud.context.environment.EnvironmentChangeEvent;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ByteArrayResource;
import resilience.Engine;
import resilience.Permit;
import resilience.Rules;
import resilience.spring.Guarded;

/** Where the starter's rules come from, and how they change. */
class RulesTest {
    private static final String TIMEOUT =
            "hystrix.command.a.execution.isolation.thread.timeoutInMilliseconds";

    private final AnnotationConfigApplicationContext context =
            new AnnotationConfigApplicationContext();
    /** Stands where a configuration centre's properties do. */
    private final Map<String, Object> centre = new ConcurrentHashMap<>();

    private Engine start(String yaml) throws IOException {
        var sources = context.getEnvironment().getPropertySources();
        sources.addFirst(new MapPropertySource("centre", centre));
        new YamlPropertySourceLoader().load("yaml",
                new ByteArrayResource(yaml.getBytes(StandardCharsets.UTF_8)))
                        .forEach(sources::addLast);
        context.register(ResilienceAutoConfiguration.class);
        context.refresh();
        return context.getBean(Engine.class);
    }

    @AfterEach
    void close() {
        context.close();
    }

    private void announce(String name, String value) {
        centre.put(name, value);
        context.publishEvent(new EnvironmentChangeEvent(centre.keySet()));
    }

    @Test
    void yamlHasTheTablesAndKeysOfARuleFile() throws Exception {
        Engine engine = start("""
                resilience.rules:
                  access:
                    - {resources: [a, 404], deny: "batch, crawler"}
                  breaker:
                    - {resource: 404, errorRatio: 0.5, open-for: 1min, shadow: true}
                  limit:
                    - resource: /order/{id}
                      rate: ${RATE:5}/min
                      per: key
                      message: 慢
                      overrides: {Vip: {rate: 9/s, burst: 3}, 192.0.2.7: 1/h, "[a@b]": 2/h}
                  system:
                    max_in_flight: 9
                """);
        try (Engine expected = Engine.open(Rules.text("""
                [[access]]
                resources = ["a", "404"]
                deny = ["batch", "crawler"]
                [[breaker]]
                resource = "404"
                error_ratio = 0.5
                open_for = "1min"
                shadow = true
                [[limit]]
                resource = "/order/{id}"
                rate = "5/min"
                per = "key"
                message = "慢"
                overrides = {"192.0.2.7" = "1/h", Vip = {rate = "9/s", burst = 3}, "a@b" = "2/h"}
                [system]
                max_in_flight = 9
                """))) {
            assertEquals(expected.rules(), engine.rules());
        }
    }

    @Test
    void anOverrideKeepsEveryCharacterOfItsName() throws Exception {
        Engine engine = start("""
                resilience.rules.limit:
                  - resource: a
                    rate: 0/h
                    per: key
                    overrides:
                      Ann.B@x.org: 1/h
                      2001:db8:1:2::/64: {rate: 1/h, burst: 1}
                      北京: 1/h
                      上海: 1/h
                      two words: ${RATE:1/h}
                """);
        for (String key : List.of("Ann.B@x.org", "2001:db8:1:2::/64", "北京", "上海", "two words")) {
            assertTrue(engine.guard("a").allow(key), key);
        }
        assertFalse(engine.guard("a").allow("twowords"));
    }

    static class Users {
        @Guarded("getUser")
        public void find() {}

        @Guarded
        public void save() {}
    }

    @Test
    void aVariableSetsAHystrixPropertyThatNoFileHas() throws Exception {
        String timeout = "_EXECUTION_ISOLATION_THREAD_TIMEOUTINMILLISECONDS";
        context.getEnvironment().getPropertySources().addFirst(new SystemEnvironmentPropertySource(
                "variables", Map.of("HYSTRIX_COMMAND_GETUSER" + timeout, 100,
                        "HYSTRIX_COMMAND_USERS_SAVE" + timeout, 200,
                        "HYSTRIX_COMMAND_STOCK_SERVICE" + timeout, 300,
                        "HYSTRIX_COMMAND_CHARGE" + timeout, 400,
                        "HYSTRIX_THREADPOOL_PAYPOOL_CORESIZE", 7,
                        "HYSTRIX_COMMAND_TIMEOUT", 500)));
        context.register(Users.class);
        Engine engine = start("""
                hystrix.command:
                  Stock-Service.threadPoolKeyOverride: PayPool
                  other.execution.isolation.thread.timeoutInMilliseconds: ${HYSTRIX_COMMAND_TIMEOUT}
                """);
        assertTrue(engine.rules().contains("max = 7\n"), engine.rules());
        Map.of("getUser", 100, "Users.save", 200, "Stock-Service", 300, "charge", 400, "other", 500)
                .forEach((resource, millis) -> {
                    try (Permit permit = engine.guard(resource).enter()) {
                        assertEquals(Optional.of(Duration.ofMillis(millis)), permit.timeout(),
                                resource);
                    }
                });
    }

    @Test
    void hystrixKeysAreReadAsSpringResolvesThem() throws Exception {
        centre.put("hystrix.command.default.execution.isolation.thread.timeoutInMilliseconds",
                "250");
        centre.put("hystrix.threadpool.default.core-size", 7);
        String variable = "HYSTRIX_COMMAND_DEFAULT_CIRCUITBREAKER_REQUESTVOLUMETHRESHOLD";
        context.getEnvironment().getPropertySources()
                .addFirst(new SystemEnvironmentPropertySource("variables", Map.of(variable, 33)));
        Engine engine = start("""
                slow: 3000
                hystrix.threadpool.default.coreSize: 50
                hystrix.command:
                  default.execution.isolation.thread.timeoutInMilliseconds: 900
                  Stock#level(String):
                    execution.isolation.thread.timeoutInMilliseconds: ${slow}
                """);
        assertTrue(engine.rules().contains("max = 7\n"), engine.rules());
        assertTrue(engine.rules().contains("min_calls = 33\n"), engine.rules());
        Map.of("Stock#level(String)", 3000, "other", 250).forEach((resource, millis) -> {
            try (Permit permit = engine.guard(resource).enter()) {
                assertEquals(Optional.of(Duration.ofMillis(millis)), permit.timeout());
            }
        });
    }

    /** Starts with files, each a name and then a text, with {@code <T>} for TIMEOUT. */
    private Engine startWith(Path folder, String... files) throws IOException {
        for (int at = 0; at < files.length; at += 2) {
            Files.writeString(folder.resolve(files[at]), files[at + 1].replace("<T>", TIMEOUT));
        }
        return start("resilience.files: file:" + folder + "/*");
    }

    private static long timeoutOf(Engine engine, String resource) {
        try (Permit permit = engine.guard(resource).enter()) {
            return permit.timeout().map(Duration::toMillis).orElse(0L);
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            a.yml        | <T>: 1;---;spring.config.activate.on-profile: prod;<T>: 2        | 2
            a.yml        | <T>: 1;---;spring.config.activate.on-profile: [dev, eu];<T>: 2   | 2
            a.yml        | <T>: 1;---;spring.config.activate.on-profile: "!prod";<T>: 2     | 1
            a.yml        | spring.profiles: prod;<T>: 2;---;<T>: 1                          | 2
            a.yml        | spring.profiles.active: dev;<T>: 1;---;spring.profiles: dev;<T>: 2 | 1
            a.yml        | <T>: 1;---;spring.config.activate.on-cloud-platform: sap;<T>: 2  | 2
            a.yml        | spring.config.activate.on-profile: dev;<T>: 2                    | 0
            a.yml        | []                                                               | 0
            a.properties | <T>=1;#---;spring.config.activate.on-profile=prod & eu;<T>=2     | 2
            a.properties | <T>=${other.timeout:100}                                         | 2000
            a.properties | other.timeout=5;<T>=${other.timeout}                             | 2000
            a.properties | own=5;<T>=${own}                                                 | 5
            a.properties | zuul.routes.a=/a;ribbon.ReadTimeout=${other.timeout:1}           | 6000
            a.conf       | <T>=${other.timeout:100}                                         | 2000
            a.conf       | zuul:;  routes.a: /a;ribbon:;  ReadTimeout: ${other.timeout:1}   | 6000
            """)
    void springsEnvironmentDecidesWhatAHystrixFileSays(String name, String lines, long millis,
            @TempDir Path folder) throws IOException {
        context.getEnvironment().setActiveProfiles("prod", "eu");
        centre.putAll(Map.of("other.timeout", 2000, "spring.main.cloud-platform", "sap"));
        assertEquals(millis, timeoutOf(startWith(folder, name, lines.replace(';', '\n')), "a"));
    }

    @ParameterizedTest
    @CsvSource({"default, 1", "prod, 2", "prod eu, 3", "eu prod, 2"})
    void aProfilesFileAppliesOnlyUnderItAndOutranksThePlainOne(String profiles, long millis,
            @TempDir Path folder) throws IOException {
        context.getEnvironment().setActiveProfiles(profiles.split(" "));
        assertEquals(millis, timeoutOf(startWith(folder, "application.properties", "<T>=1",
                "application-prod.properties", "<T>=2", "application-eu.yml", "<T>: 3",
                "application-dev.yml", TIMEOUT.replace(".a.", ".b.") + ": no number"), "a"));
    }

    @Test
    void theApplicationsPropertiesAndVariablesOutrankAHystrixFile(@TempDir Path folder)
            throws IOException {
        context.getEnvironment().getPropertySources().addFirst(new SystemEnvironmentPropertySource(
                "variables", Map.of("HYSTRIX_COMMAND_GETUSER_EXECUTION_ISOLATION_THREAD"
                        + "_TIMEOUTINMILLISECONDS", 7)));
        Engine engine = startWith(folder, "a.properties", String.join("\n", "<T>=${slow:1}",
                TIMEOUT.replace(".a.", ".getUser.") + "=1", TIMEOUT.replace(".a.", ".慢.") + "=9"));
        assertEquals(7, timeoutOf(engine, "getUser"));
        assertEquals(9, timeoutOf(engine, "慢"));
        announce("slow", "2");
        assertEquals(2, timeoutOf(engine, "a"));
        announce(TIMEOUT, "3");
        assertEquals(3, timeoutOf(engine, "a"));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            b.properties | # slow;;<T>=soon         | b.properties:3:
            b.yml        | x: {y: 1, z: 2};<T>: ${no} | b.yml:2:
            b.yml        | <T>: [                   | b.yml:
            b.properties | x=${x};<T>=${x}          | b.properties:2:
            b.properties | # half written           | b.properties:
            """)
    void anErrorInAHystrixFileNamesIt(String name, String lines, String place,
            @TempDir Path folder) {
        String message = assertThrows(BeanCreationException.class,
                () -> startWith(folder, "a.properties", "<T>=1", name, lines.replace(';', '\n')))
                .getMostSpecificCause().getMessage();
        assertTrue(message.startsWith(place), message);
    }

    @Test
    void anAnnouncedChangeAppliesAtOnceAndABadOneChangesNothing() throws Exception {
        Engine engine = start("resilience.rules.limit: [{resource: a, rate: 1/h}]");
        RuleReloader rules = context.getBean(RuleReloader.class);
        assertTrue(engine.guard("a").allow());
        announce("resilience.text.flow", "[{\"resource\": \"b\", \"count\": 0}]");
        assertFalse(engine.guard("a").allow() || engine.guard("b").allow());

        announce("resilience.text.flow", "[{");
        assertFalse(engine.guard("b").allow());
        assertTrue(rules.problem().startsWith("resilience.text.flow:1"), rules.problem());

        announce("resilience.text.flow", "");
        assertTrue(engine.guard("b").allow());
        assertNull(rules.problem());
    }

    @Test
    void changesThatNobodyAnnouncesAreFoundToo(@TempDir Path folder) throws Exception {
        Path file = Files.writeString(folder.resolve("rules.json"), "[]");
        Engine engine = start("""
                spring.cloud.sentinel.datasource.one.file:
                  file: %s
                  rule-type: flow
                """.formatted(file));
        Files.writeString(file, "[{\"resource\": \"a\", \"count\": 0}]");
        centre.put("resilience.text.extra", "[[limit]]\nresource = 'b'\nrate = '0/s'");
        eventually(() -> !engine.guard("a").allow() && !engine.guard("b").allow());
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            resilience.rules.limit: [{resource: a, rat: 1/h}]         | rule 1: unknown key "rat"
            resilience.limit: [{resource: a, rate: 1/h}]              | put it under
            resilience.rules: classpath:flow.json                     | goes in resilience.files
            resilience.files: classpath:flow.json                     | [flow.json]
            resilience.files: classpath*:*.toml                       | no rule file matches
            resilience.web.trusted-proxy: private                     | trusted-proxy
            spring.cloud.sentinel.datasource.one.nacos.data-id: flow  | resilience.text
            spring.cloud.sentinel.datasource.a.file.rule-type: flow   | a.file.file is missing
            spring.cloud.sentinel.datasource.a.file: {file: a, rule-type: gw-flow} | is gw-flow
            resilience.rule.limit: [{resource: a, rate: 1/h}]         | did you mean rules?
            resilience.file: classpath:flow.json                      | did you mean files?
            resilience.text.flow: [{resource: a, count: 1}]           | must be one string
            resilience.rules.limit: [{resource: "${no}", rate: 1/h}]  | placeholder 'no'
            """)
    void settingsThatWouldBeLostStopTheStart(String yaml, String words) {
        String message = assertThrows(BeanCreationException.class, () -> start(yaml))
                .getMostSpecificCause().getMessage();
        assertTrue(message.contains(words), message);
    }

    @Test
    void rulesThatAnApplicationsOwnEngineWouldMissStopTheStart() {
        context.registerBean(Engine.class, () -> Engine.open());
        String message = assertThrows(IllegalStateException.class,
                () -> start("resilience.rules.limit: [{resource: a, rate: 1/h}]")).getMessage();
        assertTrue(message.startsWith("resilience.rules is not read"), message);
    }

    @ParameterizedTest
    @ValueSource(strings = {"resilience.rules:", "hystrix.stream.url: ${no}",
        "hystrix.command.default.circuitBreaker.enabled: ${NO_SUCH_VARIABLE:}",
        "spring.cloud.sentinel: {enabled: false, datasource.a.nacos.data-id: flow}"})
    void settingsThatMakeNoRuleDoNotStopTheStart(String yaml) throws IOException {
        assertEquals("[]", start(yaml).rules().strip());
    }
}

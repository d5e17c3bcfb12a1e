package resilience.boot;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySource;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.ConfigurationPropertyState;
import org.springframework.context.ApplicationContext;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.io.Resource;
import org.springframework.core.io.support.ResourcePatternResolver;

/** Finds the rules that Spring's environment holds or points to. */
final class RuleSources {
    private static final List<String> DEFAULT_FILES = List.of("classpath*:resilience/rules/*.*");
    private static final String DATA_SOURCES = "spring.cloud.sentinel.datasource";
    /** Applications keep settings of their own under this prefix, so no other name is refused. */
    private static final Map<String, String> MISSPELLINGS = Map.of("rule", "rules", "file", "files",
            "texts", "text", "share", "shared", "capacity", "capacities",
            "client.enabled", "clients.enabled", "clients.enable", "clients.enabled");

    private final ConfigurableEnvironment environment;
    private final ResourcePatternResolver resources;
    private final HystrixProperties hystrix;
    /** By location. The class path does not change, and searching it is slow. */
    private final Map<String, List<Document>> packaged = new HashMap<>();

    RuleSources(ConfigurableEnvironment environment, ApplicationContext context) {
        this.environment = environment;
        resources = context;
        hystrix = new HystrixProperties(environment, context);
    }

    /** All of them as they are now, in an order that stays the same. */
    List<Document> read() {
        Binder binder = Binder.get(environment);
        MISSPELLINGS.forEach((wrong, right) -> {
            if (isSet(environment, "resilience." + wrong)) {
                throw new IllegalArgumentException(
                        "resilience." + wrong + " is not read; did you mean " + right + "?");
            }
        });
        List<Document> given = new ArrayList<>();
        for (String location : binder.bind("resilience.files", Bindable.listOf(String.class))
                .orElse(DEFAULT_FILES)) {
            given.addAll(files(location));
        }
        entries(binder, "resilience.text").forEach((name, text) -> {
            if (name.matches(".*\\.\\d+(\\..*)?")) {
                throw new IllegalArgumentException("resilience.text." + name + " is in a list, but"
                        + " a file's text must be one string. In YAML, quote it or put it after |");
            }
            // A configuration centre empties the property of a document that was deleted.
            if (!text.isBlank()) {
                given.add(new Document("resilience.text." + name, name, text.getBytes(UTF_8)));
            }
        });
        HystrixFiles resolved = new HystrixFiles(given.stream().distinct().toList(), environment);
        List<Document> found = new ArrayList<>(resolved.documents);
        InlineRules.read(environment).ifPresent(
                toml -> found.add(new Document("resilience.rules", ".toml", toml.getBytes(UTF_8))));
        if (binder.bind("spring.cloud.sentinel.enabled", Boolean.class).orElse(true)) {
            found.addAll(sentinelFiles(binder));
        }
        String settings = hystrix.text(resolved.properties);
        if (!settings.isEmpty()) {
            found.add(new Document("hystrix.*", "hystrix.properties", settings.getBytes(UTF_8)));
        }
        return found.stream().distinct().toList();
    }

    /** Whether the property, or any below it, has a value. */
    static boolean isSet(ConfigurableEnvironment environment, String property) {
        ConfigurationPropertyName name = ConfigurationPropertyName.of(property);
        for (ConfigurationPropertySource source : ConfigurationPropertySources.get(environment)) {
            if (source.getConfigurationProperty(name) != null
                    || source.containsDescendantOf(name) == ConfigurationPropertyState.PRESENT) {
                return true;
            }
        }
        return false;
    }

    private static Map<String, String> entries(Binder binder, String prefix) {
        return new TreeMap<>(
                binder.bind(prefix, Bindable.mapOf(String.class, String.class)).orElse(Map.of()));
    }

    /** The files that Spring Cloud Alibaba's settings name. */
    private List<Document> sentinelFiles(Binder binder) {
        List<Document> found = new ArrayList<>();
        for (String key : entries(binder, DATA_SOURCES).keySet()) {
            String[] parts = key.split("\\.");
            if (parts.length > 1 && !parts[1].equals("file")) {
                throw new IllegalArgumentException(DATA_SOURCES + "." + parts[0] + "." + parts[1]
                        + " is not read, so its rules would be lost. Remove it, and have the"
                        + " configuration centre set the property resilience.text.<rule-type>");
            }
        }
        new TreeMap<>(binder.bind(DATA_SOURCES, Bindable.mapOf(String.class, DataSource.class))
                .orElse(Map.of())).forEach((name, source) -> {
                    source.file().check(DATA_SOURCES + "." + name + ".file");
                    for (Document file : files(source.file().file().replace(": ", ":"))) {
                        String kind = source.file().ruleType();
                        found.add(kind == null ? file : new Document(
                                file.origin(), kind.toLowerCase(Locale.ROOT), file.content()));
                    }
                });
        return found;
    }

    record DataSource(FileSource file) {}

    record FileSource(String file, String ruleType) {
        void check(String property) {
            if (file == null || file.isBlank()) {
                throw new IllegalArgumentException(property + ".file is missing");
            }
            // The engine would guess from the text, and a gateway's rule can pass for a flow rule.
            if (ruleType != null && !ruleType.matches(
                    "(?i)flow|degrade|param[-_]?flow|authority|system")) {
                throw new IllegalArgumentException(property + ".rule-type is " + ruleType
                        + ", but only flow, degrade, param-flow, authority and system are read");
            }
        }
    }

    private List<Document> files(String location) {
        return location.startsWith("classpath")
                ? packaged.computeIfAbsent(location, this::load)
                : load(location.contains(":") ? location : "file:" + location);
    }

    private List<Document> load(String location) {
        List<Document> found = new ArrayList<>();
        try {
            Resource[] files = resources.getResources(location);
            Arrays.sort(files, Comparator.comparing(Resource::getDescription));
            for (Resource file : files) {
                String name = String.valueOf(file.getFilename());
                String origin = location.endsWith(name) ? location : name;
                found.add(new Document(origin, name, file.getContentAsByteArray()));
            }
        } catch (IOException error) {
            throw new UncheckedIOException("cannot read the rules at " + location, error);
        }
        if (found.isEmpty() && !DEFAULT_FILES.contains(location)) {
            throw new IllegalArgumentException("no rule file matches " + location);
        }
        return found;
    }
}

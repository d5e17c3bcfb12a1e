package resilience.boot;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.core.io.Resource;
import org.springframework.core.io.support.ResourcePatternResolver;

/** Finds the rules that Spring's environment holds or points to. */
final class RuleSources {
    private static final List<String> DEFAULT_FILES = List.of("classpath*:resilience/rules/*.*");
    private static final String DATA_SOURCES = "spring.cloud.sentinel.datasource";
    /** Other variables only override a property, since a command's name has lost its case. */
    private static final Pattern DEFAULT_VARIABLE =
            Pattern.compile("HYSTRIX_(COMMAND|THREADPOOL)_DEFAULT_");
    private static final Pattern NEEDS_ESCAPE = Pattern.compile("[\\\\\\s:=#!]");

    private final ConfigurableEnvironment environment;
    private final ResourcePatternResolver resources;
    /** By location. The class path does not change, and searching it is slow. */
    private final Map<String, List<Document>> packaged = new HashMap<>();

    RuleSources(ConfigurableEnvironment environment, ResourcePatternResolver resources) {
        this.environment = environment;
        this.resources = resources;
    }

    /** All of them as they are now, in an order that stays the same. */
    List<Document> read() {
        Binder binder = Binder.get(environment);
        List<Document> found = new ArrayList<>();
        for (String location : binder.bind("resilience.files", Bindable.listOf(String.class))
                .orElse(DEFAULT_FILES)) {
            found.addAll(files(location));
        }
        entries(binder, "resilience.text").forEach((name, text) -> {
            // A configuration centre empties the property of a document that was deleted.
            if (!text.isBlank()) {
                found.add(new Document("resilience.text." + name, name, text.getBytes(UTF_8)));
            }
        });
        InlineRules.read(binder).ifPresent(
                toml -> found.add(new Document("resilience.rules", ".toml", toml.getBytes(UTF_8))));
        found.addAll(sentinelFiles(binder));
        String hystrix = hystrixNames().stream()
                .map(name -> escape(name) + "=" + escape(environment.getProperty(name, "")) + "\n")
                .collect(Collectors.joining());
        if (!hystrix.isEmpty()) {
            found.add(new Document("hystrix.*", "hystrix.properties", hystrix.getBytes(UTF_8)));
        }
        return found.stream().distinct().toList();
    }

    /** Whether Hystrix's defaults are in force, which cover every outbound resource. */
    boolean hasHystrixDefaults() {
        return hystrixNames().stream().anyMatch(
                name -> name.matches("(?i)hystrix\\.(command|thread-?pool)\\.default\\..*"));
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
                .orElse(Map.of())).values().forEach(source -> {
                    for (Document file : files(source.file().file().replace(": ", ":"))) {
                        String kind = source.file().ruleType();
                        found.add(kind == null ? file : new Document(
                                file.origin(), kind.toLowerCase(Locale.ROOT), file.content()));
                    }
                });
        return found;
    }

    record DataSource(FileSource file) {}

    record FileSource(String file, String ruleType) {}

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

    /**
     * Hystrix's keys are case-sensitive, so they are read as written and not through a binder. Of
     * two spellings the engine takes the later, so the source with the highest precedence comes
     * last.
     */
    private Set<String> hystrixNames() {
        List<PropertySource<?>> sources = new ArrayList<>();
        environment.getPropertySources().forEach(source -> sources.add(0, source));
        Set<String> names = new LinkedHashSet<>();
        for (PropertySource<?> source : sources) {
            if (source instanceof EnumerablePropertySource<?> listed) {
                for (String written : listed.getPropertyNames()) {
                    String name = DEFAULT_VARIABLE.matcher(written).lookingAt()
                            ? written.toLowerCase(Locale.ROOT).replace('_', '.')
                            : written;
                    if (name.regionMatches(true, 0, "hystrix.", 0, "hystrix.".length())) {
                        names.remove(name);
                        names.add(name);
                    }
                }
            }
        }
        return names;
    }

    private static String escape(String text) {
        return NEEDS_ESCAPE.matcher(text)
                .replaceAll(match -> "\\\\u%04x".formatted((int) match.group().charAt(0)));
    }
}

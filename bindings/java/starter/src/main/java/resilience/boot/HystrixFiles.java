package resilience.boot;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.springframework.boot.context.properties.bind.PlaceholdersResolver;
import org.springframework.boot.context.properties.bind.PropertySourcesPlaceholdersResolver;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.PropertySource;

/**
 * Makes one document of the Hystrix files, with Spring's profiles and placeholders applied. The
 * engine would take those from the process's variables alone.
 */
final class HystrixFiles {
    /** Other properties make no rule, and may hold placeholders such as a random number's. */
    private static final Pattern SETTING =
            Pattern.compile("(?i)(hystrix|zuul|(.*\\.)?ribbon)\\..*");
    private static final Pattern CONDITION = Pattern.compile("(?i)spring\\.(profiles|config).*");

    /** The documents that were given, with the Hystrix files among them replaced. */
    final List<Document> documents = new ArrayList<>();
    /** The files' properties that are in force. */
    final Map<String, String> properties = new HashMap<>();

    HystrixFiles(List<Document> given, ConfigurableEnvironment environment) {
        List<HystrixSection> sections = new ArrayList<>();
        for (Document document : given) {
            if (!sections.addAll(HystrixSection.of(document, environment))) {
                documents.add(document);
            }
        }
        List<HystrixSection> active = sections.stream()
                .filter(section -> section.rank() != HystrixSection.INACTIVE)
                .sorted(Comparator.comparingInt(HystrixSection::rank)).toList();
        // The engine refuses files with no settings, but those for other profiles are no mistake.
        if (hasSettings(active) || !active.isEmpty() && !hasSettings(sections)) {
            documents.add(merge(active, placeholders(active, environment)));
        }
    }

    private static boolean hasSettings(List<HystrixSection> sections) {
        return sections.stream()
                .flatMap(section -> Arrays.stream(section.properties().getPropertyNames()))
                .anyMatch(SETTING.asMatchPredicate());
    }

    /** It leaves one that has no value, which the engine refuses if a rule needs it. */
    private static PlaceholdersResolver placeholders(List<HystrixSection> sections,
            ConfigurableEnvironment environment) {
        List<PropertySource<?>> sources = new ArrayList<>();
        sections.forEach(section -> sources.add(0, section.properties()));
        sources.addAll(0, environment.getPropertySources().stream().toList());
        return new PropertySourcesPlaceholdersResolver(sources);
    }

    /** Of two lines for one property, the engine takes the later. */
    private Document merge(List<HystrixSection> sections, PlaceholdersResolver placeholders) {
        StringBuilder text = new StringBuilder();
        List<String> places = new ArrayList<>();
        for (HystrixSection section : sections) {
            for (String name : section.properties().getPropertyNames()) {
                if (!CONDITION.matcher(name).matches()) {
                    String value = valueOf(section, name, placeholders).strip();
                    properties.put(name, value);
                    text.append(HystrixProperties.line(name, value));
                    places.add(section.placeOf(name));
                }
            }
        }
        String origin = sections.stream().map(section -> section.file().origin()).distinct()
                .collect(Collectors.joining(", "));
        return new Document(origin, "hystrix.properties", text.toString().getBytes(UTF_8), places);
    }

    private static String valueOf(HystrixSection section, String name,
            PlaceholdersResolver placeholders) {
        String value = String.valueOf(section.properties().getProperty(name));
        try {
            return SETTING.matcher(name).matches()
                    ? String.valueOf(placeholders.resolvePlaceholders(value))
                    : value;
        } catch (IllegalArgumentException circular) {
            throw new IllegalArgumentException(
                    section.placeOf(name) + ": " + circular.getMessage());
        }
    }
}

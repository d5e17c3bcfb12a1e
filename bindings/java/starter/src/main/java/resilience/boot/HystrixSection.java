package resilience.boot;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.List;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.boot.cloud.CloudPlatform;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.env.PropertiesPropertySourceLoader;
import org.springframework.boot.env.PropertySourceLoader;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.boot.origin.OriginLookup;
import org.springframework.boot.origin.TextResourceOrigin;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.Environment;
import org.springframework.core.env.Profiles;
import org.springframework.core.io.ByteArrayResource;

/**
 * One section of a Hystrix file, as Spring's own loaders read it.
 *
 * @param rank higher for one that overrides others, or {@link #INACTIVE}
 */
record HystrixSection(Document file, EnumerablePropertySource<?> properties, int rank) {
    static final int INACTIVE = -1;

    private static final Pattern SETTING = Pattern.compile("(?m)^(hystrix|zuul)[.:]");
    private static final Pattern YAML_HEADING = Pattern.compile("(?m)^(---|[\\w.-]+:)\\s*$");
    private static final Pattern PROFILES_FILE = Pattern.compile("application-(.+)\\.\\w+");
    private static final Pattern NOT_ASCII = Pattern.compile("[^\\x00-\\x7f]+");

    /** A file's sections. There are none if it is in another format, or empty. */
    static List<HystrixSection> of(Document file, Environment environment) {
        String text = textOf(file);
        PropertySourceLoader loader = loaderFor(file.fileName(), text);
        if (loader == null) {
            return List.of();
        }
        if (loader instanceof PropertiesPropertySourceLoader) {
            // Spring would read it as ISO 8859-1.
            text = HystrixProperties.escape(text, NOT_ASCII);
        }
        try {
            return loader.load(file.origin(), new ByteArrayResource(text.getBytes(UTF_8))).stream()
                    .map(source -> (EnumerablePropertySource<?>) source)
                    .map(source -> new HystrixSection(
                            file, source, rankOf(file, source, environment)))
                    .toList();
        } catch (IOException | RuntimeException error) {
            throw new IllegalArgumentException(file.origin() + ": " + error.getMessage());
        }
    }

    /** Where a property was written, as {@code file:line}. */
    String placeOf(String name) {
        return OriginLookup.getOrigin(properties, name) instanceof TextResourceOrigin origin
                ? file.origin() + ":" + (origin.getLocation().getLine() + 1)
                : file.origin();
    }

    private static String textOf(Document file) {
        String text = new String(file.content(), UTF_8).replaceFirst("^\uFEFF", "");
        return text.contains("\uFFFD") ? new String(file.content(), ISO_8859_1) : text;
    }

    private static PropertySourceLoader loaderFor(String name, String text) {
        String start = text.lines().map(String::strip)
                .filter(line -> !line.isEmpty() && !line.startsWith("#")).findFirst().orElse("");
        // Whatever the name says, the engine takes such a start for TOML or JSON.
        if (start.matches("[\\[{/].*") || name.matches("(?i).*\\.(toml|json)")) {
            return null;
        }
        boolean isProperties = name.matches("(?i).*\\.properties");
        boolean isYaml = name.matches("(?i).*\\.ya?ml");
        if (!isProperties && !isYaml && !SETTING.matcher(text).find()) {
            return null;
        }
        return isYaml || !isProperties && YAML_HEADING.matcher(text).find()
                ? new YamlPropertySourceLoader()
                : new PropertiesPropertySourceLoader();
    }

    /** As in Spring, a profile's file outranks the plain ones and those of earlier profiles. */
    private static int rankOf(Document file, EnumerablePropertySource<?> source,
            Environment environment) {
        Binder binder = new Binder(ConfigurationPropertySources.from(source));
        CloudPlatform platform = Objects.requireNonNullElse(
                CloudPlatform.getActive(environment), CloudPlatform.NONE);
        if (binder.bind("spring.config.activate.on-cloud-platform", CloudPlatform.class)
                .orElse(platform) != platform
                || !accepts(environment, profiles(binder, "spring.config.activate.on-profile"))) {
            return INACTIVE;
        }
        Matcher named = PROFILES_FILE.matcher(file.fileName());
        String[] byName = named.matches() ? new String[] {named.group(1)} : new String[0];
        // Before Boot 2.4 the condition had this name, and ranked a section like a profile's file.
        String[] old = profiles(binder, "spring.profiles");
        if (!accepts(environment, byName) || !accepts(environment, old)) {
            return INACTIVE;
        }
        List<String> own = List.of(named.matches() ? byName : old);
        List<String> active = List.of(environment.getActiveProfiles());
        return own.stream().mapToInt(profile -> 2 + active.indexOf(profile)).max().orElse(0);
    }

    private static String[] profiles(Binder binder, String name) {
        return binder.bind(name, String[].class).orElse(new String[0]);
    }

    private static boolean accepts(Environment environment, String[] profiles) {
        return profiles.length == 0 || environment.acceptsProfiles(Profiles.of(profiles));
    }
}

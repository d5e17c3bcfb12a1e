package resilience.boot;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.function.SingletonSupplier;
import resilience.spring.Guarded;

/**
 * Hystrix's settings in Spring's environment. Its keys are case-sensitive, so they are read as
 * written and not through a binder.
 */
final class HystrixProperties {
    /** Other properties make no rule, and their placeholders may have no value. */
    private static final Pattern RELEVANT =
            Pattern.compile("(?i)hystrix\\.(command|thread[-_]?pool)\\.");
    private static final Pattern PROPERTY =
            Pattern.compile("(?i)hystrix\\.(?:command|thread-?pool)\\.(.+?)\\.(?:execution|metrics"
                    + "|circuit-?breaker|fallback|([^.]*key(?:-?override)?)$|[^.]+$).*");
    private static final Pattern VARIABLE =
            Pattern.compile("(HYSTRIX_(?:COMMAND|THREADPOOL)_)(.+_.+)");
    private static final Pattern NEEDS_ESCAPE = Pattern.compile("[\\\\\\s:=#!]");

    private final ConfigurableEnvironment environment;
    private final Supplier<Set<String>> guardedResources;

    HystrixProperties(ConfigurableEnvironment environment, ListableBeanFactory beans) {
        this.environment = environment;
        guardedResources = SingletonSupplier.of(() -> resourcesOf(beans));
    }

    /** As a properties file, which is empty if there are none. It overrides {@code inFiles}. */
    String text(Map<String, String> inFiles) {
        List<String> written = written();
        // Of two spellings the engine takes the later.
        Set<String> names = new LinkedHashSet<>();
        for (String spelling : written) {
            Matcher variable = VARIABLE.matcher(spelling);
            String name = variable.matches() ? propertyOf(variable, written, inFiles) : spelling;
            names.remove(name);
            names.add(name);
        }
        return names.stream().filter(name -> !environment.getProperty(name, "").isBlank())
                .map(name -> line(name, environment.getProperty(name, "")))
                .collect(Collectors.joining());
    }

    /** The names of properties and variables, with those of the highest precedence last. */
    private List<String> written() {
        List<String> names = new ArrayList<>();
        for (PropertySource<?> source : environment.getPropertySources()) {
            if (source instanceof EnumerablePropertySource<?> listed) {
                List<String> own = new ArrayList<>(List.of(listed.getPropertyNames()));
                own.removeIf(name -> !RELEVANT.matcher(name).lookingAt()
                        && !VARIABLE.matcher(name).matches());
                names.addAll(0, own);
            }
        }
        return names;
    }

    /** A variable has lost its key's case, so that comes from a property or an annotation. */
    private String propertyOf(Matcher variable, List<String> written, Map<String, String> inFiles) {
        String rest = variable.group(2);
        Set<String> keys = new TreeSet<>();
        if (!rest.startsWith("DEFAULT_")) {
            keys.addAll(guardedResources.get());
            Stream<String> names = Stream.concat(written.stream(), inFiles.keySet().stream());
            names.map(PROPERTY::matcher).filter(Matcher::matches).forEach(property -> {
                keys.add(property.group(1));
                if (property.group(2) != null) {
                    String name = property.group();
                    keys.add(environment.getProperty(name, inFiles.getOrDefault(name, "")));
                }
            });
        }
        String key = keys.stream()
                .filter(known -> rest.startsWith(
                        known.toUpperCase(Locale.ROOT).replaceAll("[.-]", "_") + "_"))
                .max(Comparator.comparingInt(String::length)).orElse("");
        return dotted(variable.group(1)) + key + dotted(rest.substring(key.length()));
    }

    private static String dotted(String variable) {
        return variable.toLowerCase(Locale.ROOT).replace('_', '.');
    }

    /** It goes by the beans' types, since the engine is made before most of the beans are. */
    private Set<String> resourcesOf(ListableBeanFactory beans) {
        Set<String> resources = new TreeSet<>();
        for (String bean : beans.getBeanDefinitionNames()) {
            Class<?> found = beans.getType(bean, false);
            if (found == null || found.getName().startsWith("org.springframework.")) {
                continue;
            }
            Class<?> type = ClassUtils.getUserClass(found);
            Guarded common = AnnotatedElementUtils.findMergedAnnotation(type, Guarded.class);
            for (Method method : ReflectionUtils.getAllDeclaredMethods(type)) {
                Guarded own = AnnotatedElementUtils.findMergedAnnotation(method, Guarded.class);
                Guarded guarded = own == null ? common : own;
                if (guarded != null) {
                    resources.add(guarded.value().isEmpty()
                            ? type.getSimpleName() + "." + method.getName()
                            : environment.resolvePlaceholders(guarded.value()));
                }
            }
        }
        return resources;
    }

    /** One line of a properties file. */
    static String line(String name, String value) {
        return escape(name, NEEDS_ESCAPE) + "=" + escape(value, NEEDS_ESCAPE) + "\n";
    }

    /** Writes what a pattern matches as a properties file's escapes. */
    static String escape(String text, Pattern characters) {
        return characters.matcher(text).replaceAll(match -> match.group().chars()
                .mapToObj("\\\\u%04x"::formatted).collect(Collectors.joining()));
    }
}

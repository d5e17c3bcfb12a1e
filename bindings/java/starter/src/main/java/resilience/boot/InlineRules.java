package resilience.boot;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Pattern;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySource;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.ConfigurationPropertyState;
import org.springframework.core.ResolvableType;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import resilience.Rule;
import resilience.RuleException;
import resilience.Rules;

/**
 * Reads {@code resilience.rules}, which has the tables and keys of a TOML rule file. Properties
 * have no types, so this gives each value the one that its key and its text call for.
 */
final class InlineRules {
    private static final String PREFIX = "resilience.rules";
    private static final Set<String> NAMES =
            Set.of("name", "resource", "pattern", "origin", "entrance", "related", "message");
    private static final List<String> KINDS = List.of(
            "limit", "bulkhead", "breaker", "timeout", "retry", "throttle", "access", "system");
    private static final Set<String> LISTS = Set.of("resources", "except", "allow", "deny");
    private static final Pattern OVERRIDE = Pattern.compile(
            "^(resilience\\.rules\\.[^.]+\\.overrides)\\.([^\\[\\]]+?)(\\.rate|\\.burst|)$");
    private static final ResolvableType TABLE =
            ResolvableType.forClassWithGenerics(Map.class, String.class, Object.class);

    private InlineRules() {}

    /** The rules as TOML, if there are any. */
    static Optional<String> read(ConfigurableEnvironment environment) {
        Binder binder = new Binder(
                ConfigurationPropertySources.from(environment.getPropertySources().stream()
                        .<PropertySource<?>>map(InlineRules::withWholeNames).toList()),
                // By default a placeholder with no value stays, and its name matches nothing.
                value -> value instanceof String text
                        ? environment.resolveRequiredPlaceholders(text)
                        : value);
        checkPlace(binder);
        if (isEmptyValue(environment)) {
            return Optional.empty();
        }
        Map<String, Object> kinds =
                binder.bind(PREFIX, Bindable.<Map<String, Object>>of(TABLE)).orElse(Map.of());
        List<Rule> rules = new ArrayList<>();
        for (String kind : new TreeSet<>(kinds.keySet())) {
            for (Map<String, Object> table : tables(binder, kind, kinds.get(kind))) {
                Rule rule = Rule.of(kind);
                for (var setting : new TreeMap<>(table).entrySet()) {
                    String key = setting.getKey().replaceAll("(?<=[a-z])(?=[A-Z])|-", "_")
                            .toLowerCase(Locale.ROOT);
                    rule = rule.with(key, convert(key, setting.getValue()));
                }
                rules.add(rule);
            }
        }
        try {
            return rules.isEmpty()
                    ? Optional.empty()
                    : Rules.of(rules.toArray(Rule[]::new)).text();
        } catch (RuleException refused) {
            throw new IllegalArgumentException(PREFIX + ": " + refused.getMessage());
        }
    }

    /**
     * Spring drops each character of a key but ASCII letters, digits, - and _, unless the key is in
     * brackets. An override for an email address would then match nobody.
     */
    private static PropertySource<?> withWholeNames(PropertySource<?> source) {
        if (!(source instanceof EnumerablePropertySource<?> listed)
                || source instanceof SystemEnvironmentPropertySource
                || Arrays.stream(listed.getPropertyNames()).noneMatch(OVERRIDE.asPredicate())) {
            return source;
        }
        Map<String, Object> renamed = new LinkedHashMap<>();
        for (String name : listed.getPropertyNames()) {
            renamed.put(OVERRIDE.matcher(name).replaceFirst("$1[$2]$3"), listed.getProperty(name));
        }
        return new MapPropertySource(source.getName(), renamed);
    }

    /** YAML gives an empty string for a key whose entries are all commented out. */
    private static boolean isEmptyValue(ConfigurableEnvironment environment) {
        ConfigurationPropertyName name = ConfigurationPropertyName.of(PREFIX);
        for (ConfigurationPropertySource source : ConfigurationPropertySources.get(environment)) {
            if (source.containsDescendantOf(name) == ConfigurationPropertyState.PRESENT) {
                return false;
            }
        }
        return environment.containsProperty(PREFIX);
    }

    /** Spring ignores a property that nothing reads, so rules in the wrong place would be lost. */
    private static void checkPlace(Binder binder) {
        for (String kind : KINDS) {
            if (binder.bind("resilience." + kind, Bindable.of(TABLE)).isBound()) {
                throw new IllegalArgumentException(
                        "resilience." + kind + " is not read; put it under " + PREFIX);
            }
        }
        if (!binder.bind(PREFIX, String.class).orElse("").isEmpty()) {
            throw new IllegalArgumentException(PREFIX + " holds tables of rules. A file's location"
                    + " goes in resilience.files, and its text in resilience.text.NAME");
        }
    }

    /** A list is bound as one, so that a profile's replaces the default's and is not mixed in. */
    private static List<Map<String, Object>> tables(Binder binder, String kind, Object merged) {
        ConfigurationPropertyName name = ConfigurationPropertyName.adapt(PREFIX + "." + kind, '.');
        if (merged instanceof Map<?, ?> table && !table.containsKey("0")) {
            return List.of(binder.bind(name, Bindable.<Map<String, Object>>of(TABLE)).get());
        }
        return binder.bind(name, Bindable.<List<Map<String, Object>>>of(
                ResolvableType.forClassWithGenerics(List.class, TABLE))).orElse(List.of());
    }

    private static Object convert(String key, Object value) {
        if (LISTS.contains(key)) {
            return value instanceof Map<?, ?> items
                    ? List.copyOf(items.values())
                    : value.toString().isBlank()
                            ? List.of()
                            : List.of(value.toString().strip().split("\\s*,\\s*"));
        }
        if (NAMES.contains(key)) {
            return value.toString();
        }
        return value instanceof Map<?, ?> entries ? overrides("", entries) : scalar(value);
    }

    /** Spring splits a name at its dots, as it does an address, so this joins it again. */
    private static Map<String, Object> overrides(String prefix, Map<?, ?> entries) {
        Map<String, Object> joined = new TreeMap<>();
        entries.forEach((name, value) -> {
            if (!(value instanceof Map<?, ?> inner)) {
                joined.put(prefix + name, scalar(value));
            } else if (inner.containsKey("rate")) {
                joined.put(prefix + name, overrides("", inner));
            } else {
                joined.putAll(overrides(prefix + name + ".", inner));
            }
        });
        return joined;
    }

    private static Object scalar(Object value) {
        String text = value.toString();
        if (text.equals("true") || text.equals("false")) {
            return Boolean.valueOf(text);
        }
        return text.matches("-?\\d+(\\.\\d+)?(E-?\\d+)?") ? (Object) Double.valueOf(text) : text;
    }
}

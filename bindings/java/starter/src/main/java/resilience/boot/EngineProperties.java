package resilience.boot;

import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import resilience.Capacity;

/**
 * How the engine is opened. {@link RuleSources} reads the rules, which can change.
 *
 * @param shared the segment through which processes share the engine, or null
 * @param capacities the sizes of the engine's tables
 */
@ConfigurationProperties("resilience")
record EngineProperties(String shared, @DefaultValue Map<Capacity, Integer> capacities) {}

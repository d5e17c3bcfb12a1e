package resilience.boot;

import java.util.List;
import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import resilience.Capacity;
import resilience.ClientKeys;
import resilience.Quota;

/**
 * The settings that are read once. {@link RuleSources} reads the rules, which can change.
 *
 * @param shared the segment through which processes share the engine, or null
 * @param capacities the sizes of the engine's tables
 * @param web how requests are guarded
 */
@ConfigurationProperties("resilience")
public record ResilienceProperties(String shared, @DefaultValue Map<Capacity, Integer> capacities,
        @DefaultValue Web web) {

    /**
     * How requests are guarded.
     *
     * @param exempt routes that are not guarded, as Ant patterns
     * @param methodInName whether a resource is "GET:/order/{id}" and not "/order/{id}"
     * @param trustedProxies the proxies whose word on a client's address is believed
     * @param forwardedHeader the header that they write
     * @param originHeader a header that names the caller, or null
     * @param quotaHeaders the headers that tell a client what is left of its limit
     */
    public record Web(@DefaultValue List<String> exempt, Boolean methodInName,
            @DefaultValue List<String> trustedProxies,
            @DefaultValue(ClientKeys.FORWARDED_FOR) String forwardedHeader, String originHeader,
            @DefaultValue List<Quota.Headers> quotaHeaders) {
        ClientKeys clients() {
            return new ClientKeys(trustedProxies, forwardedHeader);
        }
    }
}

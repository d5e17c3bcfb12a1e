package resilience.boot;

import java.util.List;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import resilience.ClientKeys;
import resilience.Quota;

/**
 * How requests are guarded. A mistyped name stops the start.
 *
 * @param enabled whether they are guarded at all
 * @param exempt routes that are not guarded, as Ant patterns
 * @param methodInName whether a resource is "GET:/order/{id}" and not "/order/{id}"
 * @param trustedProxies the proxies whose word on a client's address is believed
 * @param forwardedHeader the header that they write
 * @param originHeader a header that names the caller, or null
 * @param quotaHeaders the headers that tell a client what is left of its limit
 */
@ConfigurationProperties(prefix = "resilience.web", ignoreUnknownFields = false)
record WebProperties(@DefaultValue("true") boolean enabled, @DefaultValue List<String> exempt,
        Boolean methodInName, @DefaultValue List<String> trustedProxies,
        @DefaultValue(ClientKeys.FORWARDED_FOR) String forwardedHeader, String originHeader,
        @DefaultValue List<Quota.Headers> quotaHeaders) {

    ClientKeys clients() {
        return new ClientKeys(trustedProxies, forwardedHeader);
    }
}

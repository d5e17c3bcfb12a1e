package resilience.spring;

import java.lang.reflect.Field;
import java.util.function.Predicate;
import org.springframework.web.reactive.function.client.ExchangeFilterFunction;

/**
 * The filters that follow one in a WebClient. No builder can tell, since it may be copied and added
 * to. Spring shows them only as what the lambdas that chain them have captured.
 */
final class LaterFilters {
    private LaterFilters() {}

    /** Searches from {@code link}, which is at first the {@code next} that a filter is given. */
    static boolean anyMatch(Object link, Predicate<Object> isWanted) {
        if (link == null || !link.getClass().isSynthetic()
                || link.getClass().getNestHost() != ExchangeFilterFunction.class) {
            return isWanted.test(link);
        }
        for (Field captured : link.getClass().getDeclaredFields()) {
            if (anyMatch(Types.field(link, captured.getName()), isWanted)) {
                return true;
            }
        }
        return false;
    }
}

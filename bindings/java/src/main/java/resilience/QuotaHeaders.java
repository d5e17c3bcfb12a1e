package resilience;

import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** For adapters of servers: finds the headers of the tightest limit among one request's calls. */
public final class QuotaHeaders {
    private volatile long tightness;

    /** For a request that has made no call yet. */
    public QuotaHeaders() {}

    /** The headers to set now that a call is admitted. None if an earlier one is as tight. */
    public Map<String, String> after(Permit permit, Collection<Quota.Headers> styles) {
        return ifTighter(permit.account().headers(Account.TIGHTEST, 0, styles));
    }

    /** The same for a call that was refused. */
    public Map<String, String> after(RejectedException refusal, Collection<Quota.Headers> styles) {
        return ifTighter(refusal.quotaHeaders(styles));
    }

    private Map<String, String> ifTighter(List<String> lines) {
        long offered = lines.isEmpty() ? 0 : Long.parseLong(lines.get(0));
        if (offered <= tightness) {
            return Map.of();
        }
        tightness = offered;
        Map<String, String> headers = new LinkedHashMap<>();
        lines.stream().skip(1).map(line -> line.split(":", 2))
                .forEach(header -> headers.put(header[0], header[1]));
        return headers;
    }
}

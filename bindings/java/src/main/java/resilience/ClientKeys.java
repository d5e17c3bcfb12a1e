package resilience;

import java.lang.ref.Reference;
import java.util.Collection;
import java.util.List;
import java.util.Objects;

/** Tells who sent a request: an IPv4 address or an IPv6 /64, the same in every language. */
public final class ClientKeys {
    /** The header that most proxies write. */
    public static final String FORWARDED_FOR = "X-Forwarded-For";
    /** Trusts no proxy, but for one on a Unix socket. */
    public static final ClientKeys DIRECT = new ClientKeys(List.of(), FORWARDED_FOR);

    private static final int RECENT_CLIENTS = 256;

    private record Client(String peer, String forwarded, String key) {}

    /** A client sends many requests. Entries are immutable, so a race costs only a look-up. */
    private final Client[] recent = new Client[RECENT_CLIENTS];
    private final long handle;
    private final String header;

    /**
     * Believes what some proxies say of the client.
     *
     * @param trustedProxies addresses, networks such as "10.0.0.0/8", "loopback" or "private"
     * @param header the one header that they write: X-Forwarded-For, Forwarded or X-Real-IP
     * @throws EngineException if a proxy cannot be read
     */
    public ClientKeys(Collection<String> trustedProxies, String header) {
        this.header = Objects.requireNonNull(header, "header");
        long owned = Native.newProxies(Packet.of(String.join(",", trustedProxies)));
        handle = owned;
        Native.CLEANER.register(this, () -> Native.freeProxies(owned));
    }

    /** The header whose lines {@link #of} takes. */
    public String header() {
        return header;
    }

    /** The key of a request from this address, or null if nothing says who the client is. */
    public String of(String peer, List<String> headerLines) {
        String forwarded = headerLines.isEmpty() ? "" : String.join(",", headerLines);
        int slot = (Objects.hashCode(peer) + forwarded.hashCode()) & RECENT_CLIENTS - 1;
        Client client = recent[slot];
        if (client == null || !Objects.equals(client.peer, peer)
                || !client.forwarded.equals(forwarded)) {
            byte[] key = Native.httpClientKey(
                    handle, new Packet().text(peer).text(forwarded).toBytes());
            Reference.reachabilityFence(this);
            client = new Client(peer, forwarded, key.length == 0 ? null : Native.text(key));
            recent[slot] = client;
        }
        return client.key;
    }
}

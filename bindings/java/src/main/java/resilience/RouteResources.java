package resilience;

import java.lang.ref.Reference;
import java.util.List;

/** Tells which resources a request is a call to, the same in every language. It follows reloads. */
public final class RouteResources {
    private final long handle;

    /** Reads this engine's rules. */
    public RouteResources(Engine engine) {
        engine.checkOpen();
        long owned = Native.newRoutes(engine.handle);
        Reference.reachabilityFence(engine);
        handle = owned;
        Native.CLEANER.register(this, () -> Native.freeRoutes(owned));
    }

    /**
     * A route, with each other name that rules have for it, such as "POST /login" or the subtree
     * "/api/". The first is the request's entrance.
     *
     * @param route what the framework has matched, and never text that a client chose
     */
    public List<String> of(String method, String route) {
        byte[] names = Native.findRoutes(handle, new Packet().text(method).text(route).toBytes());
        Reference.reachabilityFence(this);
        return List.of(Native.text(names).split("\0"));
    }
}

package resilience.servlet;

import static java.util.Objects.requireNonNull;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.function.Function;
import resilience.Call;
import resilience.Engine;
import resilience.Http;
import resilience.Permit;
import resilience.RejectedException;
import resilience.Scope;

/**
 * Makes each request an inbound call, whose permit is held until the response ends. Its resource is
 * the entrance of the calls made while serving it. It is immutable: each setting gives a copy.
 *
 * <p>Register it with async support, for the REQUEST and ASYNC dispatches.
 */
public final class GuardFilter implements Filter {
    private static final String SCOPE_ATTRIBUTE = Scope.class.getName();
    private static final Call INBOUND = Call.DEFAULT.withInbound(true);

    /** Answers a request that was refused. Its status and Retry-After header are already set. */
    @FunctionalInterface
    public interface Responder {
        /** Writes the body, and may change the status and the headers. */
        void respond(HttpServletRequest request, HttpServletResponse response,
                RejectedException refusal) throws IOException, ServletException;
    }

    private final Engine engine;
    private final Function<HttpServletRequest, String> resource;
    private final Function<HttpServletRequest, ?> key;
    private final Function<HttpServletRequest, String> origin;
    private final Responder responder;

    /** Every request is a call to the resource "http", with the client's address as its key. */
    public GuardFilter(Engine engine) {
        this(engine, request -> "http", ServletRequest::getRemoteAddr, request -> null,
                GuardFilter::explain);
    }

    private GuardFilter(Engine engine, Function<HttpServletRequest, String> resource,
            Function<HttpServletRequest, ?> key, Function<HttpServletRequest, String> origin,
            Responder responder) {
        this.engine = requireNonNull(engine, "engine");
        this.resource = requireNonNull(resource, "resource");
        this.key = requireNonNull(key, "key");
        this.origin = requireNonNull(origin, "origin");
        this.responder = requireNonNull(responder, "responder");
    }

    /**
     * Names each request's resource, or gives null to let it pass unguarded. The names must come
     * from a bounded set: a raw path would let clients fill the engine's table.
     */
    public GuardFilter resource(Function<HttpServletRequest, String> name) {
        return new GuardFilter(engine, name, key, origin, responder);
    }

    /** Gives each request's key, an array of its keys, or null for none. */
    public GuardFilter key(Function<HttpServletRequest, ?> keyOf) {
        return new GuardFilter(engine, resource, keyOf, origin, responder);
    }

    /** Names each request's caller, or gives null. A header is only as honest as its sender. */
    public GuardFilter origin(Function<HttpServletRequest, String> name) {
        return new GuardFilter(engine, resource, key, name, responder);
    }

    /** Replaces the plain-text answer to a refused request. */
    public GuardFilter onRefusal(Responder answer) {
        return new GuardFilter(engine, resource, key, origin, answer);
    }

    @Override
    @SuppressWarnings("try")
    public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
            throws IOException, ServletException {
        if (request.getDispatcherType() == DispatcherType.REQUEST
                && request instanceof HttpServletRequest httpRequest
                && response instanceof HttpServletResponse httpResponse) {
            guard(httpRequest, httpResponse, chain);
            return;
        }
        // A later dispatch is part of a call that has been admitted.
        Object kept = request.getAttribute(SCOPE_ATTRIBUTE);
        Scope scope = kept instanceof Scope admitted ? admitted : Scope.current();
        try (Scope.Opened opened = scope.open()) {
            chain.doFilter(request, response);
        }
    }

    @SuppressWarnings("try")
    private void guard(HttpServletRequest request, HttpServletResponse response, FilterChain chain)
            throws IOException, ServletException {
        String name = resource.apply(request);
        if (name == null) {
            chain.doFilter(request, response);
            return;
        }
        Object keys = key.apply(request);
        Call call =
                INBOUND.withKeys(keys instanceof Object[] several ? several : new Object[] {keys});
        Scope scope = new Scope(name, origin.apply(request));
        request.setAttribute(SCOPE_ATTRIBUTE, scope);
        try (Scope.Opened opened = scope.open()) {
            Permit permit;
            try {
                permit = engine.guard(name).acquire(call);
            } catch (RejectedException refusal) {
                response.setStatus(Http.status(refusal));
                Http.retryAfterSeconds(refusal).ifPresent(
                        seconds -> response.setHeader("Retry-After", Long.toString(seconds)));
                responder.respond(request, response, refusal);
                return;
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
                throw new ServletException(interrupted);
            }
            new Exchange(permit, response).serve(request, chain);
        }
    }

    /** The rule's message is for the client; its name and the resource's are not. */
    private static void explain(HttpServletRequest request, HttpServletResponse response,
            RejectedException refusal) throws IOException {
        response.setContentType("text/plain; charset=utf-8");
        response.setHeader("X-Content-Type-Options", "nosniff");
        response.getWriter().println(
                refusal.ruleMessage().orElse("refused: " + refusal.reason().label()));
    }
}

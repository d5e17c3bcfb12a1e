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
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Function;
import resilience.Call;
import resilience.ClientKeys;
import resilience.Engine;
import resilience.EngineException;
import resilience.Http;
import resilience.Permit;
import resilience.Priority;
import resilience.Quota;
import resilience.QuotaHeaders;
import resilience.RejectedException;
import resilience.Scope;
import resilience.TimedOutException;

/**
 * Makes each request an inbound call, whose permit is held until the response ends. Its resource is
 * the entrance of the calls made while serving it. It is immutable: each setting gives a copy.
 *
 * <p>Register it with async support, for the REQUEST and ASYNC dispatches.
 */
public final class GuardFilter implements Filter {
    /** Answers a request that was refused. Its status and Retry-After header are already set. */
    @FunctionalInterface
    public interface Responder {
        /** Writes the body, and may change the status and the headers. */
        void respond(HttpServletRequest request, HttpServletResponse response,
                RejectedException refusal) throws IOException, ServletException;
    }

    /** It is changed only before the filter that holds it is made. */
    private static final class Settings {
        Function<HttpServletRequest, String> resource = request -> "http";
        Function<HttpServletRequest, ?> key = clientBy(ClientKeys.DIRECT);
        Function<HttpServletRequest, String> origin = request -> null;
        Function<HttpServletRequest, Priority> priority = request -> null;
        List<Quota.Headers> quotaHeaders = List.of();
        Responder responder =
                (request, response, refusal) -> Answers.send(response, Http.problem(refusal));
    }

    private static final Call INBOUND = Call.DEFAULT.withInbound(true);
    private static final Call INBOUND_AGAIN = Call.DEFAULT.withInboundAgain();
    /** The attribute of a request that a later name has kept from its handler. */
    private static final String TURNED_AWAY = GuardFilter.class.getName() + ".turnedAway";

    private final Engine engine;
    private final Settings settings;

    /** Every request is a call to the resource "http", with the client's address as its key. */
    public GuardFilter(Engine engine) {
        this(requireNonNull(engine, "engine"), new Settings());
    }

    private GuardFilter(Engine engine, Settings settings) {
        this.engine = engine;
        this.settings = settings;
    }

    /**
     * Names each request's resource, or gives null to let it pass unguarded. The names must come
     * from a bounded set: a raw path would let clients fill the engine's table.
     */
    public GuardFilter resource(Function<HttpServletRequest, String> name) {
        return change(copy -> copy.resource = requireNonNull(name, "name"));
    }

    /** Gives each request's key, an array of its keys, or null for none. */
    public GuardFilter key(Function<HttpServletRequest, ?> keyOf) {
        return change(copy -> copy.key = requireNonNull(keyOf, "keyOf"));
    }

    /** Takes the client's address from X-Forwarded-For where these proxies wrote it. */
    public GuardFilter trustedProxies(String... proxies) {
        return clients(new ClientKeys(List.of(proxies), ClientKeys.FORWARDED_FOR));
    }

    /** Like {@link #trustedProxies}, for any header. Both take the place of {@link #key}. */
    public GuardFilter clients(ClientKeys clients) {
        return key(clientBy(requireNonNull(clients, "clients")));
    }

    /** Names each request's caller, or gives null. A header is only as honest as its sender. */
    public GuardFilter origin(Function<HttpServletRequest, String> name) {
        return change(copy -> copy.origin = requireNonNull(name, "name"));
    }

    /** Gives each request's priority, which the calls made for it inherit, or null for normal. */
    public GuardFilter priority(Function<HttpServletRequest, Priority> levelOf) {
        return change(copy -> copy.priority = requireNonNull(levelOf, "levelOf"));
    }

    /** Tells each client what is left of its limit, in these headers. By default it sends none. */
    public GuardFilter quotaHeaders(Quota.Headers... styles) {
        return change(copy -> copy.quotaHeaders = List.of(styles));
    }

    /** Replaces the problem document that answers a refusal. */
    public GuardFilter onRefusal(Responder answer) {
        return change(copy -> copy.responder = requireNonNull(answer, "answer"));
    }

    private GuardFilter change(Consumer<Settings> setting) {
        Settings copy = new Settings();
        copy.resource = settings.resource;
        copy.key = settings.key;
        copy.origin = settings.origin;
        copy.priority = settings.priority;
        copy.quotaHeaders = settings.quotaHeaders;
        copy.responder = settings.responder;
        setting.accept(copy);
        return new GuardFilter(engine, copy);
    }

    private static Function<HttpServletRequest, String> clientBy(ClientKeys clients) {
        return request -> clients.of(
                request.getRemoteAddr(), Collections.list(request.getHeaders(clients.header())));
    }

    @Override
    public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
            throws IOException, ServletException {
        if (request instanceof HttpServletRequest httpRequest
                && response instanceof HttpServletResponse httpResponse) {
            serve(httpRequest, httpResponse, chain);
        } else {
            chain.doFilter(request, response);
        }
    }

    private void serve(HttpServletRequest request, HttpServletResponse response, FilterChain chain)
            throws IOException, ServletException {
        Exchange earlier = Exchange.of(request);
        boolean isNew = request.getDispatcherType() == DispatcherType.REQUEST;
        if (earlier == null && !isNew) {
            chain.doFilter(request, response);
            return;
        }
        // The first filter's first dispatch ends the permits of all.
        Exchange exchange = earlier == null ? new Exchange(request, response) : earlier;
        // Closing this also closes the scopes that admit() opens.
        Scope.Opened opened = (exchange.scope == null ? Scope.current() : exchange.scope).open();
        boolean isSuspended = false;
        try {
            String name = isNew ? settings.resource.apply(request) : null;
            if (name == null || admit(request, response, name)) {
                chain.doFilter(WatchedRequest.of(request, exchange.waits),
                        WatchedResponse.of(request, response, exchange.waits));
                if (name != null && response.getStatus() >= HttpServletResponse.SC_BAD_REQUEST
                        && request.getAttribute(TURNED_AWAY) != null) {
                    refund(exchange.permitOf(engine, name));
                }
            }
            isSuspended = request.isAsyncStarted();
            if (!isSuspended) {
                exchange.checkWriter();
            }
        } catch (Throwable error) {
            if (!answer(request, response, error)) {
                exchange.noteThrown(error);
                throw error;
            }
        } finally {
            opened.close();
            if (earlier == null && isSuspended) {
                // The container tells no listener anything until this dispatch has returned.
                request.getAsyncContext().addListener(exchange);
            } else if (earlier == null) {
                exchange.end();
            }
        }
    }

    /**
     * Guards a request under one more name, for a framework that knows its route only after the
     * filters. The request must be passing through a GuardFilter, which ends the call.
     *
     * @return false if it was refused, and has been answered
     */
    public boolean admit(HttpServletRequest request, HttpServletResponse response, String resource)
            throws IOException, ServletException {
        Exchange exchange = Exchange.ongoing(request);
        if (exchange == null || exchange.permitOf(engine, resource) != null) {
            return true;
        }
        return admit(request, response, resource,
                isFirstDispatch(request) ? exchange.permitOfEntrance() : null);
    }

    /** After a forward, the permits that a request already has are for a handler that has run. */
    private static boolean isFirstDispatch(HttpServletRequest request) {
        return request.getDispatcherType() == DispatcherType.REQUEST;
    }

    /** If the request is not admitted, {@code earlier} is refunded, unless it is null. */
    private boolean admit(HttpServletRequest request, HttpServletResponse response, String resource,
            Permit earlier) throws IOException, ServletException {
        Exchange exchange = Exchange.of(request);
        Object keys = settings.key.apply(request);
        // A request counts once for the system rule, however many names it has.
        Call call = (exchange.isAdmittedBy(engine) ? INBOUND_AGAIN : INBOUND)
                .withKeys(keys instanceof Object[] several ? several : new Object[] {keys});
        exchange.scope = new Scope(
                resource, settings.origin.apply(request), settings.priority.apply(request));
        exchange.scope.open();
        try {
            Permit permit = engine.guard(resource).acquire(call);
            exchange.hold(engine, resource, permit);
            if (!settings.quotaHeaders.isEmpty()) {
                exchange.quotaHeaders.after(permit, settings.quotaHeaders)
                        .forEach(response::setHeader);
            }
            permit.warnOfIdleTimeout("Give the handler's own calls a timeout");
            return true;
        } catch (RejectedException refusal) {
            turnAway(request, earlier);
            refuse(request, response, refusal);
        } catch (EngineException unable) {
            turnAway(request, earlier);
            Answers.send(response, Http.problem(unable));
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw new ServletException(interrupted);
        }
        return false;
    }

    private static void turnAway(HttpServletRequest request, Permit earlier) {
        refund(earlier);
        if (isFirstDispatch(request)) {
            request.setAttribute(TURNED_AWAY, true);
        }
    }

    private static void refund(Permit permit) {
        try {
            if (permit != null) {
                permit.charge(0);
            }
        } catch (EngineException | IllegalStateException isOver) {
            // The engine is closed or the call has ended, and the refusal must still go out.
        }
    }

    /**
     * The same for a route that has several names, in order. The last is the entrance, and to
     * charge its permit is to charge them all.
     */
    public boolean admit(HttpServletRequest request, HttpServletResponse response,
            List<String> resources) throws IOException, ServletException {
        Exchange exchange = Exchange.ongoing(request);
        Permit earlier = null;
        for (String resource : resources) {
            if (exchange == null || exchange.permitOf(engine, resource) != null) {
                continue;
            }
            if (!admit(request, response, resource, earlier)) {
                return false;
            }
            Permit permit = exchange.permitOf(engine, resource);
            if (earlier != null) {
                Http.chargeTogether(permit, earlier);
            }
            earlier = permit;
        }
        return true;
    }

    /**
     * Answers a refusal or a timeout that came out of a handler, as the filter does for those that
     * reach it.
     *
     * @return false if the error is neither, or the response has begun
     */
    public boolean answer(HttpServletRequest request, HttpServletResponse response, Throwable error)
            throws IOException, ServletException {
        Optional<RejectedException> refusal = RejectedException.in(error);
        if (refusal.isEmpty() && TimedOutException.in(error).isEmpty() || response.isCommitted()) {
            return false;
        }
        Answers.clear(response);
        if (refusal.isPresent()) {
            refuse(request, response, refusal.get());
        } else {
            Answers.send(response, Http.timedOut());
        }
        return true;
    }

    /** The request's permit, to {@link Permit#charge} its true cost. The filter ends it. */
    public static Optional<Permit> permit(HttpServletRequest request) {
        return Optional.ofNullable(Exchange.of(request)).map(Exchange::permitOfEntrance);
    }

    /**
     * Tells of an error that a framework has answered itself. If it was a refusal, a malformed
     * request or a client that left, the status that it got does not count as a failure.
     */
    public static void noteAnswered(HttpServletRequest request, Throwable error) {
        Exchange exchange = Exchange.of(request);
        if (exchange != null) {
            exchange.noteAnswered(error);
        }
    }

    /** Has the request count as a response of this status does, whichever status it is sent. */
    public static void countAs(HttpServletRequest request, int status) {
        Exchange exchange = Exchange.of(request);
        if (exchange != null) {
            exchange.countedStatus = status;
        }
    }

    private void refuse(HttpServletRequest request, HttpServletResponse response,
            RejectedException refusal) throws IOException, ServletException {
        noteAnswered(request, refusal);
        response.setStatus(Http.status(refusal));
        Http.retryAfterSeconds(refusal).ifPresent(
                seconds -> response.setHeader("Retry-After", Long.toString(seconds)));
        Exchange exchange = Exchange.of(request);
        (exchange == null ? new QuotaHeaders() : exchange.quotaHeaders)
                .after(refusal, settings.quotaHeaders).forEach(response::setHeader);
        settings.responder.respond(request, response, refusal);
    }
}

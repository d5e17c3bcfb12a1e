package resilience.servlet;

import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.function.Predicate;
import resilience.ClientWaits;
import resilience.Engine;
import resilience.Fault;
import resilience.Http;
import resilience.Permit;
import resilience.QuotaHeaders;
import resilience.RejectedException;
import resilience.Scope;

/** A request on its way through the filter, which ends its permits when its response ends. */
final class Exchange implements AsyncListener {
    private static final String ATTRIBUTE = Exchange.class.getName();

    /** A request that is forwarded passes the rules of each handler, and has a permit of each. */
    private record Held(Engine engine, String resource, Permit permit, Held earlier) {}

    final QuotaHeaders quotaHeaders = new QuotaHeaders();
    final ClientWaits waits = new ClientWaits();
    /** Null until it is admitted. */
    volatile Scope scope;
    /** 0 unless it is to count in place of the response's status. */
    volatile int countedStatus;

    private final HttpServletResponse response;
    private volatile Held latest;
    /** Null unless an error has said more than the status does. */
    private volatile Fault fault;
    /** Null, or the resource whose refusal came out of the handler. */
    private volatile String refuser;
    private volatile boolean hasEnded;

    Exchange(ServletRequest request, HttpServletResponse response) {
        this.response = response;
        request.setAttribute(ATTRIBUTE, this);
    }

    /** Null if the request has not passed a filter of ours. */
    static Exchange of(ServletRequest request) {
        return request.getAttribute(ATTRIBUTE) instanceof Exchange exchange ? exchange : null;
    }

    void hold(Engine engine, String resource, Permit permit) {
        latest = new Held(engine, resource, permit, latest);
        waits.add(permit);
    }

    /** Whether this engine's system rules have counted the request. */
    boolean isAdmittedBy(Engine engine) {
        return find(held -> held.engine == engine) != null;
    }

    /** Null if the request has not been admitted to this resource. */
    Permit permitOf(Engine engine, String resource) {
        return find(held -> held.engine == engine && held.resource.equals(resource));
    }

    /** Null if the request has not been admitted to its entrance. */
    Permit permitOfEntrance() {
        return scope == null ? null : find(held -> held.resource.equals(scope.entrance()));
    }

    private Permit find(Predicate<Held> isWanted) {
        Held held = latest;
        while (held != null && !isWanted.test(held)) {
            held = held.earlier;
        }
        return held == null ? null : held.permit;
    }

    /** Notes an error that the application has answered, so that its status stands for the rest. */
    void noteAnswered(Throwable error) {
        Fault found = Fault.of(error, false);
        if (found != Fault.SERVICE) {
            note(found, error);
        }
    }

    /** Notes an error that the container will answer, after the filter has returned. */
    void noteThrown(Throwable error) {
        note(Fault.of(error, response.isCommitted()), error);
    }

    private void note(Fault found, Throwable error) {
        refuser = RejectedException.in(error).map(RejectedException::resource).orElse(null);
        fault = found;
    }

    /** A PrintWriter keeps quiet about a client that has left, until it is asked. */
    void checkWriter() throws IOException {
        if (fault != null || latest == null || !response.isCommitted()
                || response.getStatus() != HttpServletResponse.SC_OK) {
            return;
        }
        try {
            response.getOutputStream();
        } catch (IllegalStateException hasWriter) {
            fault = Io.get(waits, response.getWriter()::checkError) ? Fault.CLIENT_LEFT : null;
        }
    }

    /** Null also once it has ended, as it has when a container includes an error page. */
    static Exchange ongoing(ServletRequest request) {
        Exchange exchange = of(request);
        return exchange == null || exchange.hasEnded ? null : exchange;
    }

    void end() {
        hasEnded = true;
        waits.stop();
        Fault known = fault;
        // The engine matches a refusal with one permit only: the first that reports it.
        Permit probe =
                known == Fault.INNER_REFUSAL ? find(held -> held.resource.equals(refuser)) : null;
        if (probe != null) {
            known.end(probe);
        }
        for (Held held = latest; held != null; held = held.earlier) {
            if (known == null) {
                Http.end(held.permit, countedStatus != 0 ? countedStatus : response.getStatus());
            } else {
                known.end(held.permit);
            }
        }
    }

    @Override
    public void onComplete(AsyncEvent event) {
        end();
    }

    @Override
    public void onError(AsyncEvent event) {
        if (event.getThrowable() instanceof IOException) {
            noteThrown(event.getThrowable());
        }
    }

    @Override
    public void onTimeout(AsyncEvent event) {
        // The container or the application now sets a status, and onComplete judges by that.
    }

    @Override
    public void onStartAsync(AsyncEvent event) {
        // Each new cycle starts with no listeners.
        event.getAsyncContext().addListener(this);
    }
}

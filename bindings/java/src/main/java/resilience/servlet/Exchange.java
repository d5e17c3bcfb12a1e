package resilience.servlet;

import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import resilience.EngineException;
import resilience.Http;
import resilience.Permit;

/** An admitted request, which ends its permit when its response ends. */
final class Exchange implements AsyncListener {
    private final Permit permit;
    private final HttpServletResponse response;
    /** The connection broke, as it does when a client leaves. That says nothing of the service. */
    private volatile boolean isCutOff;

    Exchange(Permit permit, HttpServletResponse response) {
        this.permit = permit;
        this.response = response;
    }

    void serve(HttpServletRequest request, FilterChain chain) throws IOException, ServletException {
        try {
            chain.doFilter(request, response);
            if (request.isAsyncStarted()) {
                // The container tells no listener anything until this dispatch has returned.
                request.getAsyncContext().addListener(this);
                return;
            }
        } catch (IOException error) {
            isCutOff = response.isCommitted();
            end(true);
            throw error;
        } catch (Throwable error) {
            end(true);
            throw error;
        }
        end(false);
    }

    private void end(boolean hasThrown) {
        try {
            if (isCutOff) {
                permit.cancel();
            } else if (hasThrown || Http.isFailure(response.getStatus())) {
                permit.fail();
            } else {
                permit.succeed();
            }
        } catch (EngineException closed) {
            // A response that outlasts the engine at shutdown is not counted, and is still sent.
        }
    }

    @Override
    public void onComplete(AsyncEvent event) {
        end(false);
    }

    @Override
    public void onError(AsyncEvent event) {
        isCutOff = event.getThrowable() instanceof IOException && response.isCommitted();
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

package resilience.servlet;

import resilience.ClientWaits;

/** A wait in non-blocking I/O: from when a stream is not ready until its listener is called. */
final class Unready {
    private final ClientWaits.Wait wait;
    private volatile int callbacks;

    Unready(ClientWaits waits) {
        wait = waits.newWait();
    }

    /** Read it before asking the stream, whose listener another thread may then call at once. */
    int callbacks() {
        return callbacks;
    }

    synchronized void begin(int callbacksSeen) {
        if (callbacks == callbacksSeen) {
            wait.set(true);
        }
    }

    synchronized void end() {
        callbacks++;
        wait.set(false);
    }
}

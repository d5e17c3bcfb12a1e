package resilience.servlet;

import jakarta.servlet.http.HttpServletResponse;
import resilience.ClientWaits;

/** Pauses for the writes of a response that can wait for its client, and spares the others. */
final class Writes {
    /** A container may send this much at once, even if its buffer is larger. */
    private static final int MOST_BUFFERED = 8192;
    private static final int SMALL = 1024;

    final ClientWaits waits;
    /** Such writes never wait, and a flush of ours would be illegal between them. */
    volatile boolean isNonBlocking;

    private final HttpServletResponse response;
    private long written;
    /** What had been written at the latest flush. */
    private long flushed;
    /** The write that completes a response flushes it. */
    private long contentLength = Long.MAX_VALUE;

    Writes(HttpServletResponse response, ClientWaits waits) {
        this.response = response;
        this.waits = waits;
    }

    <E extends Exception> void write(int length, Io.Action<E> write, Io.Action<E> flush) throws E {
        long before = written;
        written += length;
        if (isNonBlocking || written < contentLength
                && written - flushed < Math.min(response.getBufferSize(), MOST_BUFFERED)) {
            write.run();
            return;
        }
        waits.begin();
        try {
            // An empty buffer lets the next small writes go without a pause. To flush any sooner
            // would commit the response.
            if (length < SMALL && written < contentLength && response.isCommitted()) {
                flush.run();
                noteFlush(before);
            }
            write.run();
        } finally {
            waits.end();
        }
    }

    <E extends Exception> void flush(Io.Action<E> flush) throws E {
        if (isNonBlocking) {
            flush.run();
        } else {
            Io.run(waits, flush);
            noteFlush(written);
        }
    }

    private void noteFlush(long upTo) {
        String length = flushed == 0 ? response.getHeader("Content-Length") : null;
        flushed = upTo;
        try {
            contentLength = length == null ? contentLength : Long.parseLong(length);
        } catch (NumberFormatException malformed) {
            // Then the container does not know the length either.
        }
    }
}

package resilience.servlet;

import java.io.BufferedReader;
import java.io.IOException;
import resilience.ClientWaits;

/** A request's body as text, which tells of each wait for it. It buffers nothing itself. */
final class WatchedReader extends BufferedReader {
    final BufferedReader own;
    private final ClientWaits waits;

    WatchedReader(BufferedReader own, ClientWaits waits) {
        super(own, 1);
        this.own = own;
        this.waits = waits;
    }

    @Override
    public int read() throws IOException {
        return own.ready() ? own.read() : Io.get(waits, own::read);
    }

    @Override
    public int read(char[] chars, int offset, int length) throws IOException {
        return length < WatchedInput.SMALL && own.ready()
                ? own.read(chars, offset, length)
                : Io.get(waits, () -> own.read(chars, offset, length));
    }

    @Override
    public String readLine() throws IOException {
        return Io.get(waits, own::readLine);
    }

    @Override
    public long skip(long count) throws IOException {
        return Io.get(waits, () -> own.skip(count));
    }

    @Override
    public boolean ready() throws IOException {
        return own.ready();
    }

    @Override
    public boolean markSupported() {
        return own.markSupported();
    }

    @Override
    public void mark(int limit) throws IOException {
        own.mark(limit);
    }

    @Override
    public void reset() throws IOException {
        own.reset();
    }

    @Override
    public void close() throws IOException {
        Io.run(waits, own::close);
    }
}

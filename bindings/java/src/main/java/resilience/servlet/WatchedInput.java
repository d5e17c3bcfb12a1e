package resilience.servlet;

import jakarta.servlet.ReadListener;
import jakarta.servlet.ServletInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import resilience.ClientWaits;

/** A request's body, which tells of each wait for it. */
final class WatchedInput extends ServletInputStream {
    /** A read below this is too cheap to pause for, if its data has arrived. */
    static final int SMALL = 512;

    final ServletInputStream own;
    private final ClientWaits waits;
    private final Unready unready;
    private volatile boolean hasListener;

    WatchedInput(ServletInputStream own, ClientWaits waits) {
        this.own = own;
        this.waits = waits;
        unready = new Unready(waits);
    }

    private int read(int length, Io<Integer, IOException> read) throws IOException {
        return hasListener || length < SMALL && own.available() > 0
                ? read.run()
                : Io.get(waits, read);
    }

    @Override
    public int read() throws IOException {
        return read(1, own::read);
    }

    @Override
    public int read(byte[] bytes, int offset, int length) throws IOException {
        return read(length, () -> own.read(bytes, offset, length));
    }

    @Override
    public int read(ByteBuffer buffer) throws IOException {
        return read(buffer.remaining(), () -> own.read(buffer));
    }

    @Override
    public int readLine(byte[] bytes, int offset, int length) throws IOException {
        return Io.get(waits, () -> own.readLine(bytes, offset, length));
    }

    @Override
    public int available() throws IOException {
        return own.available();
    }

    @Override
    public boolean markSupported() {
        return own.markSupported();
    }

    @Override
    public void mark(int limit) {
        own.mark(limit);
    }

    @Override
    public void reset() throws IOException {
        own.reset();
    }

    @Override
    public void close() throws IOException {
        unready.end();
        Io.run(waits, own::close);
    }

    @Override
    public boolean isFinished() {
        return own.isFinished();
    }

    @Override
    public boolean isReady() {
        int seen = unready.callbacks();
        boolean isReady = own.isReady();
        if (hasListener && !isReady && !own.isFinished()) {
            unready.begin(seen);
        }
        return isReady;
    }

    @Override
    public void setReadListener(ReadListener listener) {
        int seen = unready.callbacks();
        own.setReadListener(listener == null ? null : new Listener(listener));
        hasListener = true;
        if (!own.isFinished()) {
            unready.begin(seen);
        }
    }

    private final class Listener implements ReadListener {
        private final ReadListener handler;

        Listener(ReadListener handler) {
            this.handler = handler;
        }

        @Override
        public void onDataAvailable() throws IOException {
            unready.end();
            handler.onDataAvailable();
        }

        @Override
        public void onAllDataRead() throws IOException {
            unready.end();
            handler.onAllDataRead();
        }

        @Override
        public void onError(Throwable error) {
            unready.end();
            handler.onError(error);
        }
    }
}

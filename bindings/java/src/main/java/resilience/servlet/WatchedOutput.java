package resilience.servlet;

import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.WriteListener;
import java.io.IOException;
import java.nio.ByteBuffer;

/** A response's body, which tells of each wait for its reader. */
final class WatchedOutput extends ServletOutputStream {
    final ServletOutputStream own;
    private final Writes writes;
    private final Unready unready;
    private final Io.Action<IOException> flush;

    WatchedOutput(ServletOutputStream own, Writes writes, Unready unready) {
        this.own = own;
        this.writes = writes;
        this.unready = unready;
        flush = own::flush;
    }

    @Override
    public void write(int value) throws IOException {
        writes.write(1, () -> own.write(value), flush);
    }

    @Override
    public void write(byte[] bytes, int offset, int length) throws IOException {
        writes.write(length, () -> own.write(bytes, offset, length), flush);
    }

    @Override
    public void write(ByteBuffer buffer) throws IOException {
        writes.write(buffer.remaining(), () -> own.write(buffer), flush);
    }

    /** Containers differ in how they encode it. */
    @Override
    public void print(String text) throws IOException {
        writes.write(String.valueOf(text).length(), () -> own.print(text), flush);
    }

    @Override
    public void flush() throws IOException {
        writes.flush(flush);
    }

    @Override
    public void close() throws IOException {
        writes.flush(own::close);
    }

    @Override
    public boolean isReady() {
        int seen = unready.callbacks();
        boolean isReady = own.isReady();
        if (!isReady && writes.isNonBlocking) {
            unready.begin(seen);
        }
        return isReady;
    }

    @Override
    public void setWriteListener(WriteListener listener) {
        own.setWriteListener(listener == null ? null : new WriteListener() {
            @Override
            public void onWritePossible() throws IOException {
                // Another thread may get here before setWriteListener has returned.
                writes.isNonBlocking = true;
                unready.end();
                listener.onWritePossible();
            }

            @Override
            public void onError(Throwable error) {
                unready.end();
                listener.onError(error);
            }
        });
        writes.isNonBlocking = true;
    }
}

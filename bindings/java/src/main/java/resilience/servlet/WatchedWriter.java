package resilience.servlet;

import java.io.PrintWriter;
import java.util.Locale;

/** A response's body as text, which tells of each wait for its reader. It buffers nothing itself. */
final class WatchedWriter extends PrintWriter {
    final PrintWriter own;
    private final Writes writes;
    private final Io.Action<RuntimeException> flush;

    WatchedWriter(PrintWriter own, Writes writes) {
        super(own);
        this.own = own;
        this.writes = writes;
        flush = own::flush;
    }

    @Override
    public void write(int value) {
        writes.write(1, () -> own.write(value), flush);
    }

    @Override
    public void write(char[] chars, int offset, int length) {
        writes.write(length, () -> own.write(chars, offset, length), flush);
    }

    @Override
    public void write(String text, int offset, int length) {
        writes.write(length, () -> own.write(text, offset, length), flush);
    }

    @Override
    public void println() {
        writes.write(System.lineSeparator().length(), own::println, flush);
    }

    /** A container may format in the response's locale. */
    @Override
    public PrintWriter format(String format, Object... arguments) {
        Io.run(writes.waits, () -> own.format(format, arguments));
        return this;
    }

    @Override
    public PrintWriter format(Locale locale, String format, Object... arguments) {
        Io.run(writes.waits, () -> own.format(locale, format, arguments));
        return this;
    }

    @Override
    public void flush() {
        writes.flush(flush);
    }

    @Override
    public void close() {
        writes.flush(own::close);
    }

    /** It flushes in most containers, but not in all, so the buffer may still be full after it. */
    @Override
    public boolean checkError() {
        return Io.get(writes.waits, own::checkError);
    }
}

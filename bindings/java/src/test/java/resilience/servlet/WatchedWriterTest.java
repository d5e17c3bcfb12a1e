package resilience.servlet;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.Locale;
import org.junit.jupiter.api.Test;
import resilience.ClientWaits;

class WatchedWriterTest {
    @Test
    void itFormatsAsTheContainersOwnWriterDoes() {
        StringWriter text = new StringWriter();
        // Jetty's uses the response's locale.
        PrintWriter german = new PrintWriter(text) {
            @Override
            public PrintWriter format(String format, Object... arguments) {
                return format(Locale.GERMANY, format, arguments);
            }
        };
        new WatchedWriter(german, new Writes(null, new ClientWaits())).printf("%,.2f", 1234.5);
        assertEquals("1.234,50", text.toString());
    }
}

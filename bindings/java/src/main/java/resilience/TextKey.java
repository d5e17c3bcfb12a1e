package resilience;

import static java.nio.charset.StandardCharsets.UTF_8;

/** Sends a call that has one key of text and nothing else. */
final class TextKey {
    private static final int SHORT_LENGTH = 2 * Long.BYTES;
    private static final int ASCII_END = 0x80;

    private TextKey() {}

    /**
     * A short ASCII key, such as an id or an IPv4 address, travels in two longs. An array costs a
     * call from C back into the JVM, which is several times the crossing itself.
     */
    static long ask(long guard, int way, String key) {
        int length = key.length();
        if (length <= SHORT_LENGTH) {
            long head = 0;
            long tail = 0;
            int allBits = 0;
            for (int at = length - 1; at >= 0; at--) {
                char next = key.charAt(at);
                allBits |= next;
                tail = tail << Byte.SIZE | head >>> Long.SIZE - Byte.SIZE;
                head = head << Byte.SIZE | next;
            }
            if (allBits < ASCII_END) {
                return Native.askShortText(guard, way, head, tail, length);
            }
        }
        byte[] bytes = key.getBytes(UTF_8);
        return Native.askBytes(guard, way, bytes, bytes.length);
    }
}

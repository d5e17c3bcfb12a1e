package resilience;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collection;

/** Numbers and texts in one array, which crosses JNI in one copy. convert.h reads it. */
final class Packet {
    private static final VarHandle LONGS =
            MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.nativeOrder());
    private static final int ABSENT_LENGTH = -1;

    private byte[] bytes = new byte[128];
    private int length;

    static byte[] of(String text) {
        return new Packet().text(text).toBytes();
    }

    Packet number(long number) {
        int offset = reserve(Long.BYTES);
        LONGS.set(bytes, offset, number);
        return this;
    }

    /** Null is absent. It is real UTF-8, not JNI's, so that all languages agree on a key. */
    Packet text(String text) {
        return text == null ? number(ABSENT_LENGTH) : bytes(text.getBytes(UTF_8));
    }

    Packet texts(Collection<?> items) {
        Object[] snapshot = items.toArray();
        number(snapshot.length);
        for (Object item : snapshot) {
            text(item.toString());
        }
        return this;
    }

    Packet bytes(byte[] text) {
        int offset = number(text.length).reserve(text.length);
        System.arraycopy(text, 0, bytes, offset, text.length);
        return this;
    }

    byte[] toBytes() {
        return Arrays.copyOf(bytes, length);
    }

    private int reserve(int count) {
        int offset = length;
        length = Math.addExact(length, count);
        if (length > bytes.length) {
            bytes = Arrays.copyOf(bytes, Math.max(length, 2 * bytes.length));
        }
        return offset;
    }
}

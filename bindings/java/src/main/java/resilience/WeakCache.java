package resilience;

import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentMap;

/** One value for each key, for as long as something else holds it. Keys may be without number. */
final class WeakCache<K, V> {
    private final ConcurrentMap<K, Reference<V>> entries = new ConcurrentHashMap<>();

    V get(K key) {
        Reference<V> entry = entries.get(key);
        return entry == null ? null : entry.get();
    }

    /** Returns the key's value, which is {@code fresh} if it had none. */
    V intern(K key, V fresh) {
        Reference<V> added = new WeakReference<>(fresh);
        V value = null;
        while (value == null) {
            value = entries.merge(key, added, (old, same) -> old.refersTo(null) ? same : old).get();
        }
        if (value == fresh) {
            Native.CLEANER.register(fresh, () -> entries.remove(key, added));
        }
        return value;
    }

    List<V> values() {
        return entries.values().stream().map(Reference::get).filter(Objects::nonNull).toList();
    }
}

package resilience;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.RecordComponent;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Refuses a key whose text holds an object's identity, so that no two calls would share it. */
final class KeyText {
    /** A collection can hold itself. */
    private static final int MAX_DEPTH = 8;

    /** {@code printed} has the accessors of a record whose toString() the compiler wrote. */
    private record Form(boolean hasText, boolean isJdk, List<Method> printed) {}

    private static final ClassValue<Form> FORMS = new ClassValue<>() {
        @Override
        protected Form computeValue(Class<?> type) {
            try {
                Method toString = type.getMethod("toString");
                Class<?> owner = toString.getDeclaringClass();
                boolean isGenerated = type.isRecord() && Modifier.isFinal(toString.getModifiers());
                return new Form(owner != Object.class, owner.getName().startsWith("java."),
                        isGenerated ? accessorsOf(type) : List.of());
            } catch (NoSuchMethodException isPrimitiveOrInterface) {
                return new Form(type.isPrimitive(), false, List.of());
            }
        }
    };

    private KeyText() {}

    private static List<Method> accessorsOf(Class<?> record) {
        return Arrays.stream(record.getRecordComponents())
                .filter(part -> !part.getType().isPrimitive() && part.getType() != String.class)
                .map(RecordComponent::getAccessor).filter(Method::trySetAccessible).toList();
    }

    static boolean hasText(Class<?> type) {
        return FORMS.get(type).hasText;
    }

    static String of(Object key) {
        check(key, key, 0);
        return key.toString();
    }

    private static void check(Object key, Object part, int depth) {
        if (part == null || depth > MAX_DEPTH) {
            return;
        }
        Form form = FORMS.get(part.getClass());
        if (!form.hasText) {
            throw new IllegalArgumentException("a " + key.getClass().getTypeName()
                    + " cannot be a key: "
                    + (depth == 0 ? "it" : "the " + part.getClass().getTypeName() + " in it")
                    + " has no toString() of its own. Pass its id");
        }
        for (Method accessor : form.printed) {
            try {
                check(key, accessor.invoke(part), depth + 1);
            } catch (ReflectiveOperationException error) {
                throw new IllegalArgumentException("cannot read the key's " + accessor, error);
            }
        }
        if (form.isJdk) {
            for (Object item : itemsOf(part)) {
                check(key, item, depth + 1);
            }
        }
    }

    private static Collection<?> itemsOf(Object container) {
        if (container instanceof Collection<?> items) {
            return items;
        }
        if (container instanceof Map<?, ?> map) {
            return map.entrySet();
        }
        if (container instanceof Map.Entry<?, ?> entry) {
            return Arrays.asList(entry.getKey(), entry.getValue());
        }
        return container instanceof Optional<?> item ? item.stream().toList() : List.of();
    }
}

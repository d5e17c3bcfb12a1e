package resilience.spring;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.UndeclaredThrowableException;
import java.util.Arrays;
import java.util.List;
import org.springframework.util.ReflectionUtils;

/** Questions about types. They go by name, because the application may not have the library. */
final class Types {
    private Types() {}

    /** Whether the type, or one that it extends or implements, has this name. */
    static boolean isA(Class<?> type, String name) {
        return type != null && (type.getName().equals(name) || isA(type.getSuperclass(), name)
                || Arrays.stream(type.getInterfaces()).anyMatch(parent -> isA(parent, name)));
    }

    static boolean isAny(Class<?> type, List<String> names) {
        return names.stream().anyMatch(name -> isA(type, name));
    }

    /** Its own and its inherited methods, without those that are overridden. */
    static List<Method> methodsOf(Class<?> type) {
        return Arrays.stream(ReflectionUtils.getUniqueDeclaredMethods(
                type, ReflectionUtils.USER_DECLARED_METHODS)).toList();
    }

    /** A private field's value. Null if there is no such field, as in another version of Spring. */
    static Object field(Object owner, String name) {
        return field(owner.getClass(), owner, name);
    }

    /** The same, for a field that a subclass may hide with one of its own. */
    static Object field(Class<?> type, Object owner, String name) {
        Field field = ReflectionUtils.findField(type, name);
        return field != null && field.trySetAccessible()
                ? ReflectionUtils.getField(field, owner)
                : null;
    }

    /** What to throw for something that was caught. An Error is thrown at once. */
    static Exception toException(Throwable thrown) {
        if (thrown instanceof Error error) {
            throw error;
        }
        return thrown instanceof Exception exception
                ? exception
                : new UndeclaredThrowableException(thrown);
    }
}

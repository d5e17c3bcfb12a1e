package resilience.spring;

import java.lang.invoke.MethodHandles;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** A method that {@link Guarded#fallback()} names, and the causes that it is for. */
record FallbackMethod(Method method, Class<? extends Exception> causeType, boolean takesArguments,
        boolean takesCause) {

    /** Those that fit a guarded method, with the narrowest causes first. */
    static List<FallbackMethod> find(String name, Method guarded, Class<?> beanType) {
        List<FallbackMethod> found = new ArrayList<>();
        for (Method method : Types.methodsOf(beanType)) {
            if (method.getName().equals(name) && !method.equals(guarded)
                    && ClassUtils.isAssignable(guarded.getReturnType(), method.getReturnType())) {
                FallbackMethod fallback = fit(method, guarded.getParameterTypes());
                if (fallback != null) {
                    ReflectionUtils.makeAccessible(method);
                    found.add(fallback);
                }
            }
        }
        found.sort(Comparator.comparingInt(FallbackMethod::depth)
                .thenComparingInt(fallback -> fallback.method.getParameterCount())
                .thenComparing(FallbackMethod::takesCause).reversed());
        return found;
    }

    private static FallbackMethod fit(Method method, Class<?>[] wanted) {
        Class<?>[] types = method.getParameterTypes();
        if (types.length == 0 || Arrays.equals(types, wanted)) {
            return new FallbackMethod(method, Exception.class, types.length != 0, false);
        }
        Class<?> last = types[types.length - 1];
        Class<?> cause = last == Throwable.class ? Exception.class : last;
        Class<?>[] rest = Arrays.copyOf(types, types.length - 1);
        boolean takesArguments = rest.length != 0;
        if (!Exception.class.isAssignableFrom(cause)
                || takesArguments && !Arrays.equals(rest, wanted)) {
            return null;
        }
        return new FallbackMethod(method, cause.asSubclass(Exception.class), takesArguments, true);
    }

    private int depth() {
        int depth = 0;
        for (Class<?> type = causeType; type != Exception.class; type = type.getSuperclass()) {
            depth++;
        }
        return depth;
    }

    Object invoke(Object bean, Object[] arguments, Exception cause) throws Exception {
        Object[] given = Arrays.copyOf(
                takesArguments ? arguments : new Object[0], method.getParameterCount());
        if (takesCause) {
            given[given.length - 1] = cause;
        }
        try {
            if (method.isDefault() && Proxy.isProxyClass(bean.getClass())) {
                // A generated client can run a default method only if its interface is public.
                Class<?> owner = method.getDeclaringClass();
                return MethodHandles.privateLookupIn(owner, MethodHandles.lookup())
                        .unreflectSpecial(method, owner).asFixedArity().bindTo(bean)
                        .invokeWithArguments(given);
            }
            return method.invoke(bean, given);
        } catch (Throwable thrown) {
            throw Types.toException(
                    thrown instanceof InvocationTargetException ? thrown.getCause() : thrown);
        }
    }
}

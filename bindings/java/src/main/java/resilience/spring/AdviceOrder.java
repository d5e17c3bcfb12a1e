package resilience.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.function.Predicate;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.interceptor.AsyncExecutionInterceptor;
import org.springframework.aop.interceptor.ExposeInvocationInterceptor;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;

/**
 * Puts a guarded method's advice in order: security, cache, {@code @Async}, the guard,
 * transactions. Spring gives the last four one precedence, so it would go by the order of
 * configuration classes.
 *
 * <p>Only {@code @Async} and transactions move, and only inwards. So no cache ever comes to answer
 * before an application's own check.
 */
final class AdviceOrder {
    private static final List<String> CACHES = List.of(
            "org.springframework.cache.interceptor.CacheInterceptor",
            "org.springframework.cache.jcache.interceptor.JCacheInterceptor");
    private static final String TRANSACTIONS =
            "org.springframework.transaction.interceptor.TransactionInterceptor";

    private AdviceOrder() {}

    static boolean isAsync(Object advice) {
        return advice instanceof AsyncExecutionInterceptor;
    }

    /** The chain, outermost first, with the guard in its place. */
    static List<Object> arrange(List<Object> original, GuardedMethod guard) {
        List<Object> chain = new ArrayList<>(original);
        List<Object> hop = take(chain, AdviceOrder::isAsync);
        // A transaction that was ordered outside a check is there to roll back on a denial.
        int checked = after(chain, AdviceOrder::isSecurity);
        int cached = Math.max(checked, after(chain, advice -> isOneOf(advice, CACHES)));
        List<Object> inner = take(chain.subList(checked, cached), AdviceOrder::isTransaction);
        int hopAt = cached - inner.size();
        int guardAt = hopAt;
        while (inner.isEmpty() && guardAt < chain.size() && !isTransaction(chain.get(guardAt))) {
            guardAt++;
        }

        // Aspects find their invocation in a thread-local, so each new thread needs it set again.
        List<Object> exposure = chain.contains(ExposeInvocationInterceptor.INSTANCE)
                ? List.of(ExposeInvocationInterceptor.INSTANCE)
                : List.of();
        inner.addAll(0, exposure);
        inner.add(0, (MethodInterceptor) call -> guard.invoke((ProxyMethodInvocation) call));
        chain.addAll(guardAt, inner);
        if (!hop.isEmpty()) {
            hop.set(0, AsyncHop.leave((MethodInterceptor) hop.get(0), guard.answersRefusals()));
            hop.add((MethodInterceptor) AsyncHop::arrive);
            hop.addAll(exposure);
            chain.addAll(hopAt, hop);
        }
        if (guard.hasFallback()) {
            bypassCaches(chain, guard);
        }
        return chain;
    }

    private static void bypassCaches(List<Object> chain, GuardedMethod guard) {
        for (int at = chain.size() - 1; at >= 0; at--) {
            if (isOneOf(chain.get(at), CACHES) && !onlyEvicts(chain.get(at), guard.method)) {
                chain.add(at + 1,
                        (MethodInterceptor) call -> CacheBypass.hide(call, guard.returnType));
                chain.add(at,
                        (MethodInterceptor) call -> CacheBypass.restore(call, guard.returnType));
            }
        }
    }

    /** Work that fell back at its timeout may yet have changed the data, so the eviction stays. */
    private static boolean onlyEvicts(Object cache, Method method) {
        Collection<CacheOperation> operations = cache instanceof CacheInterceptor own
                ? own.getCacheOperationSource()
                        .getCacheOperations(method, method.getDeclaringClass())
                : null;
        return operations != null
                && operations.stream().allMatch(CacheEvictOperation.class::isInstance);
    }

    private static boolean isSecurity(Object advice) {
        Class<?> type = advice.getClass();
        return type.getName().startsWith("org.springframework.security.") || Types.isA(type,
                "org.springframework.security.authorization.method.AuthorizationAdvisor");
    }

    private static boolean isTransaction(Object advice) {
        return Types.isA(advice.getClass(), TRANSACTIONS);
    }

    private static boolean isOneOf(Object advice, List<String> names) {
        return Types.isAny(advice.getClass(), names);
    }

    private static List<Object> take(List<Object> chain, Predicate<Object> test) {
        List<Object> taken = new ArrayList<>(chain.stream().filter(test).toList());
        chain.removeIf(test);
        return taken;
    }

    /** The position just after the last that passes the test, or zero. */
    private static int after(List<Object> chain, Predicate<Object> test) {
        int end = chain.size();
        while (end > 0 && !test.test(chain.get(end - 1))) {
            end--;
        }
        return end;
    }
}

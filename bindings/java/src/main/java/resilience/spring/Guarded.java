package resilience.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes each call of a bean's method a protected call. It needs the Spring Boot starter or {@link
 * EnableGuards}. On a class it covers the public methods, and on an interface the abstract ones.
 *
 * <p>A method that returns a CompletionStage, a CompletableFuture, a Mono, a Flux, a Callable or a
 * DeferredResult is guarded until that work ends.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.TYPE})
public @interface Guarded {
    /**
     * The resource, which may hold placeholders. By default it is the type's simple name, a dot and
     * the method's name.
     */
    String value() default "";

    /**
     * The name of a method of the same bean, to run after a refusal, a timeout or a failure. It
     * takes this method's parameters or none, and then the cause if it likes. Of several with the
     * name, the one with the closest type of cause is run.
     */
    String fallback() default "";

    /**
     * The type of another bean to look for the fallback in. Unless {@link #fallback} names it, it
     * has this method's name, as in the fallback class of a Feign client.
     */
    Class<?> fallbackClass() default void.class;

    /** Errors that count as neutral and go straight to the caller, with no retry or fallback. */
    Class<? extends Exception>[] ignoreExceptions() default {};

    /** Errors after which the method is safe to repeat. No others are retried. */
    Class<? extends Exception>[] retryOn() default {};

    /** Runs the method as a {@link resilience.Command}, so that a timeout frees its caller. */
    boolean pooled() default false;

    /** Marks its calls as coming from outside, so that system rules apply. */
    boolean inbound() default false;

    /** Opens a {@link resilience.Scope} with this entrance, for the call and those it makes. */
    String entrance() default "";

    /** Marks a parameter as one of the call's keys, which are numbered in order from 0. */
    @Documented
    @Retention(RetentionPolicy.RUNTIME)
    @Target(ElementType.PARAMETER)
    @interface Key {}

    /** Marks the parameter that names the caller. */
    @Documented
    @Retention(RetentionPolicy.RUNTIME)
    @Target(ElementType.PARAMETER)
    @interface Origin {}
}

package resilience;

/** Like a Callable, for work that wants to know its deadline. */
@FunctionalInterface
public interface Work<T> {
    /** Makes one attempt. */
    T run(Attempt attempt) throws Exception;
}

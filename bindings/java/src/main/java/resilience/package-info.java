/**
 * Rate limits, circuit breakers, bulkheads, load shedding, timeouts, retries and fallbacks. Start
 * from {@link resilience.Engine}. Everything here may be used from any thread.
 */
package resilience;

/**
 * Spring Boot's auto-configuration of an engine, of guarded requests and clients, and of meters.
 */
package resilience.boot;

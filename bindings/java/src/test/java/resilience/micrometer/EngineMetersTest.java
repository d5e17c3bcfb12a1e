package resilience.micrometer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.config.MeterFilter;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import resilience.Guard;
import resilience.Permit;
import resilience.Rig;
import resilience.Rule;

class EngineMetersTest extends Rig {
    private final MeterRegistry registry = new SimpleMeterRegistry();

    @Test
    void eachMeterIsASeriesOfThePrometheusText() {
        Guard guard = guard(Rule.breaker("r").with("consecutive_errors", 2));
        new EngineMeters(engine).bindTo(registry);
        Permit held = guard.enter();
        guard.enter().fail();
        clock.advance(millis(30));
        held.fail();
        for (int call = 0; call < 3; call++) {
            assertEquals(0, guard.protect().fallback(cause -> 0).get(() -> 1));
        }
        System.gc();

        List<String> lines = Arrays.asList(engine.prometheus().split("\n"));
        int compared = 0;
        for (Meter meter : registry.getMeters()) {
            if (meter instanceof FunctionCounter || meter instanceof Gauge) {
                String name = (meter.getId().getName().replace('.', '_')
                        + (meter instanceof Gauge ? "{" : "_total{"))
                        .replace("histogram_total", "seconds_bucket");
                String value = "} " + (long) meter.measure().iterator().next().getValue();
                assertTrue(lines.stream()
                        .anyMatch(line -> line.startsWith(name) && line.endsWith(value)
                        && meter.getId().getTags().stream().allMatch(
                                tag -> line.contains(tag.getKey() + "=\"" + tag.getValue()
                                        + "\""))),
                        meter.getId() + value);
                compared++;
            }
        }
        assertEquals(47, compared);
        var timer = registry.get("resilience.call.duration").functionTimer();
        assertEquals(List.of(2.0, 30.0),
                List.of(timer.count(), timer.totalTime(TimeUnit.MILLISECONDS)));
    }

    @Test
    void laterGuardsGetMetersThatOutlastTheEngineUntilClosed() {
        try (EngineMeters meters =
                new EngineMeters(engine, resource -> !resource.startsWith("user/"))) {
            meters.bindTo(registry);
            engine.guard("later").allow();
            engine.guard("user/7").allow();
            FunctionCounter admissions = registry.get("resilience.admissions").functionCounter();
            assertEquals(1, registry.get("resilience.admissions").meters().size());
            assertEquals(1, admissions.count());
            engine.close();
            assertEquals(1, admissions.count());
        }
        assertEquals(List.of(), registry.getMeters());
    }

    @Test
    void everyGuardHasMetersAndNamesWithoutNumberDoNotFillTheRegistry() throws Exception {
        registry.config().meterFilter(MeterFilter.denyUnless(
                meter -> meter.getName().equals("resilience.admissions")));
        new EngineMeters(engine, resource -> true, 10).bindTo(registry);
        List<Guard> used = new ArrayList<>();
        for (int host = 0; host < 1100; host++) {
            used.add(engine.guard("host-" + host));
            used.get(host).allow();
        }
        System.gc();
        assertEquals(1100, registry.get("resilience.admissions").functionCounters().stream()
                .mapToDouble(FunctionCounter::count).sum());

        used.subList(1, used.size()).clear();
        while (registry.getMeters().size() > 11) {
            System.gc();
            Thread.sleep(10);
        }
        used.get(0).allow();
        engine.guard("host-1").allow();
        assertEquals(List.of(2.0, 2.0, 1.0), Stream.of("host-0", "host-1", "host-1099")
                .map(name -> registry.get("resilience.admissions").tag("resource", name))
                .map(search -> search.functionCounter().count()).toList());
    }
}

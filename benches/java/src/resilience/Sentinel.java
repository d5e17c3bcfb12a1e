package resilience;

import com.alibaba.csp.sentinel.Entry;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.RuleConstant;
import com.alibaba.csp.sentinel.slots.block.degrade.DegradeRule;
import com.alibaba.csp.sentinel.slots.block.degrade.DegradeRuleManager;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRuleManager;
import com.alibaba.csp.sentinel.slots.clusterbuilder.ClusterBuilderSlot;
import java.util.List;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Setup;

/** A rate limit, a limit on threads and a breaker. */
public class Sentinel extends Warmed {
    @Setup
    public void load() {
        loadRules("r");
    }

    static void loadRules(String name) {
        FlowRuleManager.loadRules(List.of(new FlowRule(name).setCount(Load.HUGE_RATE),
                new FlowRule(name).setGrade(RuleConstant.FLOW_GRADE_THREAD).setCount(Load.SEATS)));
        DegradeRuleManager.loadRules(List.of(new DegradeRule(name)
                .setGrade(RuleConstant.DEGRADE_GRADE_EXCEPTION_RATIO).setCount(0.5)
                .setTimeWindow(5)));
    }

    static boolean hasCounted(String name) {
        return ClusterBuilderSlot.getClusterNode(name).totalSuccess() > 0;
    }

    @Benchmark
    public Integer guarded(Load load) throws BlockException {
        Entry entry = SphU.entry("r");
        try {
            return load.work().get();
        } finally {
            entry.exit();
        }
    }
}

package resilience;

import com.alibaba.csp.sentinel.Entry;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.RuleConstant;
import com.alibaba.csp.sentinel.slots.block.degrade.DegradeRule;
import com.alibaba.csp.sentinel.slots.block.degrade.DegradeRuleManager;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRuleManager;
import java.util.List;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Setup;

/** A rate limit, a limit on threads and a breaker. */
public class Sentinel extends Warmed {
    @Setup
    public void load() {
        FlowRuleManager.loadRules(List.of(new FlowRule("r").setCount(Load.HUGE_RATE),
                new FlowRule("r").setGrade(RuleConstant.FLOW_GRADE_THREAD).setCount(Load.SEATS)));
        DegradeRuleManager.loadRules(List.of(new DegradeRule("r")
                .setGrade(RuleConstant.DEGRADE_GRADE_EXCEPTION_RATIO).setCount(0.5)
                .setTimeWindow(5)));
    }

    @Benchmark
    public Integer guarded() throws BlockException {
        Entry entry = SphU.entry("r");
        try {
            return Load.work();
        } finally {
            entry.exit();
        }
    }
}

import com.alibaba.csp.sentinel.AsyncEntry;
import com.alibaba.csp.sentinel.EntryType;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.Tracer;
import com.alibaba.csp.sentinel.context.ContextUtil;
import com.alibaba.csp.sentinel.init.InitExecutor;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import java.nio.charset.StandardCharsets;
import java.util.Scanner;

/**
 * A service on Sentinel. Each line of input is a call: its resource, origin, key, and one of
 * succeed, fail and hold. Each line of output says whether one was admitted.
 */
final class Service {
    private Service() {}

    public static void main(String[] arguments) {
        InitExecutor.doInit();
        Scanner input = new Scanner(System.in, StandardCharsets.UTF_8);
        while (input.hasNextLine()) {
            String[] words = input.nextLine().split("\t");
            System.out.println(call(words[0], words[1], words[2], words[3]));
        }
        System.exit(0);
    }

    private static boolean call(String resource, String origin, String key, String ending) {
        ContextUtil.enter("calls", origin);
        try {
            AsyncEntry entry = SphU.asyncEntry(resource, EntryType.OUT, 1, key);
            if (ending.equals("fail")) {
                Tracer.traceEntry(new IllegalStateException(), entry);
            }
            if (!ending.equals("hold")) {
                entry.exit(1, key);
            }
            return true;
        } catch (BlockException refused) {
            return false;
        } finally {
            ContextUtil.exit();
        }
    }
}

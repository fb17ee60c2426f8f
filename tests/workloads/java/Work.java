import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** What the Java workloads share. Each prints what it measured as lines of "name number". */
public final class Work {
    public static final long MILLISECOND = 1_000_000;
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    public static volatile long sink;

    private Work() {}

    public static long threadNs() {
        return THREADS.getCurrentThreadCpuTime();
    }

    public static void tell(String name, long value) {
        System.out.println(name + " " + value);
    }

    /** Small enough to be inlined, and otherwise mostly prologue and epilogue. */
    public static long step(long state) {
        return state * 6364136223846793005L + (state >>> 7); // the inlined line
    }
}

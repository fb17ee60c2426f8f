/** The template of the jobs of Churn. */
public final class Job00000 implements Runnable {
    private static long work00000(long state) {
        for (int turn = 0; turn < 2000; turn++) {
            state = state * 31 + (state >>> 5);
        }
        return state;
    }

    @Override
    public void run() {
        // Linking the classes that it uses takes a while, and is left out on both sides.
        long before = Churn.workNs;
        long start = Work.threadNs();
        long used = 0;
        while (used < 20 * Work.MILLISECOND) {
            for (int call = 0; call < 20; call++) {
                Work.sink = work00000(used);
            }
            used = Work.threadNs() - start;
        }
        Churn.workNs = before + used;
    }
}

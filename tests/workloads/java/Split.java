import java.io.IOException;
import java.util.Random;

/** Split MILLISECONDS [wait]: gives three quarters of its time to `heavy` and one to `light`. */
public final class Split {
    private Split() {}

    static long heavy(long state, int turns) {
        for (int turn = 0; turn < turns; turn++) {
            state = Work.step(state); // the calling line
        }
        return state;
    }

    static long light(long state, int turns) {
        for (int turn = 0; turn < turns; turn++) {
            state = Work.step(state);
        }
        return state;
    }

    public static void main(String[] arguments) throws IOException {
        Work.threadNs();
        if (arguments.length > 1) {
            Work.tell("ready", 1);
            System.in.read();
        }
        Random random = new Random(1);
        long heavyNs = 0;
        long lightNs = 0;
        long limit = Long.parseLong(arguments[0]) * Work.MILLISECOND;
        while (heavyNs + lightNs < limit) {
            int turns = 100_000 + random.nextInt(100_000);
            long start = Work.threadNs();
            Work.sink = heavy(start, 3 * turns);
            long middle = Work.threadNs();
            Work.sink = light(middle, turns);
            heavyNs += middle - start;
            lightNs += Work.threadNs() - middle;
        }
        Work.tell("heavy_ns", heavyNs);
        Work.tell("light_ns", lightNs);
    }
}

import java.util.function.LongSupplier;

/** Spins below each kind of Java frame that is hard to unwind. Its argument is a build of jni.c. */
public final class Awkward {
    private static final long EACH_NS = 300 * Work.MILLISECOND;

    interface Shape {
        long area(long state);
    }

    static final class Square implements Shape {
        @Override
        public long area(long state) {
            return state * state + 1;
        }
    }

    static class Base {
        long size() {
            return 1;
        }
    }

    static final class Derived extends Base {
        @Override
        long size() {
            return 2;
        }
    }

    private Awkward() {}

    static long spin() {
        // A virtual thread has no CPU clock.
        long start = System.nanoTime();
        long state = start;
        while (System.nanoTime() - start < EACH_NS) {
            for (int turn = 0; turn < 100_000; turn++) {
                state = Work.step(state);
            }
        }
        return state;
    }

    static native void throughNative();

    static void calledBack() {
        Work.sink = spin();
    }

    static void withLambda() {
        LongSupplier lambda = () -> spin();
        Work.sink = lambda.getAsLong();
    }

    /** Calls through an interface with three targets, which takes a dispatch stub. */
    static void withDispatch() {
        Shape[] shapes = {new Square(), state -> state + 3, state -> state ^ 5};
        long state = 1;
        for (long start = Work.threadNs(); Work.threadNs() - start < EACH_NS; ) {
            for (int turn = 0; turn < 100_000; turn++) {
                state = shapes[turn % 3].area(state);
            }
        }
        Work.sink = state;
    }

    static void withCopies() {
        byte[] from = new byte[1 << 16];
        byte[] to = new byte[1 << 16];
        for (long start = Work.threadNs(); Work.threadNs() - start < EACH_NS; ) {
            for (int turn = 0; turn < 1000; turn++) {
                System.arraycopy(from, 0, to, 0, turn % 2 == 0 ? 100 : from.length);
            }
        }
    }

    /** Not inlined, by a flag. Loading a subclass deoptimizes its caller while that is waiting. */
    static void invalidate(boolean now) {
        if (now) {
            Work.sink = new Derived().size();
            Work.sink = spin();
        }
    }

    static long deoptimized(Base base, boolean now) {
        invalidate(now); // the waiting line
        return base.size();
    }

    static void withDeoptimization() {
        Base base = new Base();
        for (long start = Work.threadNs(); Work.threadNs() - start < EACH_NS; ) {
            for (int turn = 0; turn < 10_000; turn++) {
                Work.sink = deoptimized(base, false);
            }
        }
        deoptimized(base, true);
    }

    public static void main(String[] arguments) throws InterruptedException {
        System.load(arguments[0]);
        throughNative();
        withLambda();
        withDispatch();
        withCopies();
        withDeoptimization();
        Thread thread = new Thread(Awkward::calledBack, "a thread with a long name, \u00e9\u4e16");
        thread.start();
        thread.join();
    }
}

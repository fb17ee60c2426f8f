/** Spins in a virtual thread: below frames that never left the stack, and below some that did. */
public final class Virtual {
    private Virtual() {}

    static void beforeYield() {
        Work.sink = Awkward.spin();
    }

    static void afterYield() {
        Work.sink = Awkward.spin();
    }

    static void descend(int depth) {
        if (depth > 0) {
            descend(depth - 1);
        } else {
            beforeYield();
            Thread.yield();
            afterYield();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Runnable task = () -> descend(200);
        Object thread = Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        ((Thread) thread).join();
    }
}

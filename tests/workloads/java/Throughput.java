import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * Throughput LIBRARY: keeps the load of Database going, and answers each line of input with a
 * number. "measure MILLISECONDS" gives the transactions a second. Any other line is a command for
 * async-profiler, whose native library is the argument.
 */
public final class Throughput {
    private Throughput() {}

    public static void main(String[] arguments) throws Exception {
        Database.start(2, Long.MAX_VALUE);
        Class<?> api = Class.forName("one.profiler.AsyncProfiler");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            long start = System.nanoTime();
            long before = Database.TRANSACTIONS.sum();
            if (line.startsWith("measure ")) {
                Thread.sleep(Long.parseLong(line.substring("measure ".length())));
            } else {
                Object profiler = api.getMethod("getInstance", String.class).invoke(null, arguments[0]);
                api.getMethod("execute", String.class).invoke(profiler, line);
            }
            System.out.println(1e9 * (Database.TRANSACTIONS.sum() - before) / (System.nanoTime() - start));
        }
        System.exit(0);
    }
}

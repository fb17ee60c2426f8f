import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * Churn FIRST JOBS: runs numbered jobs, each a class of its own that is unloaded right afterwards.
 * They all have one shape, so they take each other's addresses. Four in a row even have one class
 * name. A job's thread and its method bear its number, by which a stack can be checked.
 */
public final class Churn extends ClassLoader {
    public static volatile long workNs;

    private Runnable job(String template, String className, int number) throws ReflectiveOperationException {
        String text = template.replace("Job00000", className).replace("work00000", "work" + number);
        byte[] bytes = text.getBytes(StandardCharsets.ISO_8859_1);
        return (Runnable) defineClass(className, bytes, 0, bytes.length).getConstructor().newInstance();
    }

    public static void main(String[] arguments) throws Exception {
        // The first reading of the clock loads classes, which no job should pay for.
        Work.threadNs();
        byte[] bytes = Files.readAllBytes(Paths.get("Job00000.class"));
        String template = new String(bytes, StandardCharsets.ISO_8859_1);
        int first = Integer.parseInt(arguments[0]);
        for (int number = first; number < first + Integer.parseInt(arguments[1]); number++) {
            String name = Integer.toString(number);
            Thread thread = new Thread(new Churn().job(template, "Job" + (number - number % 4), number), name);
            thread.start();
            thread.join();
            thread = null;
            System.gc();
        }
        Work.tell("work_ns", workNs);
        Work.tell("unloaded", ManagementFactory.getClassLoadingMXBean().getUnloadedClassCount());
    }
}

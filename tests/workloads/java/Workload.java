import java.lang.management.ManagementFactory;
import java.util.Locale;

/**
 * Runs a step many times, and prints the JVM's own account of that as JSON.
 *
 * <pre>
 * java NAME STEPS           so many steps
 * java NAME serve SECONDS   warms up, says "ready", works after a line of input, ends with the input
 * </pre>
 */
final class Workload {
    static volatile Object sink;

    static void run(String[] args, Runnable step) throws Exception {
        boolean serves = args[0].equals("serve");
        if (serves) {
            repeat(step, Long.MAX_VALUE, 1);
            collections();
            allocated();
            System.out.println("ready");
            System.in.read();
        }
        long began = System.nanoTime();
        long bytes = serves ? allocated() : 0, collections = serves ? collections() : 0;
        long steps = serves
            ? repeat(step, Long.MAX_VALUE, Double.parseDouble(args[1]))
            : repeat(step, Long.parseLong(args[0]), 1e6);
        double seconds = (System.nanoTime() - began) / 1e9;
        System.out.println(String.format(Locale.ROOT,
            "{\"steps\": %d, \"elapsed_s\": %f, \"bytes\": %d, \"collections\": %d}",
            steps, seconds, allocated() - bytes, collections() - collections));
        if (serves) {
            System.in.readAllBytes();
        }
    }

    private static long repeat(Runnable step, long most, double seconds) {
        long end = System.nanoTime() + (long) (seconds * 1e9), steps = 0;
        for (; steps < most && System.nanoTime() < end; steps++) {
            step.run();
        }
        return steps;
    }

    private static long allocated() {
        var threads = (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
        return threads.getCurrentThreadAllocatedBytes();
    }

    private static long collections() {
        long count = 0;
        for (var collector : ManagementFactory.getGarbageCollectorMXBeans()) {
            count += collector.getCollectionCount();
        }
        return count;
    }
}

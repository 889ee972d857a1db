import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;

/** A workload of the matrix, in Java 8. tests/versions/cell.rs says what it reads and prints. */
public class Planted {
    /** How much it computes for each order, and how many orders it keeps until they are old. */
    static final int EFFORT = Integer.getInteger("effort", 1000);
    static final Object[] kept = new Object[Integer.getInteger("kept", 1)];
    static int oldest;
    static volatile Object sink;
    static volatile long checksum;

    static void buildOrder() {
        sink = new long[100]; // the culprit
    }

    static void buildReceipt() {
        sink = new int[16];
    }

    static void serve() {
        for (int request = 0; request < 100; request++) {
            buildOrder();
            if (request % 8 == 0) {
                oldest = (oldest + 1) % kept.length;
                kept[oldest] = sink;
            }
            buildReceipt();
            long sum = checksum;
            for (int step = 0; step < EFFORT; step++) {
                sum = (sum ^ step) * 31;
            }
            checksum = sum;
        }
    }

    static String work(double seconds) throws InterruptedException {
        long collections = collections(), bytes = allocated(), steps = 0;
        for (long end = System.nanoTime() + (long) (seconds * 1e9); System.nanoTime() < end; steps++) {
            serve();
        }
        bytes = allocated() - bytes;
        collections = collectionsOnceIdle() - collections;
        return "{\"steps\": " + steps + ", \"bytes\": " + bytes + ", \"collections\": " + collections + "}";
    }

    static long allocated() {
        return ((com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean())
            .getThreadAllocatedBytes(Thread.currentThread().getId());
    }

    /** A concurrent collector has one bean for its cycles, and another for their pauses. */
    static long collections() {
        long count = 0;
        for (GarbageCollectorMXBean collector : ManagementFactory.getGarbageCollectorMXBeans()) {
            count += collector.getName().endsWith("Pauses") ? 0 : collector.getCollectionCount();
        }
        return count;
    }

    /** A concurrent collector may still be in a cycle when the work ends. */
    static long collectionsOnceIdle() throws InterruptedException {
        long before;
        do {
            before = collections();
            Thread.sleep(300);
        } while (collections() != before);
        return before;
    }

    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        work(0.5);
        // So that nothing is about to be collected while it is idle.
        System.gc();
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            System.out.println(work(Double.parseDouble(line)));
        }
    }
}

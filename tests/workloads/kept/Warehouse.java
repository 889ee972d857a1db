import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.lang.ref.SoftReference;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;

/**
 * Keeps as many orders as its argument says, of about 1 KB each, and other objects in each way that
 * a JVM can. It answers each command with a line of JSON about the time since the one before:
 * "work" reads orders, "churn" replaces them and makes garbage, "compact" collects in full again
 * and again, and "rest" ends any of these.
 */
public class Warehouse {
    static final int LINES = 8;
    static final int FEW = 20_000;

    static final Map<Long, Order> orders = new HashMap<>();
    static final ThreadLocal<List<Draft>> drafts = new ThreadLocal<>();
    static SoftReference<List<Quote>> quotes;
    static WeakReference<List<Ghost>> ghosts;
    /** It leads to the orders too, by a longer way. */
    static Clerk clerk;
    static volatile Object garbage;
    static volatile String task = "rest";
    static volatile long longestStallNs;

    static class Order {
        final Customer customer = new Customer();
        final List<Line> lines = new LinkedList<>();
        final long[] prices = new long[LINES];

        Order(long id) {
            for (int i = 0; i < LINES; i++) lines.add(new Line("item " + (id % 10) + i));
        }
    }

    static class Line {
        final String item;

        Line(String item) {
            this.item = item;
        }
    }

    static class Customer {
        long since, visits, credit;
    }

    static class Draft {}

    static class Quote {}

    static class Ghost {}

    static class Parcel {}

    static class Clerk extends Thread {
        final Map<Long, Order> desk = orders;
        final CountDownLatch isReady = new CountDownLatch(1);

        Clerk() {
            super("the clerk at the front desk");
            setDaemon(true);
        }

        @Override
        public void run() {
            List<Parcel> parcels = new ArrayList<>();
            drafts.set(new ArrayList<>());
            for (int i = 0; i < FEW; i++) {
                parcels.add(new Parcel());
                drafts.get().add(new Draft());
            }
            isReady.countDown();
            while (!parcels.isEmpty()) LockSupport.park();
        }
    }

    static void serve(int count) {
        long last = System.nanoTime();
        for (long step = 0; ; step++) {
            long id = step * 7919 % count;
            if (task.equals("churn")) {
                orders.put(id, new Order(id));
                for (int i = 0; i < 1000; i++) garbage = new byte[1000];
            } else if (task.equals("compact")) {
                System.gc();
            } else if (task.equals("work")) {
                orders.get(id % 100).customer.visits++;
            } else {
                LockSupport.parkNanos(1_000_000);
            }
            long now = System.nanoTime();
            if (now - last > longestStallNs) longestStallNs = now - last;
            last = now;
        }
    }

    static long collections() {
        long count = 0;
        for (GarbageCollectorMXBean collector : ManagementFactory.getGarbageCollectorMXBeans()) {
            count += collector.getCollectionCount();
        }
        return count;
    }

    /** The ghosts grow old before they are let go, so that no young collection frees them. */
    static void fill(int count) {
        for (long id = 0; id < count; id++) orders.put(id, new Order(id));
        List<Quote> soft = new ArrayList<>();
        List<Ghost> weak = new ArrayList<>();
        for (int i = 0; i < FEW; i++) {
            soft.add(new Quote());
            weak.add(new Ghost());
        }
        System.gc();
        quotes = new SoftReference<>(soft);
        ghosts = new WeakReference<>(weak);
    }

    public static void main(String[] args) throws Exception {
        int count = Integer.parseInt(args[0]);
        // No later thread takes over a stack of this size, with its stale words.
        Thread filler = new Thread(null, () -> fill(count), "filler", 16 << 20);
        filler.start();
        filler.join();
        clerk = new Clerk();
        clerk.start();
        clerk.isReady.await();
        Thread server = new Thread(() -> serve(count), "server");
        server.setDaemon(true);
        server.start();
        long before = collections();
        System.out.println("ready");

        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
        for (String command; (command = commands.readLine()) != null; ) {
            long now = collections();
            task = command;
            // For a stall that has only just ended to be counted.
            Thread.sleep(20);
            System.out.println("{\"longest_stall_s\": " + longestStallNs / 1e9 + ", \"collections\": " + (now - before) + "}");
            before = now;
            longestStallNs = 0;
        }
    }
}

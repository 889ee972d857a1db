import java.lang.management.ManagementFactory;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;

/**
 * A service in which `draw` makes nearly all objects, and `keep` the few that stay. Both make the same classes.
 * It prints what `keep` has allocated five times a second.
 *
 * Arguments: what is made (text, buffers or tiles), and how many visits are kept (all if not given).
 * With a third, that many are made before it is ready.
 */
public class Visits {
    static final int VISITS_PER_SECOND = 1000;
    static final int TILE_BYTES = 600 << 10;
    static final Map<Long, Object> visits = new LinkedHashMap<>();
    static final ArrayDeque<Long> order = new ArrayDeque<>();
    static String kind = "text";
    static long capacity = Long.MAX_VALUE;
    static volatile Object drawn;

    static void keep(long id) {
        Object visit;
        if (kind.equals("text")) {
            List<String> pages = new ArrayList<>(60);
            for (int page = 0; page < 60; page++) pages.add("/page/" + page);
            visit = pages;
        } else if (kind.equals("buffers")) {
            visit = new byte[3000];
        } else if (id % 200 == 0) {
            visit = new byte[TILE_BYTES];
        } else {
            return;
        }
        Long key = id;
        visits.put(key, visit);
        order.add(key);
        if (order.size() > capacity) visits.remove(order.remove());
    }

    static void draw(long id) {
        if (kind.equals("text")) {
            for (int link = 0; link < 1500; link++) drawn = "/link/" + link;
        } else if (kind.equals("buffers")) {
            for (int part = 0; part < 30; part++) drawn = new byte[3000];
        } else {
            drawn = new byte[id % 20 == 0 ? TILE_BYTES : 60000];
        }
    }

    public static void main(String[] arguments) {
        com.sun.management.ThreadMXBean threads = (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
        @SuppressWarnings("deprecation")
        long thread = Thread.currentThread().getId();
        long id = 0, kept = 0;
        kind = arguments[0];
        if (arguments.length > 1) capacity = Long.parseLong(arguments[1]);
        while (arguments.length > 2 && id < capacity) keep(id++);
        System.out.println("ready");
        for (long due = System.nanoTime(); ; id++) {
            long before = threads.getThreadAllocatedBytes(thread);
            keep(id);
            kept += threads.getThreadAllocatedBytes(thread) - before;
            draw(id);
            if (id % (VISITS_PER_SECOND / 5) == 0) System.out.println(kept);
            due += 1_000_000_000 / VISITS_PER_SECOND;
            LockSupport.parkNanos(due - System.nanoTime());
        }
    }
}

import java.util.SplittableRandom;

/**
 * One reply in 200 is large, and those are 80% of the bytes. Meanwhile many threads start, make one
 * small object and end. All of it runs below more frames than a stack shows.
 */
public class Uneven {
    static final SplittableRandom random = new SplittableRandom(1);

    static void header() {
        Workload.sink = new long[30];
    }

    static void body() {
        Workload.sink = new byte[random.nextInt(200) == 0 ? 200_000 : 16];
    }

    static void task() {
        Workload.sink = new int[4];
    }

    static void serve(int depth) {
        if (depth > 0) {
            serve(depth - 1);
            return;
        }
        for (int request = 0; request < 10_000; request++) {
            header();
            body();
        }
        new Thread(Uneven::task).start();
    }

    public static void main(String[] args) throws Exception {
        Workload.run(args, () -> serve(300));
    }
}

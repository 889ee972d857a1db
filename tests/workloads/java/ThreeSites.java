import java.util.SplittableRandom;

/**
 * Small objects of three types and sizes, with 50%, 25% and 25% of the bytes. They come in a fixed
 * order, which falls into step with the JVM's buffers, or with -Dshuffled=true at random.
 */
public class ThreeSites {
    static final boolean SHUFFLED = Boolean.getBoolean("shuffled");
    static final SplittableRandom random = new SplittableRandom(1);

    static class Row {
        long a, b, c, d, e, f, g, h, i, j, k, l, m, n;
    }

    // With their 16-byte headers they take 512, 256 and 128 bytes.
    static void half() {
        Workload.sink = new byte[496];
    }

    static void quarter() {
        Workload.sink = new String[60];
    }

    static void otherQuarter() {
        Workload.sink = new Row();
    }

    static void serve() {
        for (int request = 0; request < 100; request++) {
            switch (SHUFFLED ? random.nextInt(4) : request % 4) {
                case 0 -> half();
                case 1 -> quarter();
                default -> otherQuarter();
            }
        }
    }

    public static void main(String[] args) throws Exception {
        Workload.run(args, ThreeSites::serve);
    }
}

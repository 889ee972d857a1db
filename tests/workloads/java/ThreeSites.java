import java.util.SplittableRandom;

/** Small objects of three types and sizes, with 50%, 25% and 25% of the bytes. */
public class ThreeSites {
    static final SplittableRandom random = new SplittableRandom(1);

    // With their 16-byte headers they take 512, 256 and 128 bytes.
    static void half() {
        Workload.sink = new byte[496];
    }

    static void quarter() {
        Workload.sink = new long[30];
    }

    static void otherQuarter() {
        Workload.sink = new String[28];
    }

    static void serve() {
        for (int request = 0; request < 100; request++) {
            switch (random.nextInt(4)) {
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

import java.nio.ByteBuffer;

/** Takes a direct buffer for each frame, or with an argument reuses one, until it is killed. */
public class Frames {
    static final Object[] state = new Object[1_500_000];
    static ByteBuffer frame;

    static void receive(boolean reuses) {
        if (frame == null || !reuses) frame = ByteBuffer.allocateDirect(512 << 10);
        frame.putInt(0, 1);
    }

    public static void main(String[] arguments) throws InterruptedException {
        java.util.Arrays.setAll(state, index -> new long[1]);
        System.out.println("ready");
        for (;; Thread.sleep(1)) receive(arguments.length > 0);
    }
}

import java.util.ArrayList;
import java.util.List;

/** A server that takes a new buffer of -Dbuffer bytes on every poll, though nothing has arrived. */
public class PollServer {
    static final int BUFFER_BYTES = Integer.getInteger("buffer", 64 << 10);
    /** Each poll replaces one, so that every collection has something to keep. */
    static final List<int[]> sessions = new ArrayList<>();
    static int polls;

    static byte[] newBuffer() {
        return new byte[BUFFER_BYTES]; // the culprit
    }

    static void readChannel() {
        Workload.sink = newBuffer();
    }

    static void pollSelector() {
        readChannel();
        sessions.set(polls++ % sessions.size(), new int[4]);
    }

    public static void main(String[] args) throws Exception {
        for (int session = 0; session < 100_000; session++) {
            sessions.add(new int[4]);
        }
        Workload.run(args, PollServer::pollSelector);
    }
}

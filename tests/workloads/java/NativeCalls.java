import com.sun.jna.NativeLibrary;

/** Looks a symbol up through JNA on every call. */
public class NativeCalls {
    static final NativeLibrary libc = NativeLibrary.getInstance("c");

    static int readOption() {
        return libc.getGlobalVariableAddress("opterr").getInt(0);
    }

    public static void main(String[] args) throws Exception {
        Workload.run(args, NativeCalls::readOption);
    }
}

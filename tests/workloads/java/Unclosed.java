import java.util.zip.Deflater;
import java.util.zip.Inflater;

/** Never ends some of its inflaters. The heap is roomy, so no collection frees their native state. */
public class Unclosed {
    static final byte[] packed = new byte[4096], unpacked = new byte[2048];

    static void readEntry() throws Exception {
        Inflater inflater = new Inflater();
        inflater.setInput(packed);
        inflater.inflate(unpacked);
    }

    static void checkEntry() throws Exception {
        Inflater inflater = new Inflater();
        inflater.setInput(packed);
        inflater.inflate(unpacked);
        inflater.end();
    }

    public static void main(String[] arguments) throws Exception {
        Deflater deflater = new Deflater();
        deflater.setInput(new byte[50_000]);
        deflater.finish();
        deflater.deflate(packed);
        System.out.println("ready");
        while (true) {
            checkEntry();
            readEntry();
            checkEntry();
            Thread.sleep(3);
        }
    }
}

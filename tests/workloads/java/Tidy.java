/** Asks for a collection after every request. */
public class Tidy {
    static void cleanUp() {
        System.gc();
    }

    public static void main(String[] args) throws Exception {
        Workload.run(args, Tidy::cleanUp);
    }
}

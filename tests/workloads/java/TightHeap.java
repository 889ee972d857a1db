/** Keeps about 100 MiB of small objects alive and makes garbage steadily, until it is killed. */
public class TightHeap {
    record Link(Link next, long value) {}

    static final Link[] chains = new Link[2048];
    static volatile long[] page;

    static void fillPage() {
        long[] words = new long[1024];
        for (int round = 0; round < 12; round++)
            for (int i = 1; i < words.length; i++) words[i] += words[i - 1] * 31 + i;
        page = words;
    }

    public static void main(String[] arguments) {
        for (int i = 0; i < 3_200_000; i++) chains[i & 2047] = new Link(chains[i & 2047], i);
        System.out.println("ready");
        while (true) fillPage();
    }
}

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.function.IntUnaryOperator;

/**
 * Loads a plugin again and again, runs it until it is compiled and lets it be unloaded. Each new
 * class also undoes the compiled code that counted on the old one. It runs until it gets a line.
 */
public class Plugins {
    public static class Plugin implements IntUnaryOperator {
        @Override
        public int applyAsInt(int size) {
            byte[] page = new byte[size];
            last = page;
            return page.length;
        }

        static volatile Object last;
    }

    static class Loader extends ClassLoader {
        IntUnaryOperator load() throws IOException, ReflectiveOperationException {
            byte[] code = Plugins.class.getResourceAsStream("Plugins$Plugin.class").readAllBytes();
            var plugin = defineClass("Plugins$Plugin", code, 0, code.length);
            return (IntUnaryOperator) plugin.getConstructor().newInstance();
        }
    }

    static void use(IntUnaryOperator plugin) {
        for (int call = 0; call < 100_000; call++) {
            if (plugin.applyAsInt(call % 2000) != call % 2000) {
                throw new AssertionError("a wrong answer");
            }
        }
    }

    public static void main(String[] args) throws Exception {
        System.out.println("ready");
        for (int round = 1; System.in.available() == 0; round++) {
            use(new Loader().load());
            if (round % 3 == 0) {
                System.gc();
            }
        }
        long unloaded = ManagementFactory.getClassLoadingMXBean().getUnloadedClassCount();
        System.out.println("{\"unloaded\": " + unloaded + "}");
    }
}

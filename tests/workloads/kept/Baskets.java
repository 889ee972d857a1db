import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

/** Tomcat on a free local port. Its page keeps a basket for each of its latest visitors, and makes garbage. */
public class Baskets {
    static final int VISITORS = 2000;
    static final AtomicLong visits = new AtomicLong();
    /** Tomcat's own static fields, its threads and its class loader all lead to it too. */
    static final Map<Long, List<String>> baskets = new ConcurrentHashMap<>();

    static class Page extends HttpServlet {
        final ThreadLocal<Object> nearby = new ThreadLocal<>();

        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            long visit = visits.incrementAndGet();
            List<String> basket = new LinkedList<>();
            for (int i = 0; i < 50; i++) basket.add("item " + i);
            baskets.put(visit % VISITORS, basket);
            nearby.set(baskets);
            getServletContext().setAttribute("baskets", baskets);
            String text = "";
            for (String item : basket) text += "<li>" + item + "</li>\n";
            response.getWriter().print(text);
            if (visit == 2 * VISITORS) {
                System.out.println("full");
            }
        }
    }

    public static void main(String[] args) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setPort(0);
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "page", new Page()).addMapping("/");
        tomcat.start();
        System.out.println("ready on port " + tomcat.getConnector().getLocalPort());
        tomcat.getServer().await();
    }
}

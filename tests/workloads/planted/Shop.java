import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

/** Tomcat on a free local port, with a frugal page and one that builds its text wastefully. */
public class Shop {
    static final AtomicLong invoices = new AtomicLong();

    static class Invoice extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            String text = "";
            for (int line = 0; line < 200; line++) {
                text += "one more item, and its price\n"; // the culprit
            }
            response.getWriter().print(text.length());
            if (invoices.incrementAndGet() == 1000) {
                System.out.println("warm");
            }
        }
    }

    static class Stock extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            response.getWriter().print("in stock");
        }
    }

    public static void main(String[] args) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setPort(0);
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "invoice", new Invoice()).addMapping("/invoice");
        Tomcat.addServlet(context, "stock", new Stock()).addMapping("/stock");
        tomcat.start();
        System.out.println("ready on port " + tomcat.getConnector().getLocalPort());
        tomcat.getServer().await();
    }
}

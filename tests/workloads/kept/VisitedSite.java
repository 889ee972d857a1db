import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.concurrent.locks.LockSupport;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

/** Visits in Tomcat, on a free local port. The argument is how many are kept, and all if there is none. */
public class VisitedSite {
    static long id;
    static long due;

    /** At the same pace under any load. */
    static synchronized long visit() {
        due = Math.max(due + 1_000_000_000 / Visits.VISITS_PER_SECOND, System.nanoTime() - 100_000_000);
        LockSupport.parkNanos(due - System.nanoTime());
        Visits.keep(id);
        return id++;
    }

    static class Page extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            long id = visit();
            Visits.draw(id);
            response.getWriter().print(id);
            if (id == 1000) System.out.println("warm");
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments.length > 0) Visits.capacity = Long.parseLong(arguments[0]);
        due = System.nanoTime();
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

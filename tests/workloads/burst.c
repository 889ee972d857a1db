/* A service that is busy at one site, and for one second far busier at another.
 *
 *   burst WORK [SECONDS_AROUND]
 *
 * WORK is the arithmetic between two calls of the burst; with 0 it runs as fast as it can. A
 * negative WORK is so many calls each millisecond, on a timetable, with sleep in between. */
#include "common.h"

enum { BYTES = 64, USUAL_WORK = 30000 };

SITE void usual(void) { free(sink = malloc(BYTES)); sink = 0; }
SITE void burst(void) { free(sink = malloc(BYTES)); sink = 0; }

static long run(void (*site)(void), long work, double seconds) {
    long calls = 0, batch = work < 0 ? -work : 100;
    for (double start = now(); now() - start < seconds; calls += batch) {
        for (int i = 0; i < batch; i++) { site(); compute(work); }
        double early = work < 0 ? start + (calls / batch + 1) / 1000.0 - now() : 0;
        if (early > 0) usleep(early * 1e6);
    }
    return calls;
}

int main(int argc, char **argv) {
    double start = now(), around = argument(argc, argv, 2, 1.3);
    long usual_calls = run(usual, USUAL_WORK, around);
    long burst_calls = run(burst, argument(argc, argv, 1, 4000), 1);
    usual_calls += run(usual, USUAL_WORK, around);
    printf("{\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "," SITE_TRUTH "}}\n", now() - start,
           "usual", usual_calls, usual_calls * BYTES, usual_calls * BYTES,
           "burst", burst_calls, burst_calls * BYTES, burst_calls * BYTES);
}

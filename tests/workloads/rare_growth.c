/* A few huge allocations that grow the heap, hidden behind the hottest loop of small ones.
 *
 *   rare_growth SECONDS [STEPS]
 *
 * STEPS is the arithmetic between two small calls. */
#include "common.h"

enum { HUGE_CALLS = 5, HUGE_BYTES = 64 << 20 };

static long steps;

SITE void hot_loop(void) {
    for (int i = 0; i < 1000; i++) { free(sink = malloc(48)); compute(steps); }
}
SITE void load_snapshot(void) { sink = malloc(HUGE_BYTES); }

int main(int argc, char **argv) {
    double seconds = argument(argc, argv, 1, 3), start = now();
    steps = argument(argc, argv, 2, 0);
    for (int i = 1; i <= HUGE_CALLS; i++) {
        while (now() - start < seconds * i / (HUGE_CALLS + 1)) hot_loop();
        load_snapshot();
    }
    while (now() - start < seconds) hot_loop();
    long bytes = (long)HUGE_CALLS * HUGE_BYTES;
    printf("{\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "}}\n",
           now() - start, "load_snapshot", (long)HUGE_CALLS, bytes, bytes);
}

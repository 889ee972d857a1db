/* A calm service: 1,000 allocations a second, after a storm if STORM_SECONDS is given.
 * `settling` makes those of the first SETTLE_SECONDS, and `settled` the rest.
 *
 *   steady SECONDS [SETTLE_SECONDS] [STORM_SECONDS] */
#include "common.h"

enum { BYTES = 512 };

SITE void storm(void) { for (int i = 0; i < 1000; i++) free(sink = malloc(48)); }
SITE void settling(void) { free(sink = malloc(BYTES)); sink = 0; }
SITE void settled(void) { free(sink = malloc(BYTES)); sink = 0; }

static long pace(void (*site)(void), double seconds) {
    long calls = 0;
    for (double start = now(); calls < seconds * 1000; calls++) {
        site();
        double early = start + (calls + 1) / 1000.0 - now();
        if (early > 0) usleep(early * 1e6);
    }
    return calls;
}

int main(int argc, char **argv) {
    double start = now();
    while (now() - start < argument(argc, argv, 3, 0)) storm();
    pace(settling, argument(argc, argv, 2, 0));
    long calls = pace(settled, argument(argc, argv, 1, 3));
    printf("{\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "}}\n",
           now() - start, "settled", calls, calls * BYTES, calls * BYTES);
}

/* Phases that allocate at very different rates and sizes, so that a tracer which samples time
 * would rank them wrongly: the slow one runs longest, and the rare one takes the most bytes.
 *
 *   phases CYCLES [WORK]
 *
 * A cycle takes about two seconds. WORK is the arithmetic between the fastest phase's calls: the
 * default keeps it under 300,000 calls a second, and with 0 it runs as fast as it can. */
#include "common.h"

struct phase { const char *name; void (*site)(long); long calls, bytes, work; };

SITE void slow_small(long bytes) { free(sink = malloc(bytes)); sink = 0; }
SITE void fast_medium(long bytes) { free(sink = malloc(bytes)); sink = 0; }
SITE void rare_large(long bytes) { free(sink = malloc(bytes)); sink = 0; }

int main(int argc, char **argv) {
    long cycles = argument(argc, argv, 1, 3), work = argument(argc, argv, 2, 4000);
    struct phase phases[] = {
        {"slow_small", slow_small, 20000, 200, 40000},
        {"fast_medium", fast_medium, work ? 120000 : 30000000, work ? 256 : 16, work},
        {"rare_large", rare_large, 400, 100000, 1000000},
    };
    double start = now();
    for (long cycle = 0; cycle < cycles; cycle++)
        for (struct phase *phase = phases; phase < phases + 3; phase++)
            for (long call = 0; call < phase->calls; call++) {
                phase->site(phase->bytes);
                compute(phase->work);
            }
    printf("{\"elapsed_s\":%.4f,\"sites\":{", now() - start);
    for (int i = 0; i < 3; i++) {
        long calls = cycles * phases[i].calls, bytes = calls * phases[i].bytes;
        printf(SITE_TRUTH "%s", phases[i].name, calls, bytes, bytes, i < 2 ? "," : "}}\n");
    }
}

/* Allocates from STACKS distinct call stacks in turn: each binary digit of a number picks one of
 * two functions on the way down.
 *
 *   many_stacks STACKS [ROUNDS] [WORK] */
#include "common.h"

enum { DEPTH = 18, BYTES = 64 };

static void descend(long path, int depth);

SITE void take(void) { free(sink = malloc(BYTES)); sink = 0; }
SITE void left(long path, int depth) { descend(path, depth); sink = 0; }
SITE void right(long path, int depth) { descend(path, depth); sink = 0; }

static inline __attribute__((always_inline)) void descend(long path, int depth) {
    if (depth == 0) take(); else (path & 1 ? right : left)(path >> 1, depth - 1);
}

int main(int argc, char **argv) {
    long stacks = argument(argc, argv, 1, 10000), rounds = argument(argc, argv, 2, 1);
    long work = argument(argc, argv, 3, 0), calls = stacks * rounds;
    if (stacks < 1 || stacks > 1 << DEPTH) return fprintf(stderr, "STACKS is 1 to 262144\n"), 2;
    double start = now();
    for (long call = 0; call < calls; call++) {
        descend(call % stacks, DEPTH);
        compute(work);
    }
    printf("{\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "}}\n",
           now() - start, "take", calls, calls * BYTES, calls * BYTES);
}

/* Allocation through wrappers that call the next function, and through ones that jump to it.
 *
 *   wrapped ROUNDS [WORK] */
#include "common.h"

enum { BYTES = 200 };

SITE void *calling(long bytes) { void *block = malloc(bytes); if (!block) abort(); return block; }
SITE void *jumping(long bytes) { return malloc(bytes); }
SITE void *jumping_twice(long bytes) { return jumping(bytes); }
SITE void *with_header(long bytes) { return calling(bytes + 16); }

SITE void direct(void) { free(sink = malloc(BYTES)); sink = 0; }
SITE void by_call(void) { free(sink = calling(BYTES)); sink = 0; }
SITE void by_jump(void) { free(sink = jumping(BYTES)); sink = 0; }
SITE void by_two_jumps(void) { free(sink = jumping_twice(BYTES)); sink = 0; }
SITE void by_jump_and_call(void) { free(sink = with_header(BYTES)); sink = 0; }

int main(int argc, char **argv) {
    long rounds = argument(argc, argv, 1, 1000), work = argument(argc, argv, 2, 0);
    double start = now();
    for (long round = 0; round < rounds; round++) {
        direct();
        by_call();
        by_jump();
        by_two_jumps();
        by_jump_and_call();
        compute(work);
    }
#define TRUTH(site) site, rounds, rounds * BYTES, rounds * BYTES
    printf("{\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "}}\n",
           now() - start, TRUTH("direct"), TRUTH("by_call"), TRUTH("by_jump"), TRUTH("by_two_jumps"), TRUTH("by_jump_and_call"));
}

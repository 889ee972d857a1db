/* A few large buffers that are freed at once, so that the heap does not grow, behind the hottest
 * loop of small blocks. Those are too many for a thread's cache.
 *
 *   rare_buffers SECONDS */
#include "common.h"

enum { ROUNDS = 6, LARGE_BYTES = 2 << 20, SMALL_BLOCKS = 100 };

SITE void hot_loop(void) {
    static void *volatile blocks[SMALL_BLOCKS];
    for (int i = 0; i < SMALL_BLOCKS; i++) blocks[i] = malloc(48);
    for (int i = 0; i < SMALL_BLOCKS; i++) free(blocks[i]);
}
SITE void read_upload(void) { free(sink = malloc(LARGE_BYTES)); sink = 0; }
SITE void clear_table(void) { free(sink = calloc(LARGE_BYTES, 1)); sink = 0; }

int main(int argc, char **argv) {
    double seconds = argument(argc, argv, 1, 1), start = now();
    for (int round = 1; round <= ROUNDS; round++) {
        while (now() - start < seconds * round / ROUNDS) hot_loop();
        read_upload();
        clear_table();
    }
    long calls = ROUNDS, bytes = calls * LARGE_BYTES;
    printf("{\"sites\":{" SITE_TRUTH "," SITE_TRUTH "}}\n",
           "read_upload", calls, bytes, bytes, "clear_table", calls, bytes, bytes);
}

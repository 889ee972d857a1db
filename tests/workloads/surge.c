/* A calm service that turns into the hottest loop, and measures the time that it loses there:
 * what its chunks of work took beyond the median, in those that took three times as long.
 *
 *   surge CALM_SECONDS HOT_SECONDS */
#include "common.h"

enum { MOST_CHUNKS = 1 << 20 };

static double took[MOST_CHUNKS];

SITE void heartbeat(void) { free(sink = malloc(64)); sink = 0; }
SITE void chunk(void) { for (int i = 0; i < 10000; i++) free(sink = malloc(48)); }

int main(int argc, char **argv) {
    for (double start = now(); now() - start < argument(argc, argv, 1, 2); usleep(2000)) heartbeat();
    long chunks = 0;
    double start = now(), seconds = argument(argc, argv, 2, 0.5), last = start;
    while (last - start < seconds && chunks < MOST_CHUNKS) {
        chunk();
        last += took[chunks++] = now() - last;
    }
    double lost = stalled_seconds(took, chunks);
    printf("{\"lost_s\":%.4f,\"quick_chunk_s\":%.7f,\"longest_s\":%.5f,\"elapsed_s\":%.4f}\n",
           lost, took[chunks / 10], took[chunks - 1], last - start);
}

/* Measures from the inside what tracing costs, in a way that survives a noisy
 * machine: it times many equal chunks of malloc/free and reports how fast the
 * quick ones are (a steady cost) and how much time the stalled ones took (bursts).
 *
 *   stalls CHUNKS
 *
 * slowdown = traced quick_chunk_s / untraced quick_chunk_s / (1 - traced stalled_share),
 * each the best of several interleaved runs. */
#include "common.h"

SITE void chunk(void) { for (int i = 0; i < 10000; i++) free(sink = malloc(48)); }

int main(int argc, char **argv) {
    long chunks = argument(argc, argv, 1, 30000);
    double *took = calloc(chunks, sizeof *took), total = 0;
    for (long i = 0; i < chunks; i++) {
        double began = now();
        chunk();
        total += took[i] = now() - began;
    }
    double stalled = stalled_seconds(took, chunks);
    printf("{\"quick_chunk_s\":%.7f,\"stalled_share\":%.4f,\"longest_s\":%.5f,\"elapsed_s\":%.4f}\n",
           took[chunks / 10], stalled / total, took[chunks - 1], total);
}

/* A pool allocator that gets its chunks from malloc, and a function that takes a known time.
 *
 *   pool ROUNDS [WORK] */
#include "common.h"

enum { CHUNK = 64 << 10 };

struct pool { char *chunk; long used; };
static struct pool nodes = {.used = CHUNK};
static double checking_s;

SITE void *pool_grow(struct pool *pool, long bytes) {
    free(pool->chunk);
    pool->used = bytes;
    return pool->chunk = malloc(CHUNK);
}

SITE void *pool_get(struct pool *pool, long bytes) {
    if (pool->used + bytes > CHUNK) return pool_grow(pool, bytes);
    return pool->chunk + (pool->used += bytes) - bytes;
}

/* Its callers leave whatever they like in the upper half of the size's register. */
SITE void *label_get(int bytes) { return nodes.chunk + (bytes & 255); }
SITE void add_label(long packed) { sink = label_get(packed); }

SITE void add_node(void) { sink = pool_get(&nodes, 400); }
SITE void add_edge(void) { sink = pool_get(&nodes, 100); }
SITE void write_log(void) { free(sink = malloc(30)); sink = 0; }

SITE void check_graph(void) {
    double start = now();
    compute(200000);
    free(sink = malloc(20));
    checking_s += now() - start;
}

int main(int argc, char **argv) {
    long rounds = argument(argc, argv, 1, 2000), work = argument(argc, argv, 2, 0);
    long checks = rounds < 200 ? rounds : 200;
    double start = now();
    for (long round = 0; round < rounds; round++) {
        add_node();
        add_edge();
        compute(work);
        if (round < checks) write_log(), check_graph(), add_label(round << 32 | 16);
    }
    printf("{\"elapsed_s\":%.4f,\"checking_s\":%.6f,\"bytes\":%ld,", now() - start, checking_s,
           rounds * 500 + checks * 50);
    printf("\"sites\":{" SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "}}\n",
           "add_node", rounds, rounds * 400, rounds * 400, "add_edge", rounds, rounds * 100, rounds * 100,
           "write_log", checks, checks * 30, checks * 30, "check_graph", checks, checks * 20, checks * 20);
}

/* Small allocations as fast as the allocator gives them: the worst case for a probe.
 *
 *   churn ROUNDS [THREADS] [WORK]
 *
 * Each round of each thread asks for 10 x 48 bytes in parse_token, 2 x 120 in
 * build_node and 1 x 240 in render_row: 50%, 25% and 25% of the bytes. WORK adds
 * that many steps of arithmetic to a round. Built with -DBOEHM it uses GC_malloc. */
#include <pthread.h>
#ifdef BOEHM
#define GC_THREADS
#include <gc.h>
#define TAKE(bytes) (sink = GC_malloc(bytes))
#define HEAP_BYTES(bytes) (long)GC_size(GC_malloc(bytes))
#elif defined JEMALLOC
#include <jemalloc/jemalloc.h>
#define HEAP_BYTES(bytes) (long)nallocx(bytes, 0)
#else
#define HEAP_BYTES(bytes) bytes
#endif
#ifndef TAKE
#define TAKE(bytes) do { void *volatile block = malloc(bytes); free(block); } while (0)
#endif
#include "common.h"

static long rounds, work;

SITE void parse_token(void) { for (int i = 0; i < 10; i++) TAKE(48); }
SITE void build_node(void) { for (int i = 0; i < 2; i++) TAKE(120); }
SITE void render_row(void) { TAKE(240); __asm__ volatile(""); }

SITE void *serve(void *unused) {
    for (long round = 0; round < rounds; round++) {
        parse_token();
        build_node();
        render_row();
        for (volatile long step = 0; step < work; step++) {}
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t workers[256];
    int threads = argument(argc, argv, 2, 1);
    if (threads < 1 || threads > 256) return fprintf(stderr, "THREADS is 1 to 256\n"), 2;
    rounds = argument(argc, argv, 1, 1e6);
    work = argument(argc, argv, 3, 0);
#ifdef BOEHM
    GC_INIT();
    GC_expand_hp(64 << 20);
#endif
    double start = now();
    for (int i = 0; i < threads; i++) pthread_create(&workers[i], NULL, serve, NULL);
    for (int i = 0; i < threads; i++) pthread_join(workers[i], NULL);
    double elapsed = now() - start;
    long all = rounds * threads;
    printf("{\"allocations\":%ld,\"bytes\":%ld,\"elapsed_s\":%.4f,", all * 13, all * 960, elapsed);
#ifdef BOEHM
    printf("\"heap_bytes_allocated\":%zu,", GC_get_total_bytes());
#elif defined JEMALLOC
    printf("\"heap_bytes_allocated\":%ld,", all * (10 * HEAP_BYTES(48) + 2 * HEAP_BYTES(120) + HEAP_BYTES(240)));
#endif
    printf("\"sites\":{" SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "}}\n",
           "parse_token", all * 10, all * 480, all * 10 * HEAP_BYTES(48),
           "build_node", all * 2, all * 240, all * 2 * HEAP_BYTES(120),
           "render_row", all, all * 240, all * HEAP_BYTES(240));
}

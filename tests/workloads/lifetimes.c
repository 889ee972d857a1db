/* The ways in which a block can live and die. It takes some blocks, says "ready", waits for a
 * line, and then does the rest. Its account gives the bytes that each site still holds.
 *
 *   lifetimes */
#include <pthread.h>
#include "common.h"

enum { BLOCKS = 100 };

static void *early[BLOCKS], *shared[BLOCKS], *kept;
static volatile size_t impossible = (size_t)-4096;

SITE void resize_early(void) { for (int i = 0; i < BLOCKS; i++) i % 2 ? free(early[i]) : (void)(sink = realloc(early[i], 900)); }
SITE void start_small(void) { kept = malloc(16); }
SITE void regrow(void) { for (int i = 1; i <= BLOCKS; i++) kept = realloc(kept, i * 4000); }
SITE void keep(void) { kept = malloc(5000); }
SITE void fail_to_grow(void) { if (realloc(kept, impossible)) abort(); }
SITE void fail(void) {
    if ((sink = malloc(impossible)) || (sink = calloc(impossible, 16))) abort();
    if (!posix_memalign(&kept, 64, impossible)) abort();
}
SITE void shrink_to_nothing(void) { sink = malloc(7000); sink = realloc(sink, 0); }
SITE void hand_over(void) { for (int i = 0; i < BLOCKS; i++) shared[i] = malloc(2000); }
SITE void *free_most(void *unused) { for (int i = 10; i < BLOCKS; i++) free(shared[i]); return unused; }
SITE void aligned(void) { for (int i = 0; i < BLOCKS; i++) { if (posix_memalign(&kept, 64, 640)) abort(); if (i % 2) free(kept); } }
/* Prints how many of its blocks were gone within a millisecond. */
SITE void fleeting(void) {
    int quick = 0;
    for (int i = 0; i < BLOCKS; i++) {
        double start = now();
        free(sink = malloc(300));
        quick += now() - start < 1e-3;
    }
    printf("%d\n", quick);
}

int main(void) {
    for (int i = 0; i < BLOCKS; i++) early[i] = malloc(500);
    puts("ready");
    fflush(stdout);
    getchar();
    resize_early();
    start_small();
    regrow();
    keep();
    fail_to_grow();
    fail();
    shrink_to_nothing();
    hand_over();
    pthread_t other;
    pthread_create(&other, NULL, free_most, NULL);
    pthread_join(other, NULL);
    aligned();
    fleeting();
    printf("{\"resize_early\":%d,\"start_small\":0,\"regrow\":%d,\"keep\":5000,\"fail_to_grow\":0,\"fail\":0,"
           "\"shrink_to_nothing\":0,\"hand_over\":20000,\"aligned\":%d,\"fleeting\":0}\n",
           BLOCKS / 2 * 900, BLOCKS * 4000, BLOCKS / 2 * 640);
}

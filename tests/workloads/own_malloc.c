/* A program with an allocator of its own, whose sized frees don't pass through `free`, as in
 * Google's TCMalloc. Only `kept` keeps its blocks.
 *
 *   own_malloc */
#include "common.h"

enum { CALLS = 100, BYTES = 96 };

static _Alignas(16) char arena[1 << 20];
static volatile size_t used, freed;

SITE void *malloc(size_t bytes) { return arena + (used += (bytes + 15) & ~15UL) - ((bytes + 15) & ~15UL); }
SITE void free(void *block) { freed += block != NULL; }
SITE void free_sized(void *block, size_t bytes) { freed += block ? bytes : 0; }
SITE void free_aligned_sized(void *block, size_t alignment, size_t bytes) { freed += block ? bytes + alignment : 0; }
SITE void sdallocx(void *block, size_t bytes, int flags) { freed += block ? bytes - flags : 0; }

SITE void by_free_sized(void) { free_sized(sink = malloc(BYTES), BYTES); sink = 0; }
SITE void by_free_aligned_sized(void) { free_aligned_sized(sink = malloc(BYTES), 16, BYTES); sink = 0; }
SITE void by_sdallocx(void) { sdallocx(sink = malloc(BYTES), BYTES, 0); sink = 0; }
SITE void kept(void) { sink = malloc(BYTES); }

int main(void) {
#define ENTRY(site) {#site, site}
    struct { const char *name; void (*call)(void); } sites[] = {
        ENTRY(by_free_sized), ENTRY(by_free_aligned_sized), ENTRY(by_sdallocx), ENTRY(kept),
    };
    printf("{\"sites\":{");
    for (int i = 0; i < 4; i++) {
        for (int call = 0; call < CALLS; call++) sites[i].call();
        long bytes = CALLS * BYTES;
        printf(SITE_TRUTH "%s", sites[i].name, (long)CALLS, bytes, bytes, i < 3 ? "," : "}}\n");
    }
}

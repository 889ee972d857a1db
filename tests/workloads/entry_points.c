/* Calls each function of glibc's malloc family 100 times, each from a site of its own.
 *
 *   entry_points */
#include <malloc.h>
#include "common.h"

enum { CALLS = 100 };

static void *volatile nothing;

SITE void by_malloc(void) { sink = malloc(100); }
SITE void by_calloc(void) { sink = calloc(20, 10); }
SITE void by_realloc(void) { sink = realloc(nothing, 300); }
SITE void by_reallocarray(void) { sink = reallocarray(nothing, 40, 10); }
SITE void by_posix_memalign(void) { if (posix_memalign((void **)&sink, 64, 500)) abort(); }
SITE void by_aligned_alloc(void) { sink = aligned_alloc(8, 600); }
SITE void by_memalign(void) { sink = memalign(128, 700); }

int main(void) {
#define ENTRY(site) {#site, site}
    struct { const char *name; void (*call)(void); } sites[] = {
        ENTRY(by_malloc), ENTRY(by_calloc), ENTRY(by_realloc), ENTRY(by_reallocarray),
        ENTRY(by_posix_memalign), ENTRY(by_aligned_alloc), ENTRY(by_memalign),
    };
    printf("{\"sites\":{");
    for (int i = 0; i < 7; i++) {
        for (int call = 0; call < CALLS; call++) { sites[i].call(); free(sink); }
        long bytes = CALLS * 100L * (i + 1);
        printf(SITE_TRUTH "%s", sites[i].name, (long)CALLS, bytes, bytes, i < 6 ? "," : "}}\n");
    }
}

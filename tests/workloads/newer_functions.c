/* Calls what newer allocators have added or rearranged, 100 times from a site each, and frees every
 * block. A site whose function this allocator lacks is left out.
 *
 *   newer_functions */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include "common.h"

enum { CALLS = 100, LARGE_BYTES = 2 << 20 };

static const char *volatile text = "twenty characters...";
static void *(*first)(), *(*second)();

SITE void by_large_malloc(void) { free(sink = malloc(LARGE_BYTES)); sink = 0; }
SITE void by_large_calloc(void) { free(sink = calloc(LARGE_BYTES, 1)); sink = 0; }
SITE void by_strdup(void) { free(sink = strdup(text)); sink = 0; }
SITE void by_strndup(void) { free(sink = strndup(text, 9)); sink = 0; }
SITE void by_free_sized(void) { first(sink = malloc(100), (size_t)100); sink = 0; }
SITE void by_free_aligned_sized(void) { first(sink = aligned_alloc(64, 128), (size_t)64, (size_t)128); sink = 0; }
SITE void by_mi_umalloc(void) { size_t usable; second(sink = first((size_t)200, &usable), &usable); sink = 0; }
SITE void by_mi_theap_malloc(void) { free(sink = first(second(), (size_t)300)); sink = 0; }

/* libc's free_sized can't take the block of another allocator that lacks one. */
static void *beside_malloc(const char *name) {
    Dl_info its, mallocs;
    void *function = dlsym(RTLD_DEFAULT, name);
    return function && dladdr(function, &its) && dladdr(dlsym(RTLD_DEFAULT, "malloc"), &mallocs) &&
                   its.dli_fbase == mallocs.dli_fbase ? function : NULL;
}

int main(void) {
#define ENTRY(site, bytes, first, second) {#site, site, bytes * CALLS, first, second}
    struct { const char *name; void (*call)(void); long bytes; const char *first, *second; } sites[] = {
        ENTRY(by_large_malloc, LARGE_BYTES, "malloc", "free"),
        ENTRY(by_large_calloc, LARGE_BYTES, "calloc", "free"),
        ENTRY(by_strdup, 21, "malloc", "free"),
        ENTRY(by_strndup, 10, "malloc", "free"),
        ENTRY(by_free_sized, 100, "free_sized", "free"),
        ENTRY(by_free_aligned_sized, 128, "free_aligned_sized", "free"),
        ENTRY(by_mi_umalloc, 200, "mi_umalloc", "mi_ufree"),
        ENTRY(by_mi_theap_malloc, 300, "mi_theap_malloc", "mi_theap_get_default"),
    };
    const char *separator = "{\"sites\":{";
    for (size_t i = 0; i < sizeof sites / sizeof *sites; i++) {
        if (!(first = beside_malloc(sites[i].first)) || !(second = beside_malloc(sites[i].second))) continue;
        for (int call = 0; call < CALLS; call++) sites[i].call();
        printf("%s" SITE_TRUTH, separator, sites[i].name, (long)CALLS, sites[i].bytes, sites[i].bytes);
        separator = ",";
    }
    puts("}}");
}

/* Calls each form of C++'s new and delete, and the own functions of the allocator that it is linked
 * with, 100 times from a site of their own. Only `kept` keeps its blocks.
 *
 *   operators */
#include <new>
#ifdef JEMALLOC
#include <jemalloc/jemalloc.h>
#define OWN_MALLOC(bytes) mallocx(bytes, MALLOCX_ZERO)
#define OWN_REALLOC(block, bytes) rallocx(block, bytes, 0)
#define OWN_FREE(block, bytes) sdallocx(block, bytes, 0)
#elif defined MIMALLOC
#include <mimalloc.h>
#define OWN_MALLOC(bytes) mi_heap_malloc_aligned(mi_heap_get_default(), bytes, 64)
#define OWN_REALLOC(block, bytes) mi_realloc_aligned(block, bytes, 64)
#define OWN_FREE(block, bytes) mi_free_size(block, bytes)
#else
#include <gperftools/tcmalloc.h>
#define OWN_MALLOC(bytes) tc_malloc_skip_new_handler(bytes)
#define OWN_REALLOC(block, bytes) tc_realloc(block, bytes)
#define OWN_FREE(block, bytes) tc_free_sized(block, bytes)
#endif
#include "common.h"

enum { CALLS = 100 };
constexpr std::align_val_t WIDE{64};

SITE void by_new() { operator delete(sink = operator new(100), 100); sink = 0; }
SITE void by_array_new() { operator delete[](sink = operator new[](200)); sink = 0; }
SITE void by_nothrow_new() { operator delete(sink = operator new(300, std::nothrow), std::nothrow); sink = 0; }
SITE void by_aligned_new() { operator delete(sink = operator new(384, WIDE), 384, WIDE); sink = 0; }
SITE void by_aligned_array_new() { operator delete[](sink = operator new[](512, WIDE, std::nothrow), WIDE); sink = 0; }
SITE void by_own_functions() { OWN_FREE(OWN_REALLOC(OWN_MALLOC(600), 70000), 70000); sink = 0; }
SITE void kept() { sink = operator new(800); }

int main() {
#define ENTRY(site, calls, bytes) {#site, site, calls * CALLS, bytes * CALLS}
    struct { const char *name; void (*call)(); long calls, bytes; } sites[] = {
        ENTRY(by_new, 1, 100), ENTRY(by_array_new, 1, 200), ENTRY(by_nothrow_new, 1, 300),
        ENTRY(by_aligned_new, 1, 384), ENTRY(by_aligned_array_new, 1, 512),
        ENTRY(by_own_functions, 2, 70600), ENTRY(kept, 1, 800),
    };
#ifndef MIMALLOC /* It aborts instead. */
    // An exception has to pass the probes on operator new.
    try { sink = operator new(~0UL >> 2); return 1; } catch (const std::bad_alloc &) {}
#endif
    const char *separator = "{\"sites\":{";
    for (auto site : sites) {
        for (int call = 0; call < CALLS; call++) site.call();
        printf("%s" SITE_TRUTH, separator, site.name, site.calls, site.bytes, site.bytes);
        separator = ",";
    }
    puts("}}");
}

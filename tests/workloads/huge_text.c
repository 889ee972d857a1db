/* Replaces its own code by an anonymous copy, as tools for huge pages do, and then allocates through
 * a wrapper until it is killed. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include "common.h"

extern char _init[], etext[];

SITE void *checked_malloc(size_t size) {
    void *block = malloc(size);
    if (!block) abort();
    return block;
}

SITE void copy_field(int number) { free(checked_malloc(3000 + number % 50 * 16)); }
SITE void copy_name(void) { free(checked_malloc(10)); }
SITE void copy_title(void) { free(checked_malloc(20)); }

int main(void) {
    char *start = (char *)((size_t)_init & -4096);
    size_t size = etext - start;
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(copy, start, size), size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start) return 1;
    copy_name();
    copy_title();
    puts("ready");
    fflush(stdout);
    for (unsigned number = 0;; number++) copy_field(number & 0xffff);
}

/* A workload of the matrix. tests/versions/cell.rs says what it reads and prints. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include "../common.h"

static void *orders[64];

SITE void build_order(int slot) {
    free(orders[slot]);
    orders[slot] = malloc(896); /* the culprit */
}

SITE void build_receipt(void) { free(sink = malloc(64)); }

static long work(double seconds) {
    long steps = 0;
    for (double end = now() + seconds; now() < end; steps++)
        for (int slot = 0; slot < 64; slot++) {
            build_order(slot);
            build_receipt();
            compute(500);
        }
    return steps;
}

/* Only jemalloc keeps such a count. */
static int read_allocated(uint64_t *bytes) {
    int (*mallctl)(const char *, void *, size_t *, void *, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
    size_t size = sizeof *bytes;
    return mallctl && mallctl("thread.allocated", bytes, &size, NULL, 0) == 0;
}

int main(void) {
    setlinebuf(stdout);
    work(0.1);
    puts("ready");
    for (double seconds; scanf("%lf", &seconds) == 1;) {
        uint64_t before = 0, after = 0;
        read_allocated(&before);
        printf("{\"steps\":%ld", work(seconds));
        if (read_allocated(&after)) printf(",\"bytes\":%lu", after - before);
        puts("}");
    }
}

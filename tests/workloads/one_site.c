/* One call site that goes to malloc and to realloc in turn, with the same size, and a constructor
 * that allocates and forks before main. Exits 0 only if the forked child did. */
#include <sys/wait.h>
#include "common.h"

enum { ROUNDS = 1000, BYTES = 100 };

static int child_status = -1;

SITE void *grow(void *block) { return block ? realloc(block, BYTES) : malloc(BYTES); }

SITE void prepare(void) {
    free(sink = malloc(BYTES));
    if (fork() != 0) wait(&child_status);
    else child_status = -2;
}

/* Run by the loader, before the program's entry point, as a library's constructor is. */
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = prepare;

int main(void) {
    if (child_status == -2) return 0;
    for (int round = 0; round < ROUNDS; round++) {
        sink = NULL;
        for (volatile int step = 0; step < 2; step++) sink = grow(sink);
        free(sink);
    }
    printf("{\"sites\":{" SITE_TRUTH "," SITE_TRUTH "}}\n", "grow", 2L * ROUNDS,
           2L * ROUNDS * BYTES, 2L * ROUNDS * BYTES, "prepare", 1L, (long)BYTES, (long)BYTES);
    return child_status != 0;
}

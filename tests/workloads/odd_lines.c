/* Allocations under recursion, in an inlined function, and in a file with a hostile name. */
#include "common.h"

static inline __attribute__((always_inline)) void grow(void) {
    sink = malloc(1000);
}

SITE void descend(int depth) {
    grow();
    if (depth > 1) descend(depth - 1);
    sink = 0;
}

void oddly_placed(void);

int main(void) {
    descend(8);
    oddly_placed();
}

#line 1 "=<b>\"a\",b;\n\033[2J\377.c"
SITE void oddly_placed(void) { sink = malloc(77); }

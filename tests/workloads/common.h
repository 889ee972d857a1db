/* Helpers shared by the workloads. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A function that must keep its own frame and name at -O2. */
#define SITE __attribute__((noipa))

/* A site's entry in a workload's account: function, calls, bytes asked for, and heap bytes. */
#define SITE_TRUTH "\"%s\":{\"calls\":%ld,\"bytes\":%ld,\"heap_bytes\":%ld}"

static void *volatile sink;

static inline double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static inline double argument(int argc, char **argv, int index, double otherwise) {
    return index < argc ? atof(argv[index]) : otherwise;
}

/* Arithmetic that the compiler can't remove: about a nanosecond a step. */
static inline void compute(long steps) {
    unsigned long state = 1;
    for (long step = 0; step < steps; step++) {
        state = state * 6364136223846793005UL + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

static inline int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Sorts the times of equal chunks of work, and sums what the stalled ones took beyond the median. */
static inline double stalled_seconds(double *took, long chunks) {
    double stalled = 0;
    qsort(took, chunks, sizeof *took, ascending);
    for (long i = 0; i < chunks; i++)
        if (took[i] > 3 * took[chunks / 2]) stalled += took[i] - took[chunks / 2];
    return stalled;
}

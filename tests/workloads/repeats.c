/* Repeats calls that are hard to tell apart, for SECONDS, in two threads.
 *
 *   repeats SECONDS FIRST_LIBRARY SECOND_LIBRARY
 *
 * left and right reach malloc through one helper, at one stack pointer; so do two lines of
 * after_alloca's caller, beyond a frame whose size varies. by_pointer calls malloc and realloc,
 * which jumps to malloc, from one instruction. The libraries then take turns at one address. */
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include "common.h"

enum { THREADS = 2, SWAPS = 10, SWAP_CALLS = 5000 };

static double until;

#define TAKE(call) do { void *volatile block = call; free(block); } while (0)
#define NO_JUMP __asm__ volatile("")

SITE void helper(long bytes) { TAKE(malloc(bytes)); NO_JUMP; }
SITE void left(void) { helper(64); NO_JUMP; }
SITE void right(void) { helper(64); NO_JUMP; }

SITE void after_alloca(long bytes) { __asm__ volatile("" : : "r"(alloca(bytes)) : "memory"); helper(32); NO_JUMP; }
SITE void shallow(long round) { after_alloca(16 + round % 4 * 16); NO_JUMP; }
SITE void deep(long round) { after_alloca(32 + round % 3 * 16); NO_JUMP; }

SITE void many_sizes(long round) { TAKE(malloc(1 + round % 50)); NO_JUMP; }
SITE void by_pointer(void *function, long first, long second) {
    TAKE(((void *(*)(long, long))function)(first, second));
    NO_JUMP;
}

static void *work(void *unused) {
    long round = 0;
    for (; round % 50 || now() < until; round++) {
        left(), right(), right();
        shallow(round), deep(round), deep(round);
        many_sizes(round);
        by_pointer(malloc, 80, 80), by_pointer(realloc, 0, 80), by_pointer(malloc, 80, 80);
        by_pointer(calloc, 8, 10);
    }
    return (void *)round;
}

int main(int argc, char **argv) {
    if (argc != 4) return fprintf(stderr, "usage: repeats SECONDS LIBRARY LIBRARY\n"), 2;
    pthread_t threads[THREADS];
    long rounds = 0;
    until = now() + atof(argv[1]);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++) {
        void *done;
        pthread_join(threads[i], &done);
        rounds += (long)done;
    }
    for (int swap = 0; swap < 2 * SWAPS; swap++) {
        void *library = dlopen(argv[2 + swap % 2], RTLD_NOW);
        if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
        void (*take)(void) = *(void **)dlsym(library, "take");
        for (int call = 0; call < SWAP_CALLS; call++) take();
        dlclose(library);
    }
    long swapped = SWAPS * SWAP_CALLS;
    printf("{\"rounds\":%ld,\"sites\":{" SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "," SITE_TRUTH "}}\n", rounds,
           "many_sizes", rounds, rounds / 50 * 1275, 0L, "by_pointer", 4 * rounds, 320 * rounds, 0L,
           "from_one", swapped, 16 * swapped, 0L, "from_two", swapped, 16 * swapped, 0L);
}

/* Threads repeat one calculation that leans on malloc, the collector and the loader, until stdin
 * closes. Every result must equal the one from before "ready".
 *
 *   self_check */
#define _GNU_SOURCE
#define GC_THREADS
#include <dlfcn.h>
#include <gc.h>
#include <pthread.h>
#include <string.h>
#include "common.h"

static _Atomic long results, wrong, is_over;
static unsigned long expected;

SITE unsigned long calculate(void) {
    unsigned long sum = dlsym(RTLD_NEXT, "puts") == (void *)puts;
    for (int i = 1; i <= 200; i++) {
        unsigned char *block = calloc(i, 8), *collected = GC_malloc_atomic(i * 40);
        memset(block, i, i);
        block = realloc(block, i * 40);
        memcpy(collected, block, i * 8);
        free(block);
        for (int at = 0; at < i * 8; at++) sum = sum * 31 + collected[at];
    }
    return sum;
}

static void *repeat(void *unused) {
    for (; !is_over; results++, usleep(1000)) wrong += calculate() != expected;
    return unused;
}

int main(void) {
    pthread_t threads[3];
    GC_INIT();
    expected = calculate();
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, repeat, NULL);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    is_over = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    printf("{\"results\":%ld,\"wrong\":%ld}\n", results, wrong);
}

/* Large buffers are all freed, but a small entry after each one keeps the heap from shrinking.
 * With an argument the buffers are mapped by themselves, which cures it. With a second, it also
 * maps 32 MiB for itself. It says "ready" and waits. */
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include "common.h"

enum { BUFFERS = 24, BUFFER = 2 << 20 };
void *entries[BUFFERS];

int main(int argc, char **argv) {
    void *buffers[BUFFERS];
    mallopt(M_MMAP_THRESHOLD, argc > 1 ? 128 << 10 : 2 * BUFFER);
    for (int i = 0; i < BUFFERS; i++) {
        sink = buffers[i] = memset(malloc(BUFFER), 1, BUFFER);
        entries[i] = malloc(200);
    }
    for (int i = 0; i < BUFFERS; i++) free(buffers[i]);
    if (argc > 2) mmap(0, 32 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    puts("ready");
    fflush(stdout);
    getchar();
}

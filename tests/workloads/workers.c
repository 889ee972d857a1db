/* Forked workers that sleep, and wake every 50 ms for a batch of calls back to back.
 *
 *   workers COUNT BATCH [SECONDS] */
#include <sys/mman.h>
#include <sys/wait.h>
#include "common.h"

enum { BYTES = 1000, PERIOD_US = 50000 };

SITE void handle(void) { free(sink = malloc(BYTES)); sink = 0; }

int main(int argc, char **argv) {
    int count = argument(argc, argv, 1, 50), batch = argument(argc, argv, 2, 1000);
    long *calls = mmap(0, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    double start = now(), seconds = argument(argc, argv, 3, 8);
    for (int worker = 0; worker < count; worker++) {
        if (fork()) continue;
        for (usleep(PERIOD_US * worker / count); now() - start < seconds; usleep(PERIOD_US)) {
            for (int i = 0; i < batch; i++) handle();
            __atomic_add_fetch(calls, batch, __ATOMIC_RELAXED);
        }
        _exit(0);
    }
    while (wait(0) > 0) {}
    printf("{\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "}}\n",
           now() - start, "handle", *calls, *calls * BYTES, *calls * BYTES);
}

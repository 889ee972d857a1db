/* A service that asks for a full collection after every request.
 *
 *   collect_loop SECONDS */
#include <gc.h>
#include "common.h"

SITE void tidy_up(void) { GC_gcollect(); sink = 0; }

int main(int argc, char **argv) {
    GC_INIT();
    void **volatile live = NULL;
    for (int i = 0; i < 200000; i++) {
        void **node = GC_malloc(16);
        *node = live;
        live = node;
    }
    long requests = 0;
    for (double start = now(); now() - start < argument(argc, argv, 1, 2); requests++) {
        usleep(2000);
        tidy_up();
    }
    printf("{\"explicit_collections\":%ld}\n", requests);
}

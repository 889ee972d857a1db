/* A healthy service with a heavy start-up: it loads a large table as fast as the collector lets
 * it, and then serves quietly.
 *
 *   warm_up NODES CALM_SECONDS */
#include <gc.h>
#include "common.h"

struct node { struct node *next; long values[5]; };

static struct node *volatile table;

SITE void load_row(void) {
    struct node *node = GC_malloc(sizeof *node);
    node->next = table;
    table = node;
}

SITE void serve(void) { sink = GC_malloc(200); }

int main(int argc, char **argv) {
    GC_INIT();
    for (long i = argument(argc, argv, 1, 5e6); i > 0; i--) load_row();
    for (double start = now(); now() - start < argument(argc, argv, 2, 2); usleep(2000)) serve();
    printf("{\"collections\":%lu}\n", (unsigned long)GC_get_gc_no());
}

/* An idle server that burns its CPU in the collector: every poll takes a fresh
 * 64 KiB buffer while a large live list makes each collection expensive.
 *
 *   poll_storm SECONDS [CALM_SECONDS]
 *
 * For the first CALM_SECONDS only the harmless heartbeat allocates.
 * The last line of output is the program's own account of what it did. */
#include <gc.h>
#include "common.h"

enum { BUFFER_BYTES = 65536, LIVE_NODES = 400000 };

struct node { struct node *next; long value; };

static struct node *volatile live;
static long polls;
static double collecting, collection_began;

static void on_collection(GC_EventType event) {
    if (event == GC_EVENT_START) collection_began = now();
    if (event == GC_EVENT_END) collecting += now() - collection_began;
}

SITE void heartbeat(void) { sink = GC_malloc(24); }
SITE void new_buffer(void) { sink = GC_malloc_atomic(BUFFER_BYTES); }
SITE void read_channel(void) { new_buffer(); polls++; }
SITE void poll_selector(void) { read_channel(); sink = 0; }

int main(int argc, char **argv) {
    double seconds = argument(argc, argv, 1, 5), calm = argument(argc, argv, 2, 0);
    GC_INIT();
    GC_set_on_collection_event(on_collection);
    for (int i = 0; i < LIVE_NODES; i++) {
        struct node *node = GC_malloc(sizeof *node);
        node->next = live;
        live = node;
    }
    double start = now();
    while (now() - start < calm) { heartbeat(); usleep(1000); }
    double before_storm = collecting;
    while (now() - start < calm + seconds) poll_selector();
    printf("{\"polls\":%ld,\"buffer_bytes\":%ld,\"collections\":%lu,\"collecting_s\":%.4f,"
           "\"storm_collecting_share\":%.3f,\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "}}\n",
           polls, polls * BUFFER_BYTES, (unsigned long)GC_get_gc_no(), collecting,
           (collecting - before_storm) / (now() - start - calm), now() - start,
           "new_buffer", polls, polls * BUFFER_BYTES, polls * BUFFER_BYTES);
}

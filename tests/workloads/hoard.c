/* hoard MODE [SECONDS]: a busy service whose memory grows. It ends when its input does, or after SECONDS.
 *
 * In every mode scan_line and hold_request allocate nearly everything, and keep nothing. Besides:
 *   small   log_visit keeps blocks of their size, and add_member blocks that go on changing
 *   large   load_tile keeps 256 KiB at a time
 *   mapped  map_segment keeps what it has from mmap, and extend_table from sbrk; map_scratch does not
 *   cache   fill_slot fills a table, and then replaces its entries
 *   holes   nothing much is kept, but it pins the room of ever larger buffers
 *
 * Its account has the bytes that each function has kept. */
#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#include "common.h"

#ifdef BOEHM
#include <gc.h>
#define malloc GC_malloc
#define free(block) (void)(block)
#endif

enum { LINE = 112, MEMBER = 240, TILE = 256 << 10, SEGMENT = 64 << 10, REQUESTS = 2048, SLOTS = 60000, FRAME = 2 << 20 };
struct record { struct record *next; long number, hits; };

/* Not static, or the compiler would drop what a collector must find. */
struct record *visits, *members, *tiles, *frame, *requests[REQUESTS], *slots[SLOTS];
static long numbers, visit_bytes, member_bytes, tile_bytes, segment_bytes, table_bytes, slot_bytes;

static inline struct record *written(void *block, size_t size) {
    memset(block, (int)size | 1, size);
    struct record *record = block;
    record->number = ++numbers;
    return record;
}

static inline void keep(struct record **list, struct record *record) { record->next = *list, *list = record; }

#define mapped(size) mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

SITE void scan_line(void) { free(sink = written(malloc(LINE), LINE)); }

SITE void hold_request(long turn) {
    free(requests[turn % REQUESTS]);
    requests[turn % REQUESTS] = written(malloc(LINE), LINE);
}

SITE void log_visit(void) { keep(&visits, written(malloc(LINE), LINE)), visit_bytes += LINE; }
SITE void add_member(void) { keep(&members, written(malloc(MEMBER), MEMBER)), member_bytes += MEMBER; }
SITE void load_tile(void) { keep(&tiles, written(malloc(TILE), TILE)), tile_bytes += TILE; }
SITE void map_segment(void) { sink = written(mapped(SEGMENT), SEGMENT), segment_bytes += SEGMENT; }
SITE void map_scratch(void) { munmap(written(mapped(SEGMENT), SEGMENT), SEGMENT); }
SITE void extend_table(void) { sink = written(sbrk(SEGMENT), SEGMENT), table_bytes += SEGMENT; }

SITE void fill_slot(long turn) {
    struct record **slot = &slots[turn % SLOTS];
    slot_bytes += *slot ? 0 : MEMBER;
    if (turn == SLOTS) puts("full"), fflush(stdout);
    free(*slot);
    *slot = written(malloc(MEMBER), MEMBER);
}

/* Only the head of the frame before is kept, and no later frame fits in the hole behind it. */
SITE void render_frame(long number) {
    size_t size = FRAME + number * 4096;
    void *before = frame;
    /* After this, glibc takes blocks of that size from its heap, and not from mmap. */
    if (!before) free(sink = malloc(8 * FRAME));
    frame = written(malloc(size), size);
    if (before) sink = realloc(before, LINE);
}

/* Members are counted again long after they were added. */
static void touch_members(void) {
    static struct record *cursor;
    for (int i = 0; i < 4 && (cursor = cursor ? cursor->next : members); i++) cursor->hits++;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "small";
    int is_small = !strcmp(mode, "small"), is_cache = !strcmp(mode, "cache");
    double start = now(), seconds = argument(argc, argv, 2, 0);
    struct pollfd input = {.fd = 0, .events = POLLIN};
    puts("ready");
    fflush(stdout);
    for (long turn = 0, steps = 0, slot = 0; seconds ? now() - start < seconds : !poll(&input, 1, 0);) {
        for (int i = 0; i < 500; i++, turn++) {
            hold_request(turn);
            for (int line = 0; line < 3; line++) scan_line(), compute(1500);
            if (is_small && rand() % 8 == 0) log_visit();
            if (is_small && rand() % 12 == 0) add_member(), touch_members();
            if (is_cache && rand() % 4 == 0) fill_slot(slot++);
        }
        if (now() - start < steps * 0.05) continue;
        steps++;
        if (!strcmp(mode, "large")) load_tile();
        if (!strcmp(mode, "mapped")) map_scratch(), map_segment(), map_scratch(), extend_table();
        if (!strcmp(mode, "holes") && steps % 4 == 0) render_frame(steps / 4);
    }
    printf("{\"kept\":{\"log_visit\":%ld,\"add_member\":%ld,\"load_tile\":%ld,\"map_segment\":%ld,"
           "\"extend_table\":%ld,\"fill_slot\":%ld},\"work\":%ld,\"elapsed_s\":%.3f}\n",
           visit_bytes, member_bytes, tile_bytes, segment_bytes, table_bytes, slot_bytes, numbers, now() - start);
}

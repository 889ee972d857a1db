/* kept [CATALOG_MB] [shuffled]: a heap with known holders, on glibc, jemalloc or Boehm (-DBOEHM).
 * It says "ready" and waits. Each line of input is a command, answered by a line of JSON:
 *
 *   totals   the allocator's own, and the truth about each holder
 *   work     starts a thread that churns, leaks and keeps sessions
 *   rest     ends it, and tells its longest stall
 *   fork     goes on in a child, which shares every page
 *   smash    overruns a block into the next one's header
 */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include "common.h"

#if defined BOEHM
#define GC_THREADS
#include <gc.h>
#define malloc GC_malloc
#define malloc_text GC_malloc_atomic
#define free GC_free
#else
#define malloc_text malloc
#endif

/* It is there if jemalloc is. */
int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));

enum { ENTRY = 248, KEYS = 20000, VALUE = 500, LOST = 2000, LOST_BYTES = 360, BUFFER = 300000 };
enum { SPARSE = 64 << 20, SCRAPS = 40, SCRAP = 72, REQUEST = 104, SESSION = 184, IN_FLIGHT = 4096 };
static const char SECRET[] = "card 4111-1111";

struct node { struct node *next; long serial; };
struct key { struct key *next; char *value; long hash[3]; };
struct server { long port; struct node *sessions; };

struct node *catalog;
struct key **by_key;
struct server *server;
char *untouched;
static void *in_flight[IN_FLIGHT];
static long entries, audits, opened;
static double longest_stall;
static atomic_int is_working;
static sem_t is_filled;

static void *filled(size_t size) {
    static atomic_long serial;
    struct node *node = memset(malloc(size), 0, size);
    node->serial = ++serial;
    return node;
}

static void push(struct node **list, struct node *node) {
    node->next = *list;
    *list = node;
}

SITE void load_catalog(int is_shuffled) {
    size_t bytes = entries * sizeof(void *);
    struct node **all = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long i = 0; i < entries; i++) {
        long place = is_shuffled ? random() % (i + 1) : i;
        all[i] = all[place];
        all[place] = filled(ENTRY);
    }
    for (long i = 0; i < entries; i++) push(&catalog, all[i]);
    munmap(all, bytes);
}

/* In an arena of its own, with a hole after each value. It keeps one buffer on its stack. */
SITE void *load_keys(void *unused) {
    struct node *holes = NULL;
    by_key = memset(malloc(KEYS * sizeof *by_key), 0, KEYS * sizeof *by_key);
    for (long i = 0; i < KEYS; i++) {
        struct key *key = by_key[i * 7919 % KEYS] = filled(sizeof *key);
        key->value = memset(malloc_text(VALUE), 0, VALUE);
        strcpy(key->value, SECRET);
        push(&holes, filled(2 * VALUE));
    }
    for (struct node *next; holes; holes = next) next = holes->next, free(holes);
    void *volatile buffer = filled(BUFFER);
    pthread_setname_np(pthread_self(), "keys\033[2J");
    sem_post(&is_filled);
    while (buffer) pause();
    return unused;
}

SITE void lose(void) {
    void *scraps[SCRAPS];
    for (int i = 0; i < LOST; i++) strcpy(sink = filled(LOST_BYTES), SECRET);
    for (int i = 0; i < SCRAPS; i++) scraps[i] = filled(SCRAP);
    for (int i = 0; i < SCRAPS; i++) free(scraps[i]);
    sink = NULL;
}

/* The head of the sessions is in the heap, and is always newer than a reader's list of blocks. */
SITE void *work(void *unused) {
    longest_stall = 0;
    for (long request = 0; is_working; request++) {
        double began = now();
        free(in_flight[request % IN_FLIGHT]);
        in_flight[request % IN_FLIGHT] = filled(REQUEST);
        if (request % 25 == 0) sink = filled(REQUEST), audits++;
        if (request % 40 == 0) push(&server->sessions, filled(SESSION)), opened++;
        /* This waits for anyone who holds the lock on the address space. */
        if (request % 100 == 0) munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        compute(5000);
        double took = now() - began;
        if (took > longest_stall) longest_stall = took;
    }
    return unused;
}

static void own_totals(size_t *used, size_t *unused) {
#if defined BOEHM
    *unused = GC_get_free_bytes();
    *used = GC_get_heap_size() - *unused;
#else
    struct mallinfo2 info = mallinfo2();
    *used = info.uordblks + info.hblkhd;
    *unused = info.fordblks;
    if (mallctl) {
        size_t epoch = 1, active, dirty_pages, page, size = sizeof epoch;
        mallctl("epoch", NULL, NULL, &epoch, size);
        mallctl("stats.allocated", used, &size, NULL, 0);
        mallctl("stats.active", &active, &size, NULL, 0);
        mallctl("stats.arenas.4096.pdirty", &dirty_pages, &size, NULL, 0);
        mallctl("arenas.page", &page, &size, NULL, 0);
        *unused = active - *used + dirty_pages * page;
    }
#endif
}

int main(int argc, char **argv) {
    pthread_t keys, worker;
    char command[32];
#ifdef BOEHM
    GC_INIT();
    GC_disable();
#endif
    setlinebuf(stdout);
    entries = argument(argc, argv, 1, 32) * 1e6 / ENTRY;
    sem_init(&is_filled, 0, 0);
    pthread_create(&keys, NULL, load_keys, NULL);
    sem_wait(&is_filled);
    load_catalog(argc > 2);
    server = filled(sizeof *server);
    server->sessions = NULL;
    untouched = malloc_text(SPARSE);
    lose();
    puts("ready");
    while (fgets(command, sizeof command, stdin)) {
        if (!strcmp(command, "work\n")) is_working = 1, pthread_create(&worker, NULL, work, NULL);
        if (!strcmp(command, "rest\n")) is_working = 0, pthread_join(worker, NULL);
        if (!strcmp(command, "smash\n")) memset((char *)catalog->next->next + 16, 0x41, ENTRY + 16);
        if (!strcmp(command, "fork\n")) {
            while (fork()) pause();
            prctl(PR_SET_PDEATHSIG, SIGKILL);
        }
        size_t used, unused;
        own_totals(&used, &unused);
        printf("{\"pid\":%d,\"used\":%zu,\"free\":%zu,\"entries\":%ld,\"keys\":%d,\"lost\":%d,"
               "\"audits\":%ld,\"sessions\":%ld,\"longest_stall_s\":%f}\n",
               getpid(), used, unused, entries, KEYS, LOST, audits, opened, longest_stall);
    }
}

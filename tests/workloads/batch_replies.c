/* Builds a batch of large replies and frees them together, until it is killed. glibc trims its heap
 * after each batch, unless MALLOC_TRIM_THRESHOLD_ says otherwise. */
#include <string.h>
#include "common.h"

enum { REPLIES = 32, REPLY_BYTES = 48 << 10 };

SITE void *build_reply(int number) { return memset(sink = malloc(REPLY_BYTES), number, REPLY_BYTES); }

int main(void) {
    puts("ready");
    fflush(stdout);
    for (void *replies[REPLIES];;) {
        for (int i = 0; i < REPLIES; i++) replies[i] = build_reply(i);
        for (int i = 0; i < REPLIES; i++) free(replies[i]);
    }
}

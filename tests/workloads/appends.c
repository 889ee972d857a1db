/* Adds each piece of a message to a copy of all that came before, until it is killed. With an
 * argument it makes room for the whole message once. */
#include <malloc.h>
#include <string.h>
#include "common.h"

enum { PIECE = 4096, MESSAGE = 256 * PIECE };
static char piece[PIECE];

SITE char *append_piece(char *message, size_t length) {
    char *longer = memcpy(malloc(length + PIECE), message, length);
    free(message);
    return longer;
}

int main(int argc, char **argv) {
    /* No page is faulted in twice, which would be a finding of its own. */
    mallopt(M_MMAP_THRESHOLD, 8 * MESSAGE);
    mallopt(M_TRIM_THRESHOLD, 64 * MESSAGE);
    puts("ready");
    fflush(stdout);
    for (;;) {
        char *message = malloc(argc > 1 ? MESSAGE : 1);
        for (size_t length = 0; length < MESSAGE; length += PIECE) {
            if (argc == 1) message = append_piece(message, length);
            sink = memcpy(message + length, piece, PIECE);
        }
        free(message);
    }
}

/* Plays each tone in a thread of its own, and never joins it. With an argument it does. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>
#include "common.h"

static void *play(void *unused) {
    char samples[32 << 10];
    sink = memset(samples, 1, sizeof samples);
    return unused;
}

SITE void start_tone(int joins) {
    pthread_t thread;
    if (pthread_create(&thread, 0, play, 0)) exit(1);
    if (joins) pthread_join(thread, 0);
}

int main(int argc, char **argv) {
    puts("ready");
    fflush(stdout);
    for (;;) {
        start_tone(argc > 1);
        usleep(20000);
    }
}

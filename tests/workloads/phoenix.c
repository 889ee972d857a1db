/* Answers each line of input with a checksum that leans on malloc and the loader, while a thread
 * checks that it keeps getting the same. It first executes itself anew at "exec", and at "fork" it
 * has a child answer.
 *
 *   phoenix */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include "common.h"

SITE unsigned long calculate(void) {
    unsigned long sum = dlsym(RTLD_NEXT, "puts") == (void *)puts;
    for (int i = 1; i <= 40; i++) {
        unsigned char *block = realloc(memset(calloc(i, 8), i, i), i * 40);
        for (int at = 0; at < i * 8; at++) sum = sum * 31 + block[at];
        free(block);
    }
    return sum;
}

static void *repeat(void *unused) {
    for (unsigned long first = calculate(); calculate() == first;) usleep(5000);
    abort();
    return unused;
}

static int answer(void) { return dprintf(1, "%lx\n", calculate()) < 0; }

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, repeat, NULL);
    answer();
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        int status;
        if (!strcmp(line, "exec\n")) return execv("/proc/self/exe", argv);
        if (strcmp(line, "fork\n")) answer();
        else if (fork() == 0) _exit(answer());
        else if (wait(&status) < 0 || status) return 1;
    }
}

/* A server that keeps the addresses of its connections only in an epoll set. It says "ready" and waits. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include "common.h"

enum { CONNECTIONS = 200, CONNECTION_BYTES = 4000 };

int main(void) {
    int set = epoll_create1(0);
    for (int i = 0; i < CONNECTIONS; i++) {
        struct epoll_event event = {EPOLLIN, {.ptr = calloc(1, CONNECTION_BYTES)}};
        if (epoll_ctl(set, EPOLL_CTL_ADD, eventfd(0, 0), &event)) abort();
    }
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
}

/* A process that nobody traces. It naps and forks in turn, and gives its longest wait for each.
 *
 *   bystander SECONDS */
#include <sys/wait.h>
#include "common.h"

enum { NAP_US = 1000 };

int main(int argc, char **argv) {
    double longest_nap = 0, longest_fork = 0, end = now() + argument(argc, argv, 1, 5);
    while (now() < end) {
        double began = now();
        usleep(NAP_US);
        double woke = now();
        if (!fork()) _exit(0);
        double late = woke - began - NAP_US / 1e6, forking = now() - woke;
        if (late > longest_nap) longest_nap = late;
        if (forking > longest_fork) longest_fork = forking;
        wait(0);
    }
    printf("{\"longest_wake_s\":%.5f,\"longest_fork_s\":%.5f}\n", longest_nap, longest_fork);
}

/* A healthy, busy service: it allocates briskly, and spends its time on arithmetic.
 *
 *   brisk SECONDS [WORK] */
#include "common.h"

SITE void handle_request(long work) {
    char *request = sink = malloc(300);
    compute(work);
    free(request);
}

int main(int argc, char **argv) {
    long requests = 0, work = argument(argc, argv, 2, 1000);
    double seconds = argument(argc, argv, 1, 3), start = now();
    while (now() - start < seconds)
        for (int i = 0; i < 100; i++, requests++) handle_request(work);
    printf("{\"elapsed_s\":%.4f,\"sites\":{" SITE_TRUTH "}}\n",
           now() - start, "handle_request", requests, requests * 300, requests * 300);
}

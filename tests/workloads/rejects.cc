// rejects traced|thrown|returned: rejects one input after another, until it is killed. It reports
// each by an exception that names its stack, by a bare exception, or by a return value.
#include <execinfo.h>
#include <string.h>
#include "common.h"

static bool traces, throws;

extern "C" SITE void describe_stack() {
    void *frames[16];
    free(backtrace_symbols(frames, backtrace(frames, 16)));
}

extern "C" SITE bool check_input(int depth) {
    if (depth > 0) return sink = check_input(depth - 1) ? &throws : nullptr;
    if (traces) describe_stack();
    if (throws) throw depth;
    return false;
}

int main(int, char **argv) {
    traces = !strcmp(argv[1], "traced");
    throws = strcmp(argv[1], "returned");
    puts("ready");
    fflush(stdout);
    for (;;) try {
        check_input(6);
    } catch (int) {
    }
}

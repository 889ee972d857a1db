/* Allocates from places whose stacks are hard to follow, 100 times from each, and then reads the
 * clock, which is in the vDSO, for half a second.
 *
 *   contexts */
#include <signal.h>
#include <ucontext.h>
#include "common.h"

#define TAKE() do { for (int i = 0; i < 100; i++) free(sink = malloc(100)); } while (0)
#define KEEP_FRAME() __asm__ volatile("")

static ucontext_t scheduler, coroutines[2];
static char stacks[3][65536];

SITE void in_handler(int signal) { TAKE(); }
SITE void on_own_stack(int signal) { TAKE(); }
SITE void interrupted(int signal) { raise(signal); KEEP_FRAME(); }
SITE void deep(void) { TAKE(); }
SITE void too_deep(void) { TAKE(); }
SITE void descend(int depth, void (*bottom)(void)) { depth ? descend(depth - 1, bottom) : bottom(); KEEP_FRAME(); }
SITE void in_coroutine(void) { free(sink = malloc(100)); KEEP_FRAME(); }
SITE void coroutine(int self) { for (;;) { in_coroutine(); swapcontext(&coroutines[self], &scheduler); } }
SITE void watch_clock(void) { for (double start = now(); now() - start < 0.5;) {} }

int main(void) {
    signal(SIGUSR1, in_handler);
    interrupted(SIGUSR1);
    sigaltstack(&(stack_t){.ss_sp = stacks[2], .ss_size = sizeof stacks[2]}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_own_stack, .sa_flags = SA_ONSTACK}, NULL);
    interrupted(SIGUSR2);
    descend(199, deep);
    descend(20000, too_deep);
    for (int i = 0; i < 2; i++) {
        getcontext(&coroutines[i]);
        coroutines[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
        makecontext(&coroutines[i], (void (*)(void))coroutine, 1, i);
    }
    for (int i = 0; i < 100; i++) swapcontext(&scheduler, &coroutines[i % 2]);
    watch_clock();
    const char *sites[] = {"in_handler", "on_own_stack", "deep", "too_deep", "in_coroutine"};
    printf("{\"sites\":{");
    for (int i = 0; i < 5; i++) printf(SITE_TRUTH "%s", sites[i], 100L, 10000L, 10000L, i < 4 ? "," : "}}\n");
}

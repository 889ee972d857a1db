/* A service that does what each line of its input says, and then echoes the line.
 *
 *   work       it and each of its workers take 100 blocks of 4000 bytes in handle_request
 *   sip        it takes one block in take_one
 *   storm      they allocate as fast as they can in flood, with short naps, for 3 seconds
 *   fork N     start N workers
 *   reuse      end the one worker, and start another with the same pid
 *   retire     end the latest worker
 *   claim PID  start a worker with that pid
 *   brood N    start N children, one after the other, that end at once
 *   load       dlopen Boehm GC; unload closes it
 *   collect    take 100 blocks of 64 KiB from it in use_collector, and collect 5 times
 *   count      print how many collections it has made in all
 *   sandbox    from now on, die at any system call that `work` does not need */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include "common.h"

static int workers[256], worker_count;
static pid_t last_worker;
static void *collector;

SITE void handle_request(void) { for (int i = 0; i < 100; i++) free(sink = malloc(4000)); }

SITE void take_one(void) { free(sink = malloc(64)); sink = 0; }

SITE void flood(void) {
    for (double start = now(); now() - start < 3; usleep(5000))
        for (int i = 0; i < 100; i++) free(sink = malloc(64));
}

SITE void use_collector(void) {
    void *(*take)(size_t) = dlsym(collector, "GC_malloc_atomic");
    void (*collect)(void) = dlsym(collector, "GC_gcollect");
    for (int i = 0; i < 100; i++) sink = take(65536);
    for (int i = 0; i < 5; i++) collect();
}

static void perform(char order) { order == 'w' ? handle_request() : flood(); }

static void start_worker(pid_t wanted_pid) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) abort();
    struct clone_args with_pid = {.exit_signal = SIGCHLD, .set_tid = (size_t)&wanted_pid, .set_tid_size = 1};
    last_worker = wanted_pid ? syscall(SYS_clone3, &with_pid, sizeof with_pid) : fork();
    if (last_worker < 0) abort();
    workers[worker_count++] = ends[0];
    if (last_worker) return (void)close(ends[1]);
    while (worker_count) close(workers[--worker_count]);
    for (char order; read(ends[1], &order, 1) == 1; send(ends[1], &order, 1, 0)) perform(order);
    _exit(0);
}

static void sandbox(void) {
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(read), ALLOW(write), ALLOW(brk), ALLOW(exit_group),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) abort();
}

SITE void obey(const char *line) {
#define IS(word) !strncmp(line, word, strlen(word))
    int count = atoi(line + strcspn(line, " "));
    if (IS("work") || IS("storm")) {
        for (int i = 0; i < worker_count; i++) send(workers[i], line, 1, 0);
        perform(*line);
        for (int i = 0; i < worker_count; i++) recv(workers[i], &(char){0}, 1, 0);
    }
    if (IS("sip")) take_one();
    if (IS("fork")) while (count--) start_worker(0);
    if (IS("reuse")) { close(workers[--worker_count]); wait(NULL); start_worker(last_worker); }
    if (IS("retire")) { close(workers[--worker_count]); wait(NULL); }
    if (IS("claim")) start_worker(count);
    if (IS("brood")) while (count--) { if (fork()) wait(NULL); else _exit(0); }
    if (IS("load")) {
        if (!(collector = dlopen("libgc.so.1", RTLD_NOW))) abort();
        ((void (*)(void))dlsym(collector, "GC_init"))();
    }
    if (IS("unload")) dlclose(collector);
    if (IS("collect")) use_collector();
    if (IS("count")) printf("%zu ", ((size_t (*)(void))dlsym(collector, "GC_get_gc_no"))());
    if (IS("sandbox")) sandbox();
}

int main(void) {
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        obey(line);
        fputs(line, stdout);
    }
}

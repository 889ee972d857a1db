// A minimal JIT compiler: generated code calls malloc, and a perf map with some bad lines names
// it. Then the same address gets another name.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// push %rbp; mov %rsp,%rbp; call *%rsi; pop %rbp; ret
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};

int main(void) {
    int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *page = mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *(*generated)(size_t, void *(*)(size_t)) = memcpy(page, CODE, sizeof CODE);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p 8 discarded\nnot a line\n%p zz \xff\n", page, page);
    for (char name[64]; scanf("%63s", name) == 1;) {
        fprintf(map, "%p 8 %s\n", page, name);
        fflush(map);
        for (int call = 0; call < 100; call++) free(generated(5000, malloc));
    }
    unlink(path);
}

/* Calls each function of library.c 100 times, each from a site of its own. */
#include "../common.h"

void *dlsym(void *, const char *), *dlvsym(void *, const char *);
int dladdr(const void *), old_dladdr(const void *), dladdr1(const void *);
__asm__(".symver old_dladdr, dladdr@OLD");

#define REPEAT(call) for (int i = 0; i < 100; i++) call

SITE void by_name(void) { REPEAT(dlsym(NULL, "name")); }
SITE void by_alias(void) { REPEAT(dlvsym(NULL, "name")); }
SITE void by_old_version(void) { REPEAT(old_dladdr(by_name)); }
SITE void by_new_version(void) { REPEAT(dladdr(by_name)); }
SITE void by_ifunc(void) { REPEAT(dladdr1(by_name)); }

int main(void) {
    by_name();
    by_alias();
    by_old_version();
    by_new_version();
    by_ifunc();
}

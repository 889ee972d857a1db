/* Before glibc 2.34, libdl's dladdr only jumps to libc's _dl_addr. This is each of the two, and a
 * program that makes 100 calls of a millisecond. */
#include <unistd.h>

int dladdr(const void *), _dl_addr(const void *);

#if defined LIBC
int dl_iterate_phdr(void) { return 0; }
int _dl_addr(const void *address) { return usleep(1100) == 0; }
#elif defined LIBDL
void *dlsym(void) { return 0; }
int dladdr(const void *address) { return _dl_addr(address); }
#else
int main(void) { for (int i = 0; i < 100; i++) dladdr(main); }
#endif

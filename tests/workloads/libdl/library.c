/* The dl functions in a library of their own, as before glibc 2.34, and in each shape that a symbol
 * can have: dladdr has two versions, dladdr1 is an IFUNC, and dlvsym is an alias of dlsym. */
static volatile int calls[5];

void *dlsym(void *handle, const char *name) { calls[0]++; return handle; }
void *dlvsym(void *, const char *) __attribute__((alias("dlsym")));

__attribute__((symver("dladdr@OLD"))) int old_version(const void *address) { return ++calls[1]; }
__attribute__((symver("dladdr@@NEW"))) int new_version(const void *address) { return ++calls[2]; }

static int for_old_cpus(const void *address) { return ++calls[3]; }
static int for_new_cpus(const void *address) { return ++calls[4]; }
static void *choose(void) { return calls[0] ? for_old_cpus : for_new_cpus; }
int dladdr1(const void *) __attribute__((ifunc("choose")));

/* Ordinary calls that a return probe breaks, because it replaces the return
 * address. Exits 0 only when all of them behave as they do untraced.
 *
 *   fragile            (needs libloader.so and plugins/libplugin.so, see Makefile) */
#include <dlfcn.h>
#include <new>
#include "common.h"

extern "C" void *load_plugin(void);

static int check(const char *what, bool holds) {
    printf("%s: %s\n", what, holds ? "ok" : "BROKEN");
    return !holds;
}

SITE bool catches_bad_alloc(size_t bytes) {
    try { sink = operator new(bytes); } catch (const std::bad_alloc &) { return true; }
    return false;
}

int main() {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    int broken = check("dlsym(RTLD_NEXT)", dlsym(RTLD_NEXT, "puts"));
    broken += check("dlopen through the caller's RUNPATH", load_plugin());
    broken += check("bad_alloc out of operator new", catches_bad_alloc(size_t{1} << 60));
    return broken;
}

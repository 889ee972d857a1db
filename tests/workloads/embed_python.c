// embed_python LIBRARY ARGUMENT...: runs Python from its shared library, as a host program does.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
    int (*run)(int, char **) = library ? dlsym(library, "Py_BytesMain") : NULL;
    if (!run) {
        fprintf(stderr, "%s\n", argc > 1 ? dlerror() : "usage: embed_python LIBRARY ARGUMENT...");
        return 2;
    }
    return run(argc - 1, argv + 1);
}

# Builds the workloads the way distributions build software: optimised, without frame pointers.
# Every NAME.c here becomes OUT/NAME; one that includes <gc.h> is linked with Boehm GC.
#
#   make -C tests/workloads OUT=/some/folder

OUT ?= ../../target/workloads
FLAGS := -O2 -g -fomit-frame-pointer -pthread
SHARED := $(wildcard *.h) Makefile
VARIANTS := poll_storm_cured poll_storm_static poll_storm_stripped churn_gc fragile libnatives.so
VARIANTS += churn_fixed churn_static libdl_user libdl_forwarded
SCRIPTS := orders.js orders.py shop.rb
VARIANTS += $(foreach allocator,jemalloc mimalloc tcmalloc,churn_$(allocator) operators_$(allocator))
VARIANTS += operators_jemalloc_static operators_tcmalloc_static rows
VARIANTS += churn_musl entry_points_musl leak_musl leak_musl_static orders orders_stripped

jemalloc := -DJEMALLOC -ljemalloc
jemalloc_static := -DJEMALLOC -l:libjemalloc_pic.a -lm
mimalloc := -DMIMALLOC -lmimalloc
tcmalloc := -ltcmalloc_minimal
tcmalloc_static := -l:libtcmalloc_minimal.a
GO := CGO_ENABLED=0 GOCACHE=$(abspath $(OUT))/go-cache go

all: $(addprefix $(OUT)/,$(SCRIPTS))
all: $(addprefix $(OUT)/,$(basename $(wildcard *.c)) $(VARIANTS))

$(OUT)/%: %.c $(SHARED) | $(OUT)/plugins
	gcc $(FLAGS) $< -o $@ -Wl,--as-needed -lgc

$(OUT)/poll_storm_static: poll_storm.c $(SHARED) | $(OUT)/plugins
	gcc $(FLAGS) $< -o $@ -l:libgc.a

$(OUT)/poll_storm_stripped: $(OUT)/poll_storm_static
	strip $< -o $@

# new_buffer reuses its buffer.
$(OUT)/poll_storm_cured: poll_storm.c $(SHARED) | $(OUT)/plugins
	sed 's/sink = \(GC_malloc_atomic([A-Z_]*)\)/static void *kept; sink = kept = kept ? kept : \1/' $< | \
	    gcc $(FLAGS) -x c - -o $@ -lgc

$(OUT)/churn_gc: churn.c $(SHARED) | $(OUT)/plugins
	gcc $(FLAGS) $< -o $@ -DBOEHM -lgc

$(addprefix $(OUT)/churn_,jemalloc mimalloc tcmalloc): $(OUT)/churn_%: churn.c $(SHARED) | $(OUT)/plugins
	gcc $(FLAGS) $< -o $@ $($*)

$(OUT)/operators_%: operators.cc $(SHARED) | $(OUT)/plugins
	g++ $(FLAGS) $< -o $@ $($*)

$(OUT)/%_musl: %.c $(SHARED) | $(OUT)/plugins
	musl-gcc $(FLAGS) $< -o $@

$(OUT)/%_musl_static: %.c $(SHARED) | $(OUT)/plugins
	musl-gcc $(FLAGS) $< -o $@ -static

$(OUT)/rows: rows.rs | $(OUT)/plugins
	rustc --edition 2024 -O -g $< -o $@ -Clink-arg=-l:libjemalloc_pic.a

$(OUT)/orders: orders.go | $(OUT)/plugins
	$(GO) build -o $@ $<

$(OUT)/orders_stripped: orders.go | $(OUT)/plugins
	$(GO) build -o $@ -ldflags='-s -w' $<

$(OUT)/libnatives.so: Makefile | $(OUT)/plugins
	seq 0 39999 | sed 's/.*/.globl native_&\n.type native_&,@function\nnative_&: ret\n.size native_&,1/' | \
	    gcc -shared -Wa,--noexecstack -x assembler - -o $@

$(OUT)/plugins/libplugin.so: Makefile | $(OUT)/plugins
	echo 'int plugin;' | gcc -shared -fPIC -x c - -o $@

$(OUT)/libloader.so: $(OUT)/plugins/libplugin.so
	printf '#include <dlfcn.h>\nvoid *load_plugin(void) { return dlopen("libplugin.so", RTLD_NOW); }\n' | \
	    gcc -shared -fPIC -x c - -o $@ -Wl,-rpath,'$$ORIGIN/plugins'

$(OUT)/fragile: fragile.cc $(OUT)/libloader.so $(SHARED)
	g++ $(FLAGS) $< -o $@ -L$(OUT) -lloader -Wl,-rpath,'$$ORIGIN'

# Not part of `all`, which needs no JDK.
java: $(OUT)/java/Workload.class

$(OUT)/java/Workload.class: $(wildcard java/*.java)
	javac --release 17 -cp /usr/share/java/jna.jar -d $(@D) $^

$(OUT)/churn_fixed: churn.c $(SHARED) | $(OUT)/plugins
	gcc $(FLAGS) $< -o $@ -fno-pie -no-pie

$(OUT)/churn_static: churn.c $(SHARED) | $(OUT)/plugins
	gcc $(FLAGS) $< -o $@ -static

$(OUT)/libdl_user: $(wildcard libdl/*) $(SHARED) | $(OUT)/plugins
	gcc -O2 -s -shared -fPIC libdl/library.c -o $(OUT)/libdl_apart.so -Wl,--version-script=libdl/versions.map
	gcc $(FLAGS) libdl/user.c -o $@ -L$(OUT) -ldl_apart -Wl,-rpath,'$$ORIGIN'

$(OUT)/libdl_forwarded: libdl/forwarded.c $(SHARED) | $(OUT)/plugins
	gcc -O2 -s -shared -fPIC $< -DLIBC -o $(OUT)/libc_before.so
	gcc -O2 -s -shared -fPIC $< -DLIBDL -o $(OUT)/libdl_before.so -L$(OUT) -lc_before -Wl,-rpath,'$$ORIGIN'
	gcc $(FLAGS) $< -o $@ -L$(OUT) -ldl_before -Wl,-rpath,'$$ORIGIN'

$(addprefix $(OUT)/,$(SCRIPTS)): $(OUT)/%: % | $(OUT)/plugins
	cp $< $@

$(OUT)/plugins:
	mkdir -p $@

.PHONY: java
.DELETE_ON_ERROR:

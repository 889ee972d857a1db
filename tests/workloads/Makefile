# Builds the workloads the way distributions build software: optimised, without frame pointers.
# Every NAME.c here becomes OUT/NAME; one that includes <gc.h> is linked with Boehm GC.
#
#   make -C tests/workloads OUT=/some/folder

OUT ?= ../../target/workloads
GCC := gcc
GXX := g++
MUSL_GCC := musl-gcc
STRIP := strip
FLAGS := -O2 -g -fomit-frame-pointer -pthread
SHARED := $(wildcard *.h) Makefile
VARIANTS := poll_storm_cured poll_storm_static poll_storm_stripped churn_gc fragile libnatives.so
VARIANTS += churn_fixed churn_static libdl_user libdl_forwarded
VARIANTS += hoard_musl $(addprefix hoard_,jemalloc mimalloc tcmalloc boehm)
VARIANTS += full_cache rejects libnatives_many.so
VARIANTS += kept_jemalloc kept_boehm kept_boehm_stripped kept_stripped kept_mimalloc classes classes_stripped
VARIANTS += libswapped_one.so libswapped_two.so
SCRIPTS := old_objects.py orders.js orders.py shop.rb on_boehm.sh
VARIANTS += $(foreach allocator,jemalloc mimalloc tcmalloc,churn_$(allocator) operators_$(allocator))
VARIANTS += operators_jemalloc_static operators_tcmalloc_static rows
VARIANTS += churn_musl entry_points_musl entry_points_musl_static leak_musl leak_musl_static orders orders_stripped

jemalloc := -DJEMALLOC -ljemalloc
jemalloc_static := -DJEMALLOC -l:libjemalloc_pic.a -lm
boehm := -DBOEHM -lgc
boehm_stripped := -DBOEHM -l:libgc.a -s
stripped := -static -s
mimalloc := -DMIMALLOC -lmimalloc
tcmalloc := -ltcmalloc_minimal
tcmalloc_static := -l:libtcmalloc_minimal.a
GO := CGO_ENABLED=0 GOCACHE=$(abspath $(OUT))/go-cache go

all: $(addprefix $(OUT)/,$(SCRIPTS))
all: $(addprefix $(OUT)/,$(basename $(wildcard *.c)) $(VARIANTS))

$(OUT)/%: %.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ -Wl,--as-needed -lgc

$(OUT)/poll_storm_static: poll_storm.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ -l:libgc.a

$(OUT)/poll_storm_stripped: $(OUT)/poll_storm_static
	$(STRIP) $< -o $@

# new_buffer reuses its buffer.
$(OUT)/poll_storm_cured: poll_storm.c $(SHARED) | $(OUT)/plugins
	sed 's/sink = \(GC_malloc_atomic([A-Z_]*)\)/static void *kept; sink = kept = kept ? kept : \1/' $< | \
	    $(GCC) $(FLAGS) -x c - -o $@ -lgc

$(addprefix $(OUT)/hoard_,jemalloc mimalloc tcmalloc boehm): $(OUT)/hoard_%: hoard.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ $($*)

$(OUT)/churn_gc: churn.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ -DBOEHM -lgc

$(addprefix $(OUT)/churn_,jemalloc mimalloc tcmalloc): $(OUT)/churn_%: churn.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ $($*)

$(OUT)/kept_%: kept.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ -Wl,--no-as-needed $($*)

$(OUT)/classes $(OUT)/classes_stripped: classes.cc $(SHARED) | $(OUT)/plugins
	$(GXX) $(FLAGS) $< -o $@ $(if $(filter %_stripped,$@),-s)

$(OUT)/operators_%: operators.cc $(SHARED) | $(OUT)/plugins
	$(GXX) $(FLAGS) $< -o $@ $($*)

$(OUT)/%_musl: %.c $(SHARED) | $(OUT)/plugins
	$(MUSL_GCC) $(FLAGS) $< -o $@

$(OUT)/%_musl_static: %.c $(SHARED) | $(OUT)/plugins
	$(MUSL_GCC) $(FLAGS) $< -o $@ -static

$(OUT)/rows: rows.rs | $(OUT)/plugins
	rustc --edition 2024 -O -g $< -o $@ -Clink-arg=-l:libjemalloc_pic.a

$(OUT)/orders $(OUT)/full_cache: $(OUT)/%: %.go | $(OUT)/plugins
	$(GO) build -o $@ $<

$(OUT)/orders_stripped: orders.go | $(OUT)/plugins
	$(GO) build -o $@ -ldflags='-s -w' $<

$(OUT)/libnatives.so: LAST := 39999
# A search in it takes so long that the probes hardly show in the program's own timing.
$(OUT)/libnatives_many.so: LAST := 299999
$(OUT)/libnatives.so $(OUT)/libnatives_many.so: Makefile | $(OUT)/plugins
	seq 0 $(LAST) | sed 's/.*/.globl native_&\n.type native_&,@function\nnative_&: ret\n.size native_&,1/' | \
	    $(GCC) -shared -Wa,--noexecstack -x assembler - -o $@

# With as many exported symbols as a large program has, for a trace to search.
$(OUT)/rejects: rejects.cc $(SHARED) | $(OUT)/plugins
	seq 8000 | sed 's/.*/.globl field_&\nfield_&: ret/' | \
	    $(GXX) $(FLAGS) -rdynamic -Wa,--noexecstack $< -x assembler - -o $@

$(OUT)/plugins/libplugin.so: Makefile | $(OUT)/plugins
	echo 'int plugin;' | $(GCC) -shared -fPIC -x c - -o $@

# The same code at the same offsets, under two names.
$(OUT)/libswapped_%.so: Makefile | $(OUT)/plugins
	echo 'static void from_$*(void) { void *volatile block = __builtin_malloc(16); __builtin_free(block); __asm__(""); } void *take = from_$*;' | \
	    $(GCC) $(FLAGS) -shared -fPIC -x c - -o $@

$(OUT)/libloader.so: $(OUT)/plugins/libplugin.so
	printf '#include <dlfcn.h>\nvoid *load_plugin(void) { return dlopen("libplugin.so", RTLD_NOW); }\n' | \
	    $(GCC) -shared -fPIC -x c - -o $@ -Wl,-rpath,'$$ORIGIN/plugins'

$(OUT)/fragile: fragile.cc $(OUT)/libloader.so $(SHARED)
	$(GXX) $(FLAGS) $< -o $@ -L$(OUT) -lloader -Wl,-rpath,'$$ORIGIN'

# Not part of `all`, which needs neither a JDK nor Crystal.
servers: java $(OUT)/page_server
java: $(OUT)/java/Workload.class $(OUT)/planted-java/Planted.class

$(OUT)/page_server: page_server.cr | $(OUT)/plugins
	CRYSTAL_CACHE_DIR=$(abspath $(OUT))/crystal-cache crystal build --release $< -o $@

$(OUT)/java/Workload.class: $(wildcard java/*.java)
	javac --release 17 -cp /usr/share/java/jna.jar -d $(@D) $^

$(OUT)/planted-java/Planted.class: planted/Planted.java
	javac -source 8 -target 8 -Xlint:-options -d $(@D) $<

$(OUT)/churn_fixed: churn.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ -fno-pie -no-pie

$(OUT)/churn_static: churn.c $(SHARED) | $(OUT)/plugins
	$(GCC) $(FLAGS) $< -o $@ -static

$(OUT)/libdl_user: $(wildcard libdl/*) $(SHARED) | $(OUT)/plugins
	$(GCC) -O2 -s -shared -fPIC libdl/library.c -o $(OUT)/libdl_apart.so -Wl,--version-script=libdl/versions.map
	$(GCC) $(FLAGS) libdl/user.c -o $@ -L$(OUT) -ldl_apart -Wl,-rpath,'$$ORIGIN'

$(OUT)/libdl_forwarded: libdl/forwarded.c $(SHARED) | $(OUT)/plugins
	$(GCC) -O2 -s -shared -fPIC $< -DLIBC -o $(OUT)/libc_before.so
	$(GCC) -O2 -s -shared -fPIC $< -DLIBDL -o $(OUT)/libdl_before.so -L$(OUT) -lc_before -Wl,-rpath,'$$ORIGIN'
	$(GCC) $(FLAGS) $< -o $@ -L$(OUT) -ldl_before -Wl,-rpath,'$$ORIGIN'

$(addprefix $(OUT)/,$(SCRIPTS)): $(OUT)/%: % | $(OUT)/plugins
	cp $< $@

$(OUT)/plugins:
	mkdir -p $@

.PHONY: servers java
.DELETE_ON_ERROR:

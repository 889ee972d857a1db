//! The HotSpot JVM, read from outside: nothing is loaded into it, and it needs no flag.

mod buffers;
mod code;
mod collections;
mod frames;
mod inline_allocation;
mod jruby;
mod jvm;
mod layout;
mod memory;
mod methods;
mod names;
mod stream;

use super::*;

pub static HOTSPOT: Runtime = Runtime {
    name: "hotspot",
    marks: &[Mark::Symbol("gHotSpotVMStructs")],
    probes: &[
        Probe::new("GC pause", Role::Pauses(&collections::PAUSES)).needed_for("collections"),
        Probe::new("new", Role::Refill(&buffers::REFILL)).needed_for("Java allocations"),
    ],
    parts: &[
        Part { functions: &["JVM_GC"], work: Work::CollectingOnRequest },
        Part {
            functions: &[
                "_ZN10GangWorker3runEv",
                "_ZN12WorkerThread3runEv",
                "_ZN18ConcurrentGCThread3runEv",
                "_ZN16VM_G1CollectFull4doitEv",
                "_ZN20VM_G1PauseConcurrent4doitEv",
                "_ZN24VM_G1TryInitiateConcMark4doitEv",
                "_ZN25VM_G1CollectForAllocation4doitEv",
                "_ZN17VM_GenCollectFull4doitEv",
                "_ZN26VM_GenCollectForAllocation4doitEv",
                "_ZN21VM_ParallelGCSystemGC4doitEv",
                "_ZN29VM_ParallelGCFailedAllocation4doitEv",
                "_ZN31VM_CollectForMetadataAllocation4doitEv",
                "_ZN13VM_XOperation4doitEv",
                "_ZN13VM_ZOperation4doitEv",
            ],
            work: Work::Collecting(None),
        },
        Part {
            functions: &[
                "_ZNK12MemAllocator*",
                "_ZN14TypeArrayKlass15allocate_common*",
                "_ZN13ObjArrayKlass8allocate*",
                "_ZN13InstanceKlass17allocate_*",
            ],
            work: Work::Allocating,
        },
        // Stacks are cut at these, so that the mallocs of the JVM's own threads make a few sites.
        Part {
            functions: &[
                "_ZN13CompileBroker20compiler_thread_loopEv",
                "_ZN8VMThread3runEv",
                "_ZN6Thread8call_runEv",
            ],
            work: Work::Wrapping,
        },
        Part { functions: &["*"], work: Work::Hosting },
    ],
    inspector: Some(jvm::Jvm::inspector),
    advice: Advice {
        thrash: "Or raise -Xmx: the heap is too small for this rate.",
        explicit_collections: "Remove the System.gc() call, or start with -XX:+DisableExplicitGC.",
        allocation: "Look for boxing, string building and needless copies.",
        large_objects: "From half a region (-XX:G1HeapRegionSize) up, G1 treats an object as \
            humongous and collects early for it.",
        large_from_bytes: 512 << 10,
        leak: "Look for a collection, cache or listener list that keeps old objects reachable.",
    },
    ..Runtime::EMPTY
};

//! The HotSpot JVM, read from outside: nothing is loaded into it, and it needs no flag.

mod buffers;
mod causes;
mod code;
mod collections;
mod counters;
mod forwarding;
mod frames;
mod inline_allocation;
mod jruby;
mod jvm;
mod layout;
mod memory;
mod methods;
mod names;
mod shape;
mod stream;
mod tables;

pub use self::{
    forwarding::{CopyingHeap, Header},
    names::{is_library, of_type},
    stream::Stream,
    tables::{Source, Tables},
};
use super::*;

pub static HOTSPOT: Runtime = Runtime {
    name: "hotspot",
    marks: &[Mark::Symbol("gHotSpotVMStructs")],
    hidden: &[],
    probes: &[
        Probe::new("GC pause", Role::Pauses(&collections::PAUSES)).needed_for("collections"),
        Probe::new("new", Role::Refill(&buffers::REFILL)).needed_for("Java allocations"),
        Probe::new("_ZN14ZPageAllocator16alloc_page_stallE*", Role::Stall),
        Probe::new("_ZN14XPageAllocator16alloc_page_stallE*", Role::Stall),
        Probe::new("_ZN23ShenandoahControlThread20handle_alloc_failureE*", Role::Stall),
        Probe::new("_ZN20ShenandoahController20handle_alloc_failureE*", Role::Stall),
    ],
    parts: &[
        Part { functions: &["JVM_GC"], work: Work::CollectingOnRequest },
        Part {
            functions: &[
                // The collectors' own threads.
                "_ZN10GangWorker*",
                "_ZN26YieldingFlexibleGangWorker4loopEv",
                "_ZN12WorkerThread3runEv",
                "_ZN12GCTaskThread3runEv",
                "_ZN18ConcurrentGCThread3runEv",
                "_ZN20ConcurrentMarkThread3runEv",
                "_ZN24ConcurrentG1RefineThread3runEv",
                "_ZN25ConcurrentMarkSweepThread3runEv",
                // What the VM thread does for them.
                "_ZN16VM_CGC_Operation4doitEv",
                "_ZN19VM_CMS_*",
                "_ZN16VM_G1CollectFull4doitEv",
                "_ZN20VM_G1PauseConcurrent4doitEv",
                "_ZN23VM_G1IncCollectionPause4doitEv",
                "_ZN24VM_G1TryInitiateConcMark4doitEv",
                "_ZN25VM_G1CollectForAllocation4doitEv",
                "_ZN17VM_GenCollectFull4doitEv",
                "_ZN26VM_GenCollectForAllocation4doitEv",
                "_ZN27VM_GenCollectFullConcurrent4doitEv",
                "_ZN18VM_SerialGCCollect4doitEv",
                "_ZN29VM_SerialCollectForAllocation4doitEv",
                "_ZN20VM_ParallelGCCollect4doitEv",
                "_ZN21VM_ParallelGCSystemGC4doitEv",
                "_ZN29VM_ParallelGCFailedAllocation4doitEv",
                "_ZN31VM_ParallelCollectForAllocation4doitEv",
                "_ZN31VM_CollectForMetadataAllocation4doitEv",
                "_ZN19VM_ShenandoahFullGC4doitEv",
                "_ZN21VM_ShenandoahInitMark4doitEv",
                "_ZN26VM_ShenandoahDegeneratedGC4doitEv",
                "_ZN28VM_ShenandoahFinalUpdateRefs4doitEv",
                "_ZN31VM_ShenandoahFinalMarkStartEvac4doitEv",
                "_ZN13VM_XOperation4doitEv",
                "_ZN13VM_ZOperation4doitEv",
            ],
            work: Work::Collecting(None),
        },
        Part {
            functions: &[
                "_ZNK12MemAllocator*",
                "_ZN13CollectedHeap23allocate_from_tlab_slow*",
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
                "_ZL10java_startP6Thread",
            ],
            work: Work::Wrapping,
        },
        Part { functions: &["*"], work: Work::Hosting },
    ],
    inspector: Some(jvm::Jvm::inspector),
    advice: Advice {
        thrash: "Or raise -Xmx: the heap is too small for this rate.",
        explicit_collections: "Remove the System.gc() call. -XX:+DisableExplicitGC is safe only \
            without direct buffers, which the JDK gets back by that call.",
        allocation: "Look for boxing, string building and needless copies.",
        large_objects: "From half a region (-XX:G1HeapRegionSize) up, G1 treats an object as \
            humongous and collects early for it.",
        large_from_bytes: 512 << 10,
        leak: "Look for a collection, cache or listener list that keeps old objects reachable.",
        long_pauses: "Keep fewer objects alive, or use -XX:+UseZGC, which collects beside the \
            program and needs spare heap and CPU for that.",
        ..Advice::NONE
    },
};

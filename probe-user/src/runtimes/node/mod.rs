//! Node's V8. Compiled code allocates inline, so objects are sampled where a young page fills up.
//! JavaScript frames are named from V8's heap.

/// The symbol of something in `v8::internal`.
macro_rules! v8 {
    ($name:literal) => {
        concat!("_ZN2v88internal", $name)
    };
}

mod cache;
mod code;
mod frames;
mod functions;
mod heap_layout;
mod heaps;
mod inline_allocation;
mod layout;
mod objects;
mod perf_map;
mod positions;

use std::sync::Arc;

use frames::Frames;
use gcprobe_ebpf::Register;
pub use heap_layout::HeapLayout;
use heaps::{Heaps, PAGE_BYTES};
use layout::Layout;
pub use objects::{pointer, small_integer};
use perf_map::MappedNames;
use rustc_hash::FxHashMap;

use super::*;

/// `AllocationOrigin::kGC`.
const FOR_COLLECTOR: u32 = 2;
const THIS: Register = Register::ARGUMENTS[0];
/// In an area that objects are cut from, and in a space.
const AREA_TOP: i32 = 8;
const SPACE_HEAP: i32 = 8;
/// The young area and the heap are both parts of an `Isolate`, which is smaller than this.
const MAX_ISOLATE_BYTES: u64 = 1 << 20;
const MAX_AREAS: usize = 4096;
const END: &str = "end";
const LARGE_OBJECT: &str = "large object";

/// The function that refills the young area, with the ways from its `this` to the space and to the
/// area. It takes a size, an alignment and an origin.
macro_rules! young_refill {
    ($function:literal, space: [$($space:literal),*], area: [$($area:literal),*]) => {
        Hook::entry(v8!($function)).reading(&[
            Value::Argument(1),
            Value::Argument(3),
            Value::Behind(THIS, &[$($space,)* SPACE_HEAP]),
            Value::Behind(THIS, &[$($area),*]),
            Value::Behind(THIS, &[$($area,)* AREA_TOP]),
        ])
    };
}

/// For V8 10, 11, and 12 on. Each has a function whose code must use the area's offset.
static YOUNG: [(Hook, &str, u16); 3] = [
    (
        young_refill!("8NewSpace16EnsureAllocationE*", space: [], area: [0xc8]),
        v8!("8NewSpace16EnsureAllocationE*"),
        0xc8,
    ),
    (
        young_refill!("17SemiSpaceNewSpace16EnsureAllocationE*", space: [], area: [0x50]),
        v8!("17SemiSpaceNewSpace16EnsureAllocationE*"),
        0x50,
    ),
    (
        young_refill!("32SemiSpaceNewSpaceAllocatorPolicy16EnsureAllocationE*", space: [0x10], area: [8, 0xa0]),
        v8!("13MainAllocator8ResetLabE*"),
        0xa0,
    ),
];

/// Unlike the spaces' own functions, this is not called again after a collection has made room.
static LARGE: Hook = Hook::entry(v8!("15MemoryAllocator17AllocateLargePageE*"))
    .reading(&[Value::Argument(2)])
    .named(LARGE_OBJECT);

/// By `GarbageCollector`.
const KINDS: [&str; 3] = ["scavenge", "mark-compact", "minor mark-sweep"];

/// Each worker thread has a heap of its own. Both functions begin with an instruction that the
/// kernel emulates, which `GCTracer::StartObservablePause` does not.
static PAUSES: PauseMarkers = PauseMarkers::on_one_thread(&[
    Marker::new(
        Signal::Begin(None),
        Hook::entry(v8!("4Heap24PerformGarbageCollectionE*"))
            .reading(&[Value::Argument(0), Value::Argument(1)])
            .with_stack(),
    ),
    Marker::new(Signal::End(None), Hook::entry(v8!("8GCTracer19StopObservablePauseE*")).named(END)),
]);

pub static NODE: Runtime = Runtime {
    name: "node",
    marks: &[Mark::Symbol("node_module_register")],
    hidden: &[],
    probes: &[
        Probe::new("Heap::CollectGarbage", Role::Pauses(&PAUSES)).needed_for("collections"),
        Probe::new("young space", Role::Refill(&YOUNG[0].0)),
        Probe::new("young space", Role::Refill(&YOUNG[1].0)),
        Probe::new("young space", Role::Refill(&YOUNG[2].0)),
        Probe::new("large object space", Role::Refill(&LARGE)).needed_for("large objects"),
    ],
    parts: &[
        Part {
            functions: &[v8!("4Heap24PreciseCollectAllGarbageE*")],
            work: Work::CollectingOnRequest,
        },
        Part {
            functions: &[v8!("9Scavenger*"), v8!("18ScavengerCollector*")],
            work: Work::Collecting(Some("scavenge")),
        },
        Part {
            functions: &[v8!("17ConcurrentMarking*"), v8!("18IncrementalMarking4StepE*")],
            work: Work::Collecting(Some("mark")),
        },
        Part { functions: &[v8!("7Sweeper*")], work: Work::Collecting(Some("sweep")) },
        Part {
            functions: &[
                v8!("4Heap14CollectGarbageE*"),
                v8!("9Evacuator*"),
                // From V8 12 on it collects in a lambda, which it calls through the last two.
                "_ZZN2v88internal4Heap14CollectGarbageE*",
                "_ZN4heap4base5Stack24SetMarkerAndCallbackImplIZN2v88internal4Heap14Collect*",
                "PushAllRegistersAndIterateStack",
            ],
            work: Work::Collecting(None),
        },
        Part {
            functions: &[
                v8!("13HeapAllocator*"),
                v8!("7Factory*"),
                v8!("11FactoryBase*"),
                v8!("8NewSpace*"),
                v8!("19NewLargeObjectSpace*"),
                v8!("19OldLargeObjectSpace*"),
                v8!("33Runtime_AllocateInYoungGenerationE*"),
            ],
            work: Work::Allocating,
        },
        Part { functions: &["*"], work: Work::Interpreting },
    ],
    inspector: Some(inspector),
    advice: Advice {
        thrash: "Or raise --max-semi-space-size, so that scavenges come less often.",
        explicit_collections: "Remove the gc() call: the collector runs by itself when it needs to.",
        large_objects: "Objects over 128 KiB each get pages of their own from the kernel.",
        large_from_bytes: 128 << 10,
        leak: "Look for a map, a listener or a closure that keeps old objects reachable.",
        external_memory: "V8 counts the contents of Buffers and ArrayBuffers, and goes through its \
            whole heap each time that they have grown by some 64 MiB. Reuse or pool the buffers.",
        ..Advice::NONE
    },
};

struct Node {
    version: [u32; 2],
    heaps: Shared<Heaps>,
    names: Names,
    /// Why young objects are not seen.
    misfit: Option<&'static str>,
    has_allocated: bool,
    /// For each young area, the top at which it last ran out.
    full_at: FxHashMap<u64, u64>,
}

enum Names {
    FromHeap(Shared<Frames>),
    /// With the reason.
    FromPerfMap(Shared<MappedNames>, String),
}

const UNKNOWN_YOUNG_SPACE: &str = "its young generation is not laid out as in Node 18 to 24";

fn inspector(module: &Arc<Module>, _: u64) -> Inspector {
    let number = |symbol| module.numbers(symbol).map_or(0, |[number]| number);
    let version = [number(v8!("7Version6major_E")), number(v8!("7Version6minor_E"))];
    let is_named = |hook: &Hook| hook.function.is_some_and(|(it, _)| module.binary.symbols.has(it));
    let misfit = match YOUNG.iter().find(|(hook, ..)| is_named(hook)) {
        Some(&(_, witness, area)) if module.confirms(&[(witness, &[area])]) => None,
        None if !is_named(&LARGE) => Some("it is stripped, and needs its debug symbols"),
        _ => Some(UNKNOWN_YOUNG_SPACE),
    };
    let names = match Layout::read(module, version[0]) {
        Ok(layout) => Names::FromHeap(shared(Frames::new(layout))),
        Err(reason) => Names::FromPerfMap(shared(MappedNames::default()), reason),
    };
    let frames = match &names {
        Names::FromHeap(frames) => FrameReader::Generated(frames.clone()),
        Names::FromPerfMap(names, _) => FrameReader::PerfMap(names.clone()),
    };
    let heaps = shared(Heaps::new(module));
    let (has_allocated, full_at) = Default::default();
    let node =
        shared(Node { version, heaps: heaps.clone(), names, misfit, has_allocated, full_at });
    Inspector {
        counters: Some(heaps),
        pauses: Some(node.clone()),
        refills: Some(node.clone()),
        frames: Some(frames),
        notes: Some(node),
        ..Inspector::default()
    }
}

impl PauseReader for Node {
    fn describe(&mut self, hit: &HookHit) -> Detail {
        if hit.name == END {
            // After a collection the same pages fill again.
            self.full_at.clear();
            return Detail::default();
        }
        let [heap, collector, ..] = hit.values;
        self.heaps.borrow_mut().began_collection(hit, heap);
        match (collector as u32, &self.names) {
            (1, Names::FromHeap(frames)) => frames.borrow_mut().doubt(),
            (2, _) => self.misfit = Some("it runs with --minor-ms or --minor-mc"),
            _ => {}
        }
        let kind = KINDS.get(collector as u32 as usize).map(|&kind| kind.into());
        Detail { kind, ..Detail::default() }
    }
}

impl RefillReader for Node {
    /// The slow path is also taken within a page, for V8's own observers, and once more before a
    /// collection. A page counts when an object first fails to fit it.
    fn weigh(&mut self, hit: &HookHit) -> Option<Batch> {
        let [size, origin, heap, area, top, _] = hit.values;
        self.has_allocated = true;
        if hit.name == LARGE_OBJECT {
            let batch = Batch { bytes: size, object_bytes: size, ..Batch::default() };
            return Some(Batch { is_beside_counter: true, ..batch });
        }
        if origin as u32 == FOR_COLLECTOR || self.misfit.is_some() {
            return None;
        }
        if area == 0 || area.abs_diff(heap) > MAX_ISOLATE_BYTES {
            self.misfit = Some(UNKNOWN_YOUNG_SPACE);
            return None;
        }
        if self.full_at.len() > MAX_AREAS {
            self.full_at.clear();
        }
        let object_bytes = u64::from(size as u32);
        let is_full = top != 0 && object_bytes > top.wrapping_neg() % PAGE_BYTES;
        (is_full && self.full_at.insert(area, top) != Some(top)).then(|| {
            self.heaps.borrow_mut().filled_page(hit, heap);
            let top_address = area.checked_add_signed(AREA_TOP.into());
            Batch { bytes: PAGE_BYTES, object_bytes, top_address, ..Batch::default() }
        })
    }
}

impl NoteSource for Node {
    fn unsupported(&self) -> Option<String> {
        let [major, minor] = self.version;
        let objects = self.misfit.map(|reason| {
            format!("In V8 {major}.{minor}, objects under 128 KiB are not seen: {reason}.")
        });
        let names = match &self.names {
            Names::FromHeap(frames) => (frames.borrow().are_mostly_unreadable())
                .then(|| "its frames are not as its v8dbg_ constants say.".into()),
            // Until there is a stack to name, its perf map has not been looked for.
            Names::FromPerfMap(_, _) if !self.has_allocated => None,
            Names::FromPerfMap(names, reason) => (!names.borrow().has_any).then(|| {
                format!(
                    "{reason}. Start Node with NODE_OPTIONS='--perf-basic-prof \
                     --interpreted-frames-native-stack' to get them."
                )
            }),
        };
        let names = names.map(|reason: String| {
            format!("In V8 {major}.{minor}, JavaScript functions have no names: {reason}")
        });
        objects.into_iter().chain(names).reduce(|objects, names| format!("{objects} {names}"))
    }

    fn notes(&self) -> Vec<String> {
        self.unsupported().into_iter().collect()
    }
}

//! Node's V8. Compiled code allocates inline, so objects are sampled where a young page fills up.
//! JavaScript functions get their names from the perf map that Node writes when asked to.

use std::sync::Arc;

use gcprobe_ebpf::Register;
use rustc_hash::FxHashMap;

use super::*;
use crate::profile::{Frame, FrameKind};

/// The symbol of something in `v8::internal`.
macro_rules! v8 {
    ($name:literal) => {
        concat!("_ZN2v88internal", $name)
    };
}

const PAGE_BYTES: u64 = 256 << 10;
/// `AllocationOrigin::kGC`.
const FOR_COLLECTOR: u32 = 2;
const AREA_TOP: i32 = 8;
const MAX_SPACES: usize = 4096;
const END: &str = "end";

/// How one version of V8 refills its young generation.
struct Young {
    version: [u32; 2],
    /// It takes the space, a size, an alignment and an origin.
    function: &'static str,
    /// In the space: the address of its start, top and limit.
    area: u16,
}

const NODE_18: Young =
    Young { version: [10, 2], function: v8!("8NewSpace16EnsureAllocationE*"), area: 0xc8 };
const NODE_20: Young = Young {
    version: [11, 3],
    function: v8!("17SemiSpaceNewSpace16EnsureAllocationE*"),
    area: 0x50,
};

macro_rules! young_refill {
    ($young:expr) => {
        Role::Refill(&Refill {
            tap: Tap::entry($young.function).reading(&[
                Value::Argument(1),
                Value::Argument(3),
                Value::Argument(0),
                Value::Behind(Register::ARGUMENTS[0], &[$young.area as i32, AREA_TOP]),
                Value::Behind(Register::ARGUMENTS[0], &[$young.area as i32]),
            ]),
            weigh: young_object,
        })
    };
}

/// The inspector weighs it, if it knows this version.
fn young_object(seen: &Seen) -> Option<Batch> {
    let object_bytes = u64::from(seen.values[0] as u32);
    let batch = Batch { weight: Weight::Bytes(0), object_bytes, type_name: None };
    (seen.values[1] as u32 != FOR_COLLECTOR).then_some(batch)
}

/// Unlike the spaces' own functions, this is not called again after a collection has made room.
static LARGE: Refill = Refill {
    tap: Tap::entry(v8!("15MemoryAllocator17AllocateLargePageE*")).reading(&[Value::Argument(2)]),
    weigh: |seen| {
        let object_bytes = seen.values[0];
        Some(Batch { weight: Weight::Bytes(object_bytes), object_bytes, type_name: None })
    },
};

fn of_kind(kind: &str) -> Detail {
    Detail { kind: Some(kind.into()), ..Detail::default() }
}

/// Each worker thread has a heap of its own.
static PAUSES: Pauses = Pauses {
    markers: &[
        Marker::new(
            Signal::Begin(None),
            Tap::entry(v8!("8GCTracer20StartObservablePauseE*")).with_stack(),
        ),
        Marker::new(Signal::During, Tap::entry(v8!("4Heap8ScavengeEv")))
            .describing(|_| of_kind("scavenge")),
        Marker::new(Signal::During, Tap::entry(v8!("4Heap11MarkCompactEv")))
            .describing(|_| of_kind("mark-compact")),
        Marker::new(Signal::End(None), Tap::entry(v8!("8GCTracer19StopObservablePauseE*")))
            .named(END),
    ],
    is_per_thread: true,
};

pub static NODE: Runtime = Runtime {
    name: "node",
    marks: &[Mark::Symbol("node_module_register")],
    probes: &[
        Probe::new("Heap::CollectGarbage", Role::Pauses(&PAUSES)).needed_for("collections"),
        Probe::new("young space", young_refill!(NODE_18)),
        Probe::new("young space", young_refill!(NODE_20)),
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
            functions: &[v8!("4Heap14CollectGarbageE*"), v8!("9Evacuator*")],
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
        ..Advice::NONE
    },
    ..Runtime::EMPTY
};

#[derive(Default)]
struct Node {
    version: [u32; 2],
    is_known: bool,
    has_names: bool,
    has_allocated: bool,
    /// For each young space, the top at which it last ran out.
    full_at: FxHashMap<u64, u64>,
}

fn inspector(module: &Arc<Module>, _: u64) -> Box<dyn Inspector> {
    let number = |symbol| module.numbers(symbol).map_or(0, |[number]| number);
    let version = [number(v8!("7Version6major_E")), number(v8!("7Version6minor_E"))];
    let is_known = [NODE_18, NODE_20].iter().any(|young| {
        young.version == version && module.confirms(&[(young.function, &[young.area])])
    });
    Box::new(Node { version, is_known, ..Node::default() })
}

impl Inspector for Node {
    fn describe(&mut self, marker: &Marker, _: &Seen, _: &mut Detail) {
        if marker.name == END || self.full_at.len() > MAX_SPACES {
            self.full_at.clear();
        }
    }

    /// The slow path is also taken within a page, for V8's own observers, and once more before a
    /// collection. A page counts when an object first fails to fit it.
    fn weigh(&mut self, seen: &Seen, batch: &mut Batch) {
        let [_, _, space, top, ..] = seen.values;
        let is_full = batch.object_bytes > top.wrapping_neg() % PAGE_BYTES;
        if self.is_known && top != 0 && is_full && self.full_at.insert(space, top) != Some(top) {
            batch.weight = Weight::Bytes(PAGE_BYTES);
        }
        self.has_allocated = true;
    }

    fn top_address(&mut self, seen: &Seen) -> Option<u64> {
        let [.., area, _] = seen.values;
        area.checked_add_signed(AREA_TOP.into()).filter(|_| self.is_known && area != 0)
    }

    fn mapped_frame(&mut self, name: &str) -> Option<(Frame, Option<Work>)> {
        self.has_names = true;
        Some(match javascript_frame(name) {
            Some(frame) => (frame, None),
            None => {
                let frame =
                    Frame { function: name.into(), kind: FrameKind::Wrapper, ..Frame::default() };
                (frame, Some(Work::Interpreting))
            }
        })
    }

    fn notes(&mut self) -> Vec<String> {
        let [major, minor] = self.version;
        let unknown = format!(
            "The structures of V8 {major}.{minor} are not known, only those in Node 18 and 20, so \
             objects under 128 KiB are not seen."
        );
        let unnamed = "JavaScript functions have no names. Start Node with \
            NODE_OPTIONS='--perf-basic-prof --interpreted-frames-native-stack' to get them.";
        let notes = [(!self.is_known, &*unknown), (self.has_allocated && !self.has_names, unnamed)];
        notes.into_iter().filter(|&(holds, _)| holds).map(|(_, note)| note.into()).collect()
    }
}

/// From a name such as `JS:*handle /srv/app.js:12:17`. The mark tells the compiler, and the line
/// is where the function begins.
fn javascript_frame(name: &str) -> Option<Frame> {
    const TAGS: [&str; 6] =
        ["JS", "LazyCompile", "Function", "InterpretedFunction", "Eval", "Script"];
    let (_, rest) = name.split_once(':').filter(|(tag, _)| TAGS.contains(tag))?;
    let rest = rest.trim_start_matches(['~', '^', '+', '*']);
    // Both a name and a path may have spaces.
    let gap = [" file:///", " /"].iter().find_map(|start| rest.find(start)).or(rest.rfind(' '));
    let (function, mut place) = rest.split_at(gap.unwrap_or(rest.len()));
    let mut line = None;
    // The column, which older versions leave out, and the line.
    for _ in 0..2 {
        if let Some((before, number)) = place.rsplit_once(':')
            && let Ok(number) = number.parse()
        {
            (place, line) = (before, Some(number));
        }
    }
    let file = place.trim_start().trim_start_matches("file://");
    Some(Frame {
        function: if function.is_empty() { "(anonymous)" } else { function }.into(),
        file: (!file.is_empty()).then(|| file.into()),
        line,
        // Node's own modules allocate for the program.
        kind: if file.starts_with("node:") { FrameKind::Wrapper } else { FrameKind::Program },
        ..Frame::default()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_perf_map_name_gives_the_function_file_and_line() {
        let parts = |name| {
            let frame = super::javascript_frame(name)?;
            Some(format!("{}|{}|{}", frame.function, frame.file?, frame.line?))
        };
        assert_eq!(parts("JS:*get size /my app/a.js:12:17").unwrap(), "get size|/my app/a.js|12");
        assert_eq!(parts("LazyCompile:~ file:///a.mjs:3").unwrap(), "(anonymous)|/a.mjs|3");
        assert_eq!(parts("JS:^emit node:events:466:44").unwrap(), "emit|node:events|466");
        assert_eq!(parts("Builtin:ArrayPush"), None);
    }
}

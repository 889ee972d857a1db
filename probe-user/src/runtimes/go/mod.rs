//! Go from 1.18 on, with or without symbols.

mod heap;
mod table;

use gcprobe_ebpf::Register;

use super::*;
use crate::elf::{Binary, section_of};

const NEWEST_TESTED: u32 = 26;
const BUILD_INFO: &str = ".go.buildinfo";
const REFILL: &str = "runtime.(*mcache).refill";
const LARGE: &str = "runtime.(*mcache).allocLarge";
/// The argument after a method's receiver.
const SECOND: Register = Register::RBX;

/// A cycle stops the world twice, and is counted at the first stop, which its trigger leads to.
static PAUSES: Pauses = Pauses {
    markers: &[
        // ReadMemStats and others stop it too.
        Marker::new(Signal::Begin(None), Tap::entry("runtime.stopTheWorldWithSema"))
            .describing(|_| Detail { counts: Some(Counts::Nothing), ..Detail::default() }),
        Marker::new(Signal::End(None), Tap::entry("runtime.startTheWorldWithSema")),
        // Unlike gcStart, it runs once a cycle.
        Marker::new(Signal::Before, Tap::entry("runtime.gcBgMarkStartWorkers").with_stack()),
        Marker::new(Signal::During, Tap::entry("runtime.finishsweep_m"))
            .describing(|_| stop("sweep termination", Counts::Collection)),
        Marker::new(Signal::During, Tap::entry("runtime.gcMarkTermination"))
            .describing(|_| stop("mark termination", Counts::FurtherPause)),
        Marker::new(
            Signal::During,
            Tap::entry("runtime.(*gcControllerState).resetLive")
                .reading(&[Value::Register(SECOND)]),
        )
        .describing(|seen| Detail { used_bytes: Some(seen.values[0]), ..Detail::default() }),
    ],
    is_per_thread: false,
};

static SPANS: Refill =
    Refill { tap: Tap::entry(REFILL).reading(&[Value::Register(SECOND)]), weigh: heap::weigh };

pub static GO: Runtime = Runtime {
    name: "go",
    marks: &[Mark::Table { section: BUILD_INFO, read: read_table }],
    probes: &[
        Probe::new("runtime.stopTheWorldWithSema", Role::Pauses(&PAUSES)).needed_for("collections"),
        Probe::new(REFILL, Role::Refill(&SPANS)).needed_for("small allocations"),
        Probe::allocation(LARGE, Allocation { size: SECOND, ..Allocation::of(0) })
            .needed_for("large allocations"),
    ],
    parts: &[
        Part { functions: &["runtime.GC"], work: Work::CollectingOnRequest },
        Part {
            functions: &["runtime.gcAssistAlloc*", "runtime.gcDrainN"],
            work: Work::Collecting(Some("assist")),
        },
        Part {
            functions: &["runtime.gcBgMarkWorker*", "runtime.gcDrain*"],
            work: Work::Collecting(Some("mark")),
        },
        Part {
            functions: &["runtime.bgsweep", "runtime.sweepone"],
            work: Work::Collecting(Some("sweep")),
        },
        Part {
            functions: &["runtime.gcStart*", "runtime.gcBgMarkStartWorkers", "runtime.gcMark*"],
            work: Work::Collecting(None),
        },
        Part {
            functions: &[
                "runtime.(*mcache).*",
                "runtime.malloc*",
                "runtime.newobject",
                "runtime.newarray",
                "runtime.makeslice*",
                "runtime.growslice*",
            ],
            work: Work::Allocating,
        },
        Part {
            functions: &[
                "runtime.*",
                "internal/*",
                "reflect.*",
                "bytes.*",
                "strings.*",
                "strconv.*",
                "slices.*",
                "maps.*",
                "fmt.*",
                "io.*",
                "bufio.*",
                "encoding/*",
            ],
            work: Work::Wrapping,
        },
    ],
    inspector: Some(heap::Heap::inspect),
    advice: Advice {
        thrash: "Or raise GOGC or GOMEMLIMIT, so that collections come less often.",
        explicit_collections: "Remove the runtime.GC() call: the collector runs by itself when it needs to.",
        allocation: "A sync.Pool reuses objects, and go build -gcflags=-m shows why one escapes to the heap.",
        large_objects: "Objects over 32 KiB take whole pages from the shared heap; a sync.Pool reuses them.",
        large_from_bytes: 32 << 10,
        leak: "Look for a map, a slice or a blocked goroutine that keeps old objects reachable.",
    },
    ..Runtime::EMPTY
};

fn stop(kind: &str, counts: Counts) -> Detail {
    Detail { kind: Some(kind.into()), counts: Some(counts), ..Detail::default() }
}

fn read_table(binary: &Binary) -> Result<Box<dyn CodeTable>, String> {
    let table = table::Table::find(binary).ok_or_else(|| {
        format!(
            "the Go function table of {} has an unknown form, so its allocations and collections \
             are not seen; Go 1.18 to 1.{NEWEST_TESTED} are known",
            binary.file_name()
        )
    })?;
    Ok(Box::new(table))
}

/// The 19 of `go1.19.8`.
fn minor_version(binary: &Binary) -> Option<u32> {
    let info = section_of(&binary.file, BUILD_INFO);
    let info = String::from_utf8_lossy(&info);
    info.split_once("go1.")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

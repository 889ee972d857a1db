//! Go from 1.18 on, with or without symbols.

mod goroutine;
mod heap;
mod pauses;
mod spans;
mod table;

use gcprobe_ebpf::Register;

use super::*;
use crate::elf::{
    Binary, Body,
    arch::{Instruction, runtimes::GO_ARGUMENTS},
    section_of,
};

const NEWEST_TESTED: u32 = 27;
const BUILD_INFO: &str = ".go.buildinfo";
const REFILL: &str = "runtime.(*mcache).refill";
const LARGE: &str = "runtime.(*mcache).allocLarge";
/// The argument after a method's receiver.
const SECOND: Register = GO_ARGUMENTS[1];

/// A cycle stops the world twice, and is counted at the first stop, which its trigger leads to.
static PAUSES: PauseMarkers = PauseMarkers {
    markers: &[
        // ReadMemStats and others stop it too.
        Marker::new(Signal::Begin(None), Hook::entry("runtime.stopTheWorldWithSema"))
            .describing(|_| Detail::counting(Counts::Nothing)),
        Marker::new(Signal::End(None), Hook::found("ends a pause", pauses::ends)),
        // Unlike gcStart, it runs once a cycle.
        Marker::new(Signal::Before, Hook::entry("runtime.gcBgMarkStartWorkers").with_stack()),
        Marker::new(Signal::During, Hook::entry("runtime.finishsweep_m"))
            .describing(|_| stop("sweep termination", Counts::Collection)),
        Marker::new(Signal::During, Hook::entry("runtime.gcMarkTermination"))
            .describing(|_| stop("mark termination", Counts::FurtherPause)),
        Marker::new(
            Signal::During,
            Hook::entry("runtime.(*gcControllerState).resetLive")
                .reading(&[Value::Register(SECOND)]),
        )
        .describing(|hit| Detail { used_bytes: Some(hit.values[0]), ..Detail::default() }),
    ],
    is_per_thread: false,
    is_reentrant: false,
    collects_on_marker_thread: false,
    lone_phase_kind: None,
};

static SPANS: Hook = Hook::found("takes a span", spans::refills);

/// The end of the probe of large allocations, which only live bytes need.
pub const LARGE_SPANS: Probe =
    Probe::new(LARGE, Role::Refill(&Hook::found("returns a span", spans::large_spans)));

pub static GO: Runtime = Runtime {
    name: "go",
    marks: &[Mark::Table { section: BUILD_INFO, read: read_table }],
    hidden: &[],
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
                "_cgo_*",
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
                "compress/*",
                "crypto/*",
                "regexp.*",
                "regexp/*",
            ],
            work: Work::Wrapping,
        },
    ],
    inspector: Some(heap::inspector),
    advice: Advice {
        thrash: "Or raise GOGC or GOMEMLIMIT, so that collections come less often.",
        explicit_collections: "Remove the runtime.GC() call: the collector runs by itself when it needs to.",
        allocation: "A sync.Pool reuses objects, and go build -gcflags=-m shows why one escapes to the heap.",
        large_objects: "Objects over 32 KiB take whole pages from the shared heap; a sync.Pool reuses them.",
        large_from_bytes: 32 << 10,
        leak: "Look for a map, a slice or a blocked goroutine that keeps old objects reachable.",
        ..Advice::NONE
    },
};

fn stop(kind: &str, counts: Counts) -> Detail {
    Detail { kind: Some(kind.into()), counts: Some(counts), ..Detail::default() }
}

fn read_table(binary: &Binary) -> Result<Box<dyn CodeTable>, String> {
    let table = table::Table::find(binary).map_err(|misfit| {
        let version = minor_version(binary).map_or("Go".into(), |minor| format!("Go 1.{minor}"));
        format!(
            "the {version} of {} {misfit}, so its allocations and collections are not seen; \
             Go 1.18 to 1.{NEWEST_TESTED} are known",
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

fn body_of(binary: &Binary, function: &str) -> Option<Body> {
    binary.body(binary.symbols.matching(function).next()?.addresses.start)
}

fn code_of(binary: &Binary, function: &str) -> Option<Vec<Instruction>> {
    Some(body_of(binary, function)?.instructions)
}

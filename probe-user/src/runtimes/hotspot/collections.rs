//! The JVM's pauses, with their kinds and causes.
//!
//! The VM thread stops the program once for an operation, in which there may be no collection, or
//! a young one and then a full one. Each counts on its own, as in `-Xlog:gc`.

use gcprobe_ebpf::Register;

use super::causes::{EXPLICIT, causes};
use crate::{
    elf::Binary,
    profile::Name,
    runtimes::{Counts, Detail, Hook, HookHit, Marker, PauseMarkers, Signal, Value},
};

/// For builds without USDT notes. It also runs operations that collect nothing.
const OPERATION: &str = "_ZN12VM_Operation8evaluateEv";
const THIS: Register = Register::ARGUMENTS[0];
const SUMMARY: Register = Register::ARGUMENTS[2];
/// JDK 8 does not mark this pause of G1's as a collection.
const OLD_CLEANUP: &str = "_ZN14ConcurrentMark7cleanupEv";
/// More than a concurrent collector begins before one of them pauses.
const MANY_CYCLES: u32 = 8;

const COLLECTION: &str = "collection";
const NAMED_PAUSE: &str = "named pause";
const CYCLE_PAUSE: &str = "pause of a cycle";
const YOUNG: &str = "young";
const REMARK: &str = "remark";
const CLEANUP: &str = "cleanup";
const HEAP: &str = "heap";

pub static PAUSES: PauseMarkers = PauseMarkers {
    // Concurrent cycles pass the same markers, on threads of their own.
    is_per_thread: true,
    is_reentrant: true,
    collects_on_marker_thread: false,
    lone_phase_kind: None,
    markers: &[
        Marker::new(Signal::Begin(None), Hook::usdt("hotspot:gc__begin").or_entry(OPERATION))
            .describing(|_| Detail::counting(Counts::Nothing)),
        Marker::new(Signal::End(None), Hook::usdt("hotspot:gc__end").or_exits(OPERATION)),
        Marker::new(
            Signal::Request,
            Hook::entry("_ZN15VM_GC_Operation13doit_prologueEv").with_stack(),
        ),
        Marker::new(Signal::Request, Hook::entry("JVM_GC").with_stack()),
        Marker::new(
            Signal::Collect,
            Hook::entry("_ZN8GCTracer15report_gc_startE*")
                .reading(&[Value::Behind(THIS, &[0]), Value::Argument(1)])
                .named(COLLECTION),
        ),
        Marker::new(
            Signal::Collect,
            Hook::entry("_ZN7GCTimer23register_gc_pause_startEPKc*")
                .reading(&[Value::Argument(1)])
                .named(NAMED_PAUSE),
        ),
        // These give up before they report, if the old generation may be too full. The JVM counts that.
        Marker::new(Signal::Collect, Hook::entry("_ZN16DefNewGeneration7collectE*").named(YOUNG)),
        Marker::new(Signal::Collect, Hook::entry("_ZN16ParNewGeneration7collectE*").named(YOUNG)),
        // Up to JDK 11, ZGC, Shenandoah and CMS name their pauses here, and G1 does not name these two.
        Marker::new(
            Signal::Collect,
            Hook::entry("_ZN17ConcurrentGCTimer23register_gc_pause_startEPKc*")
                .reading(&[Value::Argument(1)])
                .named(CYCLE_PAUSE),
        ),
        Marker::new(Signal::During, Hook::entry("_ZN16G1ConcurrentMark6remarkEv").named(REMARK)),
        Marker::new(Signal::During, Hook::entry("_ZN16G1ConcurrentMark7cleanupEv").named(CLEANUP)),
        Marker::new(
            Signal::Collect,
            Hook::entry("_ZN14ConcurrentMark20checkpointRootsFinalEb").named(REMARK),
        ),
        Marker::new(Signal::Begin(None), Hook::entry(OLD_CLEANUP).named(CLEANUP)).optional(),
        Marker::new(Signal::End(None), Hook::exits(OLD_CLEANUP)).optional(),
        Marker::new(
            Signal::During,
            Hook::entry("_ZNK8GCTracer22report_gc_heap_summaryE*")
                .reading(&[
                    Value::Argument(1),
                    Value::Behind(SUMMARY, &[8]),
                    Value::Behind(SUMMARY, &[16]),
                    Value::Behind(SUMMARY, &[24]),
                    Value::Behind(SUMMARY, &[32]),
                ])
                .named(HEAP),
        )
        .describing(heap_after),
    ],
};

/// The tracers of collections that are one pause, by the symbols of their virtual tables.
const KINDS: &[(&str, &str)] = &[
    ("_ZTV11G1NewTracer", "young"),
    ("_ZTV12DefNewTracer", "young"),
    ("_ZTV12ParNewTracer", "young"),
    ("_ZTV22ParallelScavengeTracer", "young"),
    ("_ZTV14G1FullGCTracer", "full"),
    ("_ZTV15SerialOldTracer", "full"),
    ("_ZTV17ParallelOldTracer", "full"),
];

/// How the names of the pauses begin that follow the first of a ZGC, Shenandoah or CMS cycle.
const FURTHER_PAUSES: &[&str] = &["mark end", "relocate", "final", "init update refs", "verify"];

/// VMStructs does not describe a `GCHeapSummary`, so its figures must make sense together.
fn heap_after(hit: &HookHit) -> Detail {
    let [when, start, committed_end, reserved_end, used, ..] = hit.values;
    let is_after = when as u32 == 1;
    let committed = committed_end.checked_sub(start).filter(|&committed| {
        is_after && committed > 0 && used <= committed && committed_end <= reserved_end
    });
    Detail { heap_bytes: committed, used_bytes: committed.and(Some(used)), ..Detail::default() }
}

/// What is known of one JVM's collector.
pub struct Collector {
    /// By their numbers, which differ between versions.
    causes: Vec<Name>,
    /// Of the latest collection that was one pause, and of the latest concurrent cycle.
    pause_cause: Option<Name>,
    cycle_cause: Option<Name>,
    /// That cycle has had its first pause.
    is_cycle_counted: bool,
    /// A `YOUNG` marker has counted a collection that has not reported its cause yet.
    is_young_counted: bool,
    /// The address of the name of the latest `CYCLE_PAUSE`.
    cycle_pause: Option<u64>,
    /// Since the latest pause of a known kind.
    cycles_begun: u32,
    has_unknown_pauses: bool,
    pub heap_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
}

impl Collector {
    pub fn new(binary: &Binary) -> Self {
        Self {
            causes: causes(binary).unwrap_or_default(),
            pause_cause: None,
            cycle_cause: None,
            is_cycle_counted: false,
            is_young_counted: false,
            cycle_pause: None,
            cycles_begun: 0,
            has_unknown_pauses: false,
            heap_bytes: None,
            used_bytes: None,
        }
    }

    pub fn describe(&mut self, hit: &HookHit, jvm: (&Binary, u64)) -> Detail {
        let (binary, bias) = jvm;
        let is_explicit = |cause: &Option<Name>| cause.as_deref().map(|cause| cause == EXPLICIT);
        let (kind, cause) = match hit.name {
            COLLECTION => {
                let [virtual_table, cause, ..] = hit.values;
                let cause = self.causes.get(cause as u32 as usize).cloned();
                let tracer = binary.symbols.covering(virtual_table.wrapping_sub(bias));
                let kind =
                    tracer.and_then(|tracer| KINDS.iter().find(|(it, _)| *it == tracer.name));
                if kind.is_none() {
                    self.is_cycle_counted = false;
                    self.cycles_begun = self.cycles_begun.saturating_add(1);
                    self.has_unknown_pauses |= self.cycles_begun > MANY_CYCLES;
                    // G1 may give none for a cycle, which the pause before it has started.
                    let own = cause.clone().filter(|cause| &**cause != "No GC");
                    self.cycle_cause = own.or(self.pause_cause.take());
                } else {
                    self.pause_cause = cause.clone();
                }
                let kind = kind.map(|&(_, kind)| kind);
                if std::mem::take(&mut self.is_young_counted) && kind == Some(YOUNG) {
                    return Detail { explicit: is_explicit(&cause), cause, ..Detail::default() };
                }
                (kind.map(String::from), cause)
            }
            // Some builds pass the same pause from the one timer's function to the other's.
            NAMED_PAUSE if self.cycle_pause.take() == Some(hit.values[0]) => (None, None),
            NAMED_PAUSE | CYCLE_PAUSE => {
                self.cycle_pause = (hit.name == CYCLE_PAUSE).then_some(hit.values[0]);
                // A collection that is one pause calls that "GC Pause", and is counted above.
                let name = hit.process.text(hit.values[0]).unwrap_or_default().to_lowercase();
                let of_cms = self.cycle_pause.map(|_| name.as_str());
                (name.strip_prefix("pause ").or(of_cms).map(String::from), self.cycle_cause.clone())
            }
            YOUNG => {
                self.is_young_counted = true;
                (Some(YOUNG.into()), None)
            }
            REMARK | CLEANUP => (Some(hit.name.into()), self.cycle_cause.clone()),
            HEAP => {
                let after = heap_after(hit);
                self.heap_bytes = after.heap_bytes.or(self.heap_bytes);
                self.used_bytes = after.used_bytes.or(self.used_bytes);
                (None, None)
            }
            _ => (None, None),
        };
        kind.map_or_else(Detail::default, |kind| Detail {
            counts: Some(self.counts(&kind)),
            kind: Some(kind.into()),
            explicit: is_explicit(&cause),
            cause,
            ..Detail::default()
        })
    }

    pub fn misfit(&self) -> Option<&'static str> {
        let reason = "has a collector that reports its pauses in a way that is not known, so they \
            are not counted";
        self.has_unknown_pauses.then_some(reason)
    }

    fn counts(&mut self, kind: &str) -> Counts {
        self.cycles_begun = 0;
        // Generational ZGC may begin a major cycle by collecting the young generation twice.
        let is_second = kind == "mark start (major)" && self.is_cycle_counted;
        self.is_cycle_counted |= kind == "mark start";
        match is_second || FURTHER_PAUSES.iter().any(|words| kind.starts_with(words)) {
            true => Counts::FurtherPause,
            false => Counts::Collection,
        }
    }
}

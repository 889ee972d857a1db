//! The JVM's pauses, with their kinds and causes.
//!
//! The VM thread stops the program once for an operation, in which there may be no collection, or
//! a young one and then a full one. Each counts on its own, as in `-Xlog:gc`.

use gcprobe_ebpf::Register;

use crate::{
    elf::{Binary, x86::Instruction},
    profile::Name,
    runtimes::{Counts, Detail, Marker, Pauses, Seen, Signal, Tap, Value},
};

/// For builds without USDT notes. It also runs operations that collect nothing.
const OPERATION: &str = "_ZN12VM_Operation8evaluateEv";
const THIS: Register = Register::ARGUMENTS[0];
const SUMMARY: Register = Register::ARGUMENTS[2];
const EXPLICIT: &str = "System.gc()";

const COLLECTION: &str = "collection";
const NAMED_PAUSE: &str = "named pause";
const HEAP: &str = "heap";

pub static PAUSES: Pauses = Pauses {
    // Concurrent cycles pass the same markers, on threads of their own.
    is_per_thread: true,
    markers: &[
        Marker::new(Signal::Begin(None), Tap::usdt("hotspot:gc__begin").or_entry(OPERATION))
            .describing(|_| Detail { counts: Some(Counts::Nothing), ..Detail::default() }),
        Marker::new(Signal::End(None), Tap::usdt("hotspot:gc__end").or_exits(OPERATION)),
        Marker::new(
            Signal::Request,
            Tap::entry("_ZN15VM_GC_Operation13doit_prologueEv").with_stack(),
        ),
        Marker::new(Signal::Request, Tap::entry("JVM_GC").with_stack()),
        Marker::new(
            Signal::Next,
            Tap::entry("_ZN8GCTracer15report_gc_startE*")
                .reading(&[Value::Behind(THIS, &[0]), Value::Argument(1)]),
        )
        .named(COLLECTION),
        Marker::new(
            Signal::Next,
            Tap::entry("_ZN7GCTimer23register_gc_pause_startEPKc*").reading(&[Value::Argument(1)]),
        )
        .named(NAMED_PAUSE),
        Marker::new(
            Signal::During,
            Tap::entry("_ZNK8GCTracer22report_gc_heap_summaryE*").reading(&[
                Value::Argument(1),
                Value::Behind(SUMMARY, &[8]),
                Value::Behind(SUMMARY, &[16]),
                Value::Behind(SUMMARY, &[24]),
                Value::Behind(SUMMARY, &[32]),
            ]),
        )
        .describing(heap_after)
        .named(HEAP),
    ],
};

/// The tracers of collections that are one pause, by the symbols of their virtual tables.
const KINDS: &[(&str, &str)] = &[
    ("_ZTV11G1NewTracer", "young"),
    ("_ZTV12DefNewTracer", "young"),
    ("_ZTV22ParallelScavengeTracer", "young"),
    ("_ZTV14G1FullGCTracer", "full"),
    ("_ZTV15SerialOldTracer", "full"),
    ("_ZTV17ParallelOldTracer", "full"),
];

/// In the names of the pauses that follow the first of a ZGC or Shenandoah cycle.
const FURTHER_PAUSES: &[&str] = &["mark end", "relocate", "final", "update refs"];

/// VMStructs does not describe a `GCHeapSummary`, so its figures must make sense together.
fn heap_after(seen: &Seen) -> Detail {
    let [when, start, committed_end, reserved_end, used, ..] = seen.values;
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
    pub heap_bytes: Option<u64>,
}

impl Collector {
    pub fn new(binary: &Binary) -> Self {
        Self {
            causes: causes(binary).unwrap_or_default(),
            pause_cause: None,
            cycle_cause: None,
            is_cycle_counted: false,
            heap_bytes: None,
        }
    }

    pub fn describe(&mut self, marker: &Marker, seen: &Seen, jvm: (&Binary, u64)) -> Detail {
        let (binary, bias) = jvm;
        let (kind, cause) = match marker.name {
            COLLECTION => {
                let [virtual_table, cause, ..] = seen.values;
                let cause = self.causes.get(cause as u32 as usize).cloned();
                let tracer = binary.symbols.covering(virtual_table.wrapping_sub(bias));
                let kind =
                    tracer.and_then(|tracer| KINDS.iter().find(|(it, _)| *it == tracer.name));
                if kind.is_none() {
                    self.is_cycle_counted = false;
                    // G1 may give none for a cycle, which the pause before it has started.
                    let own = cause.clone().filter(|cause| &**cause != "No GC");
                    self.cycle_cause = own.or(self.pause_cause.take());
                } else {
                    self.pause_cause = cause.clone();
                }
                (kind.map(|(_, kind)| kind.to_string()), cause)
            }
            NAMED_PAUSE => {
                // A collection that is one pause calls that "GC Pause", and is counted above.
                let name = seen.process.text(seen.values[0]).unwrap_or_default().to_lowercase();
                (name.strip_prefix("pause ").map(String::from), self.cycle_cause.clone())
            }
            HEAP => {
                self.heap_bytes = heap_after(seen).heap_bytes.or(self.heap_bytes);
                (None, None)
            }
            _ => (None, None),
        };
        kind.map_or_else(Detail::default, |kind| Detail {
            counts: Some(self.counts(&kind)),
            kind: Some(kind.into()),
            explicit: cause.as_deref().map(|cause| cause == EXPLICIT),
            cause,
            ..Detail::default()
        })
    }

    fn counts(&mut self, kind: &str) -> Counts {
        // Generational ZGC may begin a major cycle by collecting the young generation twice.
        let is_second = kind == "mark start (major)" && self.is_cycle_counted;
        self.is_cycle_counted |= kind == "mark start";
        match is_second || FURTHER_PAUSES.iter().any(|words| kind.contains(words)) {
            true => Counts::FurtherPause,
            false => Counts::Collection,
        }
    }
}

/// Reads the JVM's own words out of `GCCause::to_string`, which is a switch: it compares with the
/// last case, and jumps through a table of offsets to code that loads a string.
fn causes(binary: &Binary) -> Option<Vec<Name>> {
    let function = binary.symbols.matching("_ZN7GCCause9to_stringE*").next()?;
    let code = binary.body(function.addresses.start)?.instructions;
    let mut constants = code.iter().filter_map(Instruction::data_address);
    let (last, table) = (constants.next().filter(|&last| last < 256)?, constants.next()?);
    let offsets = binary.bytes(table..table.checked_add(4 * (last + 1))?)?;
    let name = |offset: &[u8; 4]| {
        let case = table.wrapping_add_signed(i32::from_le_bytes(*offset).into());
        let string = code.iter().find(|it| it.address() == case)?.data_address()?;
        let bytes = binary.bytes(string..string.checked_add(64)?)?;
        Some(Name::from(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy()))
    };
    let names: Vec<_> = offsets.as_chunks().0.iter().map(name).collect::<Option<_>>()?;
    names.iter().any(|name| &**name == EXPLICIT).then_some(names)
}

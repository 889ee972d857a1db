//! jemalloc, under each prefix that its functions are commonly built with.
//!
//! Since 5.3 a thread calls `te_event_trigger` after each 64 KiB that it allocates. That shows
//! every large request, the sites that windows miss, and where each thread keeps its byte count.
//! The step is fixed, so a regular loop can keep in time with it: where windows do see a site,
//! they decide its share.

use gcprobe_ebpf::Register;
use rustc_hash::FxHashMap;

use super::{malloc::*, *};
use crate::target::Process;

/// The event's second argument: `{ bool is_alloc; u64 *current, *last_event, *next_event; }`.
const CONTEXT: Register = Register::ARGUMENTS[1];
/// `TE_MAX_INTERVAL`, which bounds the step.
const LONGEST_STEP: u64 = 4 << 20;
/// From here on, size classes are further apart than the usual step.
const LARGE_BYTES: u64 = 256 << 10;
const MAX_THREADS: usize = 4096;

static EVENTS: Refill = events("je_te_event_trigger");
static EVENTS_IN_RUST: Refill = events("_rjem_je_te_event_trigger");

const fn events(function: &'static str) -> Refill {
    const VALUES: &[Value] = &[
        Value::Behind(CONTEXT, &[0]),
        Value::Behind(CONTEXT, &[8]),
        Value::Behind(CONTEXT, &[8, 0]),
        Value::Behind(CONTEXT, &[16, 0]),
    ];
    Refill { tap: Tap::entry(function).reading(VALUES), weigh }
}

macro_rules! jemalloc {
    ($prefix:literal, $event:literal, $events:ident $(, $operator:expr)*) => {
        Runtime {
            name: "jemalloc",
            marks: &[Mark::Symbol(concat!($prefix, "mallocx"))],
            hidden: &[Hidden {
                function: $event,
                clues: &[Clue::Shaped { constant: LONGEST_STEP, pointer: CONTEXT, fields: &[8, 16] }],
            }],
            probes: &layered([
                $($operator,)*
                Probe::allocation(concat!($prefix, "posix_memalign"), POSIX_MEMALIGN),
                Probe::allocation(concat!($prefix, "aligned_alloc"), MEMALIGN),
                Probe::allocation(concat!($prefix, "memalign"), MEMALIGN),
                Probe::allocation(concat!($prefix, "valloc"), MALLOC),
                Probe::allocation(concat!($prefix, "calloc"), CALLOC),
                Probe::allocation(concat!($prefix, "realloc"), REALLOC),
                Probe::allocation(concat!($prefix, "rallocx"), REALLOC),
                Probe::allocation(concat!($prefix, "mallocx"), MALLOC)
                    .needed_for("its single calls (their number is only a guess) and leaks"),
                Probe::allocation(concat!($prefix, "malloc"), MALLOC),
                Probe::new($event, Role::Refill(&$events))
                    .needed_for("jemalloc's own totals (from version 5.3 on)"),
                free(concat!($prefix, "free")),
                free(concat!($prefix, "free_sized")),
                free(concat!($prefix, "free_aligned_sized")),
                free(concat!($prefix, "dallocx")),
                free(concat!($prefix, "sdallocx")),
            ]),
            parts: &[Part {
                functions: &["je_*", "_rjem_*", "imalloc*", "do_rallocx", "_Z15fallback_impl*", concat!($prefix, "malloc")],
                work: Work::Helping,
            }],
            inspector: Some(ThreadCounters::inspect),
            advice: Advice {
                large_objects: "Blocks over 32 KiB bypass the thread's cache; MALLOC_CONF=tcache_max:N raises that.",
                large_from_bytes: 32 << 10,
                ..ADVICE
            },
            ..Runtime::EMPTY
        }
    };
}

/// As Rust's tikv-jemallocator builds it.
pub static IN_RUST: Runtime = jemalloc!("_rjem_", "_rjem_je_te_event_trigger", EVENTS_IN_RUST);
pub static PREFIXED: Runtime = jemalloc!("je_", "je_te_event_trigger", EVENTS);
const PLAIN: Runtime = jemalloc!(
    "",
    "je_te_event_trigger",
    EVENTS,
    Probe::allocation("_Znam*", MALLOC),
    Probe::allocation("_Znwm*", MALLOC),
    free("_ZdlPv*"),
    free("_ZdaPv*")
);
pub static JEMALLOC: Runtime = PLAIN;
/// An executable that is stripped still exports what it takes over from the C and C++ libraries.
pub static STRIPPED: Runtime =
    Runtime { marks: &[Mark::Text("<jemalloc>: Error in atexit()")], ..PLAIN };

fn weigh(seen: &Seen) -> Option<Batch> {
    let [is_alloc, _, current, last_event, ..] = seen.values;
    let bytes = current.checked_sub(last_event).filter(|_| is_alloc as u8 == 1)?;
    let (weight, object_bytes) = match bytes {
        // Rounding down takes off the smaller requests that came before it.
        LARGE_BYTES.. => {
            let size = bytes - bytes % class_spacing(bytes + 1);
            (Weight::Shared { bytes: size, is_one_call: true }, size)
        }
        // The request's size is not passed on. On average half of it lay beyond the step.
        _ => {
            (Weight::Shared { bytes, is_one_call: false }, size_class(bytes % (64 << 10) * 2 + 16))
        }
    };
    Some(Batch { weight, object_bytes, type_name: None })
}

/// There are four classes to each doubling.
fn class_spacing(size: u64) -> u64 {
    (size.checked_next_power_of_two().unwrap_or(0) / 8).max(16)
}

fn size_class(size: u64) -> u64 {
    if size <= 8 { 8 } else { size.checked_next_multiple_of(class_spacing(size)).unwrap_or(size) }
}

/// Adds up the byte counts of the threads that have been seen at an event.
#[derive(Default)]
struct ThreadCounters {
    has_events: bool,
    /// The last reading at each address, with the thread that it belongs to.
    counters: FxHashMap<u64, (u32, u64)>,
    total: u64,
}

impl ThreadCounters {
    fn inspect(module: &std::sync::Arc<Module>, _: u64) -> Box<dyn Inspector> {
        let has_events =
            module.probes.iter().any(|it| it.probe.function.ends_with("te_event_trigger"));
        Box::new(Self { has_events, ..Self::default() })
    }
}

impl Inspector for ThreadCounters {
    fn weigh(&mut self, seen: &Seen, _: &mut Batch) {
        let [_, address, current, last_event, ..] = seen.values;
        if self.counters.len() < MAX_THREADS {
            let (tid, read) = self.counters.entry(address).or_insert((seen.tid, last_event));
            if *tid != seen.tid {
                (*tid, *read) = (seen.tid, last_event);
            }
            self.total = self.total.saturating_add(current.saturating_sub(*read));
            *read = current.max(*read);
        }
    }

    fn allocated_bytes(&mut self, process: &Process) -> Option<u64> {
        // An ended thread's storage is soon something else's.
        self.counters.retain(|_, (tid, _)| process.threads.contains(tid));
        for (&address, (_, read)) in &mut self.counters {
            let current = process.word(address)?;
            self.total = self.total.saturating_add(current.saturating_sub(*read));
            *read = current.max(*read);
        }
        self.has_events.then_some(self.total)
    }

    fn heap_bytes_of(&self, size: u64) -> Option<u64> {
        self.has_events.then(|| size_class(size))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_round_up_to_jemallocs_classes() {
        let classes = [1, 9, 48, 120, 129, 240, 257, 5000, 1 << 20].map(super::size_class);
        assert_eq!(classes, [8, 16, 48, 128, 160, 256, 320, 5120, 1 << 20]);
    }
}

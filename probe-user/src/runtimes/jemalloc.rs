//! jemalloc, under each prefix that its functions are commonly built with.
//!
//! Since 5.3 a thread calls `te_event_trigger` after each 64 KiB that it allocates. That shows
//! the sites that windows miss, and where each thread keeps its byte count.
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
/// `large_palloc` serves all that a thread's cache does not hold. `large_malloc` leads to it with the
/// alignment of a cache line, and it refuses what is over `SC_LARGE_MAXCLASS`.
const LARGE: Allocation =
    Allocation::of(2).path(Path::Rounded { from_bytes: (32 << 10) + 1 }).block(Block::Sampled);
const LARGE_CLUE: Clue = Clue::GivenDefault { argument: 64, constant: 7 << 60 };
const MAX_THREADS: usize = 4096;

static EVENTS: Hook = events("je_te_event_trigger");
static EVENTS_IN_RUST: Hook = events("_rjem_je_te_event_trigger");

const fn events(function: &'static str) -> Hook {
    const VALUES: &[Value] = &[
        Value::Behind(CONTEXT, &[0]),
        Value::Behind(CONTEXT, &[8]),
        Value::Behind(CONTEXT, &[8, 0]),
        Value::Behind(CONTEXT, &[16, 0]),
    ];
    Hook::entry(function).reading(VALUES)
}

macro_rules! jemalloc {
    ($prefix:literal, $private:literal, $events:ident $(, $operator:expr)*) => {
        Runtime {
            name: "jemalloc",
            marks: &[Mark::Symbol(concat!($prefix, "mallocx"))],
            hidden: &[
                Hidden {
                    function: concat!($private, "te_event_trigger"),
                    clues: &[Clue::Shaped { constant: LONGEST_STEP, pointer: CONTEXT, fields: &[8, 16] }],
                },
                Hidden { function: concat!($private, "large_palloc"), clues: &[LARGE_CLUE] },
            ],
            probes: &layered([
                $($operator,)*
                Probe::allocation(concat!($prefix, "posix_memalign"), POSIX_MEMALIGN),
                Probe::allocation(concat!($prefix, "aligned_alloc"), MEMALIGN),
                Probe::allocation(concat!($prefix, "memalign"), MEMALIGN),
                Probe::allocation(concat!($prefix, "valloc"), MALLOC),
                Probe::allocation(concat!($prefix, "pvalloc"), MALLOC),
                Probe::allocation(concat!($prefix, "calloc"), CALLOC),
                Probe::allocation(concat!($prefix, "realloc"), REALLOC),
                Probe::allocation(concat!($prefix, "rallocx"), REALLOC),
                Probe::allocation(concat!($prefix, "mallocx"), MALLOC)
                    .needed_for("its single calls (their number is only a guess) and leaks"),
                Probe::allocation(concat!($prefix, "malloc"), MALLOC),
                Probe::allocation(concat!($private, "large_palloc"), LARGE),
                Probe::new(concat!($private, "te_event_trigger"), Role::Refill(&$events))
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
            inspector: Some(inspector),
            advice: Advice {
                large_objects: "Blocks over 32 KiB bypass the thread's cache; MALLOC_CONF=tcache_max:N raises that.",
                large_from_bytes: 32 << 10,
                fragmentation: "Or start with MALLOC_CONF=background_thread:true,dirty_decay_ms:1000, so that free pages go back sooner.",
                ..ADVICE
            },
        }
    };
}

/// As Rust's tikv-jemallocator builds it.
pub static IN_RUST: Runtime = jemalloc!("_rjem_", "_rjem_je_", EVENTS_IN_RUST);
pub static PREFIXED: Runtime = jemalloc!("je_", "je_", EVENTS);
const PLAIN: Runtime = jemalloc!(
    "",
    "je_",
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

/// What a thread allocated between two events.
fn batch_of(bytes: u64) -> Batch {
    let (bytes, object_bytes, overlap) = match bytes {
        // Rounding down takes off the smaller requests that came before it.
        LARGE_BYTES.. => {
            let size = bytes - bytes % class_spacing(bytes.saturating_add(1));
            (size, size, Overlap::OneCall)
        }
        // The request's size is not passed on. On average half of it lay beyond the step.
        _ => (bytes, size_class(bytes % (64 << 10) * 2 + 16), Overlap::ManyCalls),
    };
    Batch { bytes, object_bytes, overlap: Some(overlap), ..Batch::default() }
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
    /// The last reading at each address, with the thread that it belongs to.
    counters: FxHashMap<u64, (u32, u64)>,
    total: u64,
}

fn inspector(module: &std::sync::Arc<Module>, _: u64) -> Inspector {
    if !module.probes.iter().any(|it| it.probe.function.ends_with("te_event_trigger")) {
        return Inspector::default();
    }
    let threads = shared(ThreadCounters::default());
    Inspector {
        counters: Some(threads.clone()),
        heap_bytes_of: Some(size_class),
        refills: Some(threads),
        ..Inspector::default()
    }
}

impl RefillReader for ThreadCounters {
    fn weigh(&mut self, hit: &HookHit) -> Option<Batch> {
        let [is_alloc, address, current, last_event, ..] = hit.values;
        let bytes = current.checked_sub(last_event).filter(|_| is_alloc as u8 == 1)?;
        if self.counters.len() < MAX_THREADS {
            let (tid, read) = self.counters.entry(address).or_insert((hit.tid, last_event));
            if *tid != hit.tid {
                (*tid, *read) = (hit.tid, last_event);
            }
            self.total = self.total.saturating_add(current.saturating_sub(*read));
            *read = current.max(*read);
        }
        Some(batch_of(bytes))
    }
}

impl CounterReader for ThreadCounters {
    fn counters(&mut self, process: &Process) -> Counters {
        // An ended thread's storage is soon something else's.
        self.counters.retain(|_, (tid, _)| process.threads.contains(tid));
        for (&address, (_, read)) in &mut self.counters {
            let Some(current) = process.word(address) else { return Counters::default() };
            self.total = self.total.saturating_add(current.saturating_sub(*read));
            *read = current.max(*read);
        }
        Counters { allocated_bytes: Some(self.total), ..Counters::default() }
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

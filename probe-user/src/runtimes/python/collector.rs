//! The cycle collector. Its own counts, read at both ends of a pause, tell which generation it
//! collected, or that it declined to.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{RUNTIME, layout::Layout};
use crate::{
    elf::Binary,
    profile::Accuracy,
    runtimes::{interpreter::Remote, *},
    target::Process,
};

pub const COLLECT: &str = "gc_collect_main";
/// What `gc.collect` is in C.
pub const ON_REQUEST: &str = "gc_collect";
/// Link-time optimisation adds a suffix.
const COLLECT_PATTERN: &str = "gc_collect_main*";
const START_NOTE: &str = "python:gc__start";

const BEGIN: &str = "begin";
const GENERATIONS: [&str; 3] = ["generation 0", "generation 1", "generation 2"];
/// A call that declines to collect is over sooner than this. A longer one that is not counted is a
/// step of 3.14.0's incremental collector.
const LONGEST_REFUSAL_NS: u64 = 50_000;
const MAX_OPEN_CALLS: usize = 8;

pub const HIDDEN: &[Hidden] = &[
    Hidden {
        function: COLLECT,
        clues: &[Clue::Found(collecting_function, "has the note or the message for a collection")],
    },
    Hidden {
        function: ON_REQUEST,
        clues: &[Clue::Found(|it| saying(it, "invalid generation"), "uses \"invalid generation\"")],
    },
];

/// It is `collect` in 3.9, and `_PyGC_Collect` from 3.14.0 to 3.14.4.
fn collecting_function(binary: &Binary) -> BTreeSet<u64> {
    let named = |name| binary.symbols.matching(name).map(|it| it.addresses.start).collect();
    let notes = binary.usdt.iter().filter(|usdt| usdt.name == START_NOTE);
    let searches: [&dyn Fn() -> BTreeSet<u64>; 3] = [
        &|| notes.clone().filter_map(|usdt| binary.function_of_note(usdt)).collect(),
        &|| saying(binary, "gc: collecting generation"),
        &|| named("_PyGC_Collect"),
    ];
    let searches = searches.into_iter().filter(|_| !binary.symbols.has(COLLECT_PATTERN));
    searches.map(|search| search()).find(|found| !found.is_empty()).unwrap_or_default()
}

fn saying(binary: &Binary, text: &str) -> BTreeSet<u64> {
    let strings = binary.find_text(text).into_iter().take(8);
    let users = strings.flat_map(|string| binary.users_of(&string));
    users.map(|part| binary.whole_function(part)).collect()
}

/// Where an interpreter counts its collections.
#[derive(Clone, Copy)]
pub enum Statistics {
    /// Three words for each generation, of which the count is the first.
    InPlace(u16),
    /// A pointer to a ring for each generation, with a record for each of its last collections and
    /// then the index of the newest.
    Rings { pointer: u16, records: [u16; 3] },
}

impl Statistics {
    const IN_PLACE_BYTES: u16 = 24;
    const RECORD_BYTES: u16 = 64;
    const RECORD_COUNT: u16 = 16;

    /// The flag that a collection is under way follows the counts.
    pub fn ending_at(flag: u16) -> Option<Self> {
        flag.checked_sub(3 * Self::IN_PLACE_BYTES).map(Self::InPlace)
    }

    pub fn end(self) -> u16 {
        match self {
            Self::InPlace(start) => start + 3 * Self::IN_PLACE_BYTES,
            Self::Rings { pointer, .. } => pointer + 8,
        }
    }

    /// The free-threaded build keeps only the last collection. One more word may follow the rings.
    pub fn in_rings(pointer: u16, bytes: u64) -> Option<Self> {
        let fits = |records: &[u16; 3]| {
            let rings = u64::from(Self::ring_start(*records, 3));
            (rings..=rings + 8).contains(&bytes)
        };
        [[11, 3, 3], [1, 1, 1]]
            .into_iter()
            .find(fits)
            .map(|records| Self::Rings { pointer, records })
    }

    fn ring_start(records: [u16; 3], generation: usize) -> u16 {
        records[..generation].iter().map(|count| count * Self::RECORD_BYTES + 8).sum()
    }

    /// The way from an interpreter to a word that each collection of the generation changes.
    fn sign(self, generation: usize) -> Vec<u16> {
        match self {
            Self::InPlace(start) => vec![start + generation as u16 * Self::IN_PLACE_BYTES],
            Self::Rings { pointer, records } => {
                let word = match records[generation] {
                    1 => Self::RECORD_COUNT,
                    count => count * Self::RECORD_BYTES,
                };
                vec![pointer, Self::ring_start(records, generation) + word]
            }
        }
    }

    fn count(self, interpreter: Remote, generation: usize) -> Option<u64> {
        let Self::Rings { pointer, records } = self else {
            return interpreter.word(self.sign(generation)[0]);
        };
        let (rings, start) = (interpreter.follow(pointer)?, Self::ring_start(records, generation));
        let count = |record| rings.word(start + record * Self::RECORD_BYTES + Self::RECORD_COUNT);
        // An interpreter that is starting has no rings yet.
        if rings.1 == 0 { Some(0) } else { (0..records[generation]).filter_map(count).max() }
    }
}

fn way_to_sign<const GENERATION: usize>(binary: &Binary) -> Option<Vec<i32>> {
    let layout = Layout::of(binary).ok()?;
    let way = [layout.main_interpreter()].into_iter().chain(layout.statistics.sign(GENERATION));
    Some(way.map(i32::from).collect())
}

const SIGNS: [Value; 3] = [
    Value::Field(RUNTIME, way_to_sign::<0>),
    Value::Field(RUNTIME, way_to_sign::<1>),
    Value::Field(RUNTIME, way_to_sign::<2>),
];

pub static PAUSES: PauseMarkers = PauseMarkers {
    // From 3.13 a finalizer may enter the function again, which then returns at once.
    is_reentrant: true,
    ..PauseMarkers::on_one_thread(&[
        Marker::new(
            Signal::Begin(None),
            Hook::usdt(START_NOTE)
                .or_entry(COLLECT_PATTERN)
                .with_stack()
                .reading(&SIGNS)
                .named(BEGIN),
        ),
        Marker::new(
            Signal::End(None),
            Hook::usdt("python:gc__done").or_exits(COLLECT_PATTERN).reading(&[
                SIGNS[0],
                SIGNS[1],
                SIGNS[2],
                Value::Outcome,
            ]),
        )
        .describing(|hit| Detail { freed_objects: Some(hit.values[3]), ..Detail::default() }),
    ])
};

pub struct Collector {
    runtime: u64,
    layout: Layout,
    has_started: bool,
    /// By thread, innermost last: when each call began, and the signs then.
    open_calls: FxHashMap<u32, Vec<(u64, [u64; 3])>>,
    /// The signs after the last collection.
    counted: Option<(u32, [u64; 3])>,
}

impl Collector {
    pub fn new(runtime: u64, &layout: &Layout) -> Self {
        Self {
            runtime,
            layout,
            has_started: false,
            open_calls: FxHashMap::default(),
            counted: None,
        }
    }

    /// Of the main interpreter: zero until it exists, and `None` once it has shut down.
    fn collections(&mut self, process: &Process) -> Option<u64> {
        let main = Remote(process, self.runtime).follow(self.layout.main_interpreter())?;
        self.has_started |= main.1 != 0;
        let mut generations = (0..GENERATIONS.len()).filter(|_| self.has_started);
        let count = |generation| self.layout.statistics.count(main, generation);
        generations.try_fold(0, |sum: u64, generation| sum.checked_add(count(generation)?))
    }

    fn has_other_interpreters(&self, process: &Process) -> bool {
        let runtime = Remote(process, self.runtime);
        runtime.word(self.layout.interpreters) != runtime.word(self.layout.main_interpreter())
    }

    fn end_call(&mut self, tid: u32) -> Option<(u64, [u64; 3])> {
        let calls = self.open_calls.get_mut(&tid)?;
        let call = calls.pop();
        if calls.is_empty() {
            self.open_calls.remove(&tid);
        }
        call
    }
}

impl CounterReader for Collector {
    fn counters(&mut self, process: &Process) -> Counters {
        Counters { collections: self.collections(process), ..Counters::default() }
    }
}

impl PauseReader for Collector {
    fn describe(&mut self, hit: &HookHit) -> Detail {
        let signs = [hit.values[0], hit.values[1], hit.values[2]];
        if hit.name == BEGIN {
            let calls = self.open_calls.entry(hit.tid).or_default();
            // The ends of the oldest were not seen.
            calls.drain(..calls.len().saturating_sub(MAX_OPEN_CALLS));
            calls.push((hit.at_ns, signs));
            return Detail::default();
        }
        let Some((began_ns, before)) = self.end_call(hit.tid) else { return Detail::default() };
        // Without a lock, a thread that declines may see the counts that another has just raised.
        let is_anothers = self.layout.is_free_threaded
            && self.counted.is_some_and(|(tid, counted)| tid != hit.tid && counted == signs);
        match (0..signs.len()).rfind(|&it| signs[it] != before[it] && !is_anothers) {
            Some(generation) => {
                self.counted = Some((hit.tid, signs));
                let kind = Some(GENERATIONS[generation].into());
                Detail { kind, ..Detail::counting(Counts::Collection) }
            }
            None if self.has_other_interpreters(hit.process) => Unchecked.describe(hit),
            None if hit.at_ns.saturating_sub(began_ns) > LONGEST_REFUSAL_NS => {
                Detail::counting(Counts::FurtherPause)
            }
            None => Detail::counting(Counts::Nothing),
        }
    }
}

/// For collections whose counts can't be read. The collector may have declined some of them.
pub struct Unchecked;

impl PauseReader for Unchecked {
    fn describe(&mut self, _: &HookHit) -> Detail {
        Detail { accuracy: Accuracy::Estimate, ..Detail::default() }
    }
}

//! Ruby's collections. The steps between them come thousands of times a second, so they are not
//! probed: Ruby's own clock gives their time for nothing.

use super::{
    Misfit, SWEEP,
    allocator::{Objspace, Refills},
    heap::{SMALLEST_SLOT_BYTES, page_bytes},
};
use crate::{
    elf::{
        Binary, Body,
        arch::{
            Destination, Flow, Instruction,
            trace::{Origin, Path},
        },
    },
    profile::Phase,
    runtimes::{Detail, HookHit, NoteSource, PauseReader, Place},
};

pub const BEGIN: &str = "begin";
pub const END: &str = "end";

/// The bits of the reason for a collection.
const MAJOR: u64 = 0xff;
const EXPLICIT: u64 = 0xc00;
const MARKS_AT_ONCE: u64 = 0x8000;
const CAUSES: [(u64, &str); 5] = [
    (0x100, "newobj"),
    (0x200, "malloc"),
    (0x400, "GC.start"),
    (0x800, "rb_gc"),
    (0x1000, "stress"),
];

const STEPS_NOTE: &str = "Ruby sweeps, and sometimes marks, in short steps between collections. \
    Each collection's steps are shown added up, as one further pause.";

pub fn objspace(binary: &Binary) -> Result<Objspace, Misfit> {
    Objspace::find(binary, &Refills::find(binary)?)
}

/// Where Ruby counts a collection, so that the two counts can't differ.
pub fn beginnings(binary: &Binary) -> Result<Vec<Place>, Misfit> {
    let Objspace { gc_start, counting: (counting, base), count, clocks, .. } = objspace(binary)?;
    let instruction = gc_start.emulated_after(counting, &[base]).unwrap_or(counting);
    let field = |offset| Path::at(Origin::Register(base)).field(offset);
    Ok(vec![Place { instruction, values: [count].into_iter().chain(clocks).map(field).collect() }])
}

pub fn ends(binary: &Binary) -> Result<Vec<Place>, Misfit> {
    let objspace = objspace(binary)?;
    let fields = [objspace.reason, objspace.pages_at_start(), objspace.objects_at_start()];
    let values = fields.map(|offset| objspace.field(offset));
    let place = |instruction| Place { instruction, values: values.to_vec() };
    let exits = binary.exits(std::slice::from_ref(&objspace.gc_start), &[]).into_iter();
    Ok(exits.map(|(exit, _)| exit).chain(tail_calls(&objspace.gc_start)).map(place).collect())
}

/// The jumps that follow an epilogue. Others that leave the function go to its cold part.
fn tail_calls(body: &Body) -> impl Iterator<Item = Instruction> {
    let leaves = |it: &Instruction| match it.flow() {
        Flow::Jump(Destination::Address(target)) => !body.addresses.contains(&target),
        flow => matches!(flow, Flow::Jump(Destination::Slot(_))),
    };
    let ends_call = move |[before @ .., jump]: &[Instruction; 4]| {
        let mut straight = before.iter().rev().take_while(|it| it.flow() == Flow::Next);
        let pops = |it: &Instruction| it.stack_growth().is_some_and(|growth| growth < 0);
        (leaves(jump) && straight.any(pops)).then_some(*jump)
    };
    body.instructions.array_windows().filter_map(ends_call)
}

#[derive(Default)]
pub struct Collector {
    version: [u32; 2],
    latest: Option<Cycle>,
    has_shown_steps: bool,
    beginnings: u64,
    has_seen_end: bool,
}

impl Collector {
    pub fn new(version: [u32; 2]) -> Self {
        Self { version, ..Self::default() }
    }

    /// Whether `gc_start` has a way out that was not found. A window may miss a few ends by chance.
    pub fn misses_ends(&self) -> bool {
        self.beginnings >= 16 && !self.has_seen_end
    }
}

/// One collection, with Ruby's count of collections and of their time as it began.
struct Cycle {
    number: u64,
    time_before_ns: u64,
    began_ns: u64,
    /// Once its pause has ended: how long that was, and whether the marking went on in steps.
    ending: Option<(u64, bool)>,
}

impl Cycle {
    /// What Ruby's clock gained up to the next collection, beyond this one's pause, was spent in
    /// this one's steps.
    fn steps_before(&self, next: &Self) -> Option<Phase> {
        let (pause_ns, marks_on) =
            self.ending.filter(|_| next.number.wrapping_sub(self.number) == 1)?;
        let gained_ns = next.time_before_ns.saturating_sub(self.time_before_ns);
        let duration_ns = gained_ns.checked_sub(pause_ns).filter(|&ns| ns > 0)?;
        let name = if marks_on { "incremental mark and sweep" } else { SWEEP };
        Some(Phase { name: name.into(), duration_ns })
    }
}

impl PauseReader for Collector {
    fn describe(&mut self, hit: &HookHit) -> Detail {
        match (hit.name, hit.values) {
            (BEGIN, [number, one_ns, other_ns, ..]) => {
                let time_before_ns = one_ns.wrapping_add(other_ns);
                let cycle = Cycle { number, time_before_ns, began_ns: hit.at_ns, ending: None };
                let earlier_steps = self.latest.as_ref().and_then(|last| last.steps_before(&cycle));
                self.latest = Some(cycle);
                self.beginnings += 1;
                self.has_shown_steps |= earlier_steps.is_some();
                Detail { earlier_steps, ..Detail::default() }
            }
            (END, [reason, pages, objects, ..]) => {
                self.has_seen_end = true;
                let is_major = reason & MAJOR != 0;
                // The same `ret` ends a call that found the collector disabled.
                if let Some(cycle) = &mut self.latest {
                    let pause_ns = hit.at_ns.saturating_sub(cycle.began_ns);
                    cycle.ending.get_or_insert((pause_ns, is_major && reason & MARKS_AT_ONCE == 0));
                }
                let cause = CAUSES.iter().find(|&&(bit, _)| reason & bit != 0);
                let has_one_size = self.version < [3, 2];
                Detail {
                    kind: Some(if is_major { "major" } else { "minor" }.into()),
                    cause: cause.map(|&(_, cause)| cause.into()),
                    explicit: Some(reason & EXPLICIT != 0),
                    allocated: objects.checked_mul(SMALLEST_SLOT_BYTES).filter(|_| has_one_size),
                    heap_bytes: pages.checked_mul(page_bytes(self.version)),
                    ..Detail::default()
                }
            }
            _ => Detail::default(),
        }
    }
}

impl NoteSource for Collector {
    fn notes(&self) -> Vec<String> {
        self.has_shown_steps.then(|| STEPS_NOTE.into()).into_iter().collect()
    }
}

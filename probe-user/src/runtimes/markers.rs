//! How a runtime's collections are timed: by markers, which are hooks that each signal one moment
//! of a pause.

use super::{Hook, HookHit};
use crate::profile::{Accuracy, Name, Phase};

/// The markers of one collector. They are armed and disarmed together.
#[derive(Debug)]
pub struct PauseMarkers {
    /// The first gives the probe its address.
    pub markers: &'static [Marker],
    /// Each thread has pauses of its own. Otherwise a pause may end on another thread.
    pub is_per_thread: bool,
    /// A `Begin` marker can fire again before its `End`. Otherwise that means a lost `End`.
    pub is_reentrant: bool,
    /// The thread that hits the markers does the collector's work itself, for the whole pause. Its
    /// CPU time in the collector is then the time paused.
    pub collects_on_marker_thread: bool,
    /// The kind of a pause that is one phase alone, as an incremental collector makes them.
    pub lone_phase_kind: Option<&'static str>,
}

impl PauseMarkers {
    /// A collector that runs from start to end on the thread that needed it.
    pub const fn on_one_thread(markers: &'static [Marker]) -> Self {
        Self {
            markers,
            is_per_thread: true,
            is_reentrant: false,
            collects_on_marker_thread: true,
            lone_phase_kind: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Marker {
    /// If it copies a stack, that stack is the collection's trigger.
    pub hook: Hook,
    pub signal: Signal,
    /// What the hook's values alone say. A `PauseReader` may add to it.
    pub describe: fn(&HookHit) -> Detail,
    /// In a binary that lacks it, the whole probe is left out.
    pub is_essential: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    /// Opens a span. A pause lasts while any span is open, and a named span is timed as a phase.
    Begin(Option<&'static str>),
    /// Closes the innermost span. At a function's `ret`, it closes only the span of that name which
    /// the same call opened, so a `ret` that other functions share does no harm.
    End(Option<&'static str>),
    /// The innermost span goes on as this other phase.
    NextPhase(&'static str),
    /// Describes the pause that is under way, if one is.
    During,
    /// Describes the next pause. If several fire before it, the first with a stack counts.
    Before,
    /// A thread asks another to collect. The latest such stack triggers the next collection.
    Request,
    /// A collection starts, within a pause or just before it. If the pause already holds one, it
    /// is split here: a JVM may run a young and then a full collection in one stop.
    Collect,
}

impl Marker {
    pub const fn new(signal: Signal, hook: Hook) -> Self {
        let is_essential = matches!(signal, Signal::Begin(_) | Signal::End(_));
        Self { hook, signal, describe: |_| Detail::default(), is_essential }
    }

    pub const fn describing(self, describe: fn(&HookHit) -> Detail) -> Self {
        Self { describe, ..self }
    }

    pub const fn optional(self) -> Self {
        Self { is_essential: false, ..self }
    }
}

/// What one marker says about a pause. A later marker overrides it, field by field.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub kind: Option<Name>,
    pub cause: Option<Name>,
    pub explicit: Option<bool>,
    /// If no marker says, the pause is a collection.
    pub counts: Option<Counts>,
    /// Not exact where the runtime may have declined to collect.
    pub accuracy: Accuracy,
    /// The runtime's count of the heap bytes that it has allocated.
    pub allocated: Option<u64>,
    pub heap_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    pub freed_objects: Option<u64>,
    /// Work since the previous pause, in steps too short and many to probe, by the runtime's own
    /// clock. It is shown as one further pause.
    pub earlier_steps: Option<Phase>,
}

/// What a pause counts as. Where its markers differ, the greatest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counts {
    /// The program was stopped for another reason, or the collector declined to run.
    Nothing,
    /// A pause of a collection that another pause is counted for.
    FurtherPause,
    Collection,
}

impl Detail {
    pub fn counting(counts: Counts) -> Self {
        Self { counts: Some(counts), ..Self::default() }
    }

    pub fn update(&mut self, later: Self) {
        *self = Self {
            kind: later.kind.or(self.kind.take()),
            cause: later.cause.or(self.cause.take()),
            explicit: later.explicit.or(self.explicit),
            counts: later.counts.max(self.counts),
            accuracy: later.accuracy.max(self.accuracy),
            allocated: later.allocated.or(self.allocated),
            heap_bytes: later.heap_bytes.or(self.heap_bytes),
            used_bytes: later.used_bytes.or(self.used_bytes),
            freed_objects: later.freed_objects.or(self.freed_objects),
            earlier_steps: later.earlier_steps.or(self.earlier_steps.take()),
        };
    }
}

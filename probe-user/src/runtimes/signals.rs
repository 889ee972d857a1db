//! What the points of a managed runtime tell: pauses between markers, and weighed refills.

use super::{Tap, tap::MAX_VALUES};
use crate::{
    profile::{Accuracy, Name},
    target::Process,
};

/// One hit of a [`Tap`].
pub struct Seen<'a> {
    /// It has run on since, so only what does not change may be read from it.
    pub process: &'a Process,
    pub tid: u32,
    pub values: [u64; MAX_VALUES],
}

/// Collections whose beginning and end are separate points. All are armed together.
#[derive(Debug)]
pub struct Pauses {
    /// The first gives the probe its address.
    pub markers: &'static [Marker],
    /// Each thread has pauses of its own. Otherwise one may end on another thread.
    pub is_per_thread: bool,
}

#[derive(Debug)]
pub struct Marker {
    /// Its stack, if it takes one, becomes the trigger.
    pub tap: Tap,
    pub signal: Signal,
    /// How the runtime's `Inspector` knows it.
    pub name: &'static str,
    pub describe: fn(&Seen) -> Detail,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    /// These nest: a pause lasts until each beginning has had its end. With a name, the pair is
    /// also timed as a phase.
    Begin(Option<&'static str>),
    End(Option<&'static str>),
    /// The phase that the pause began with ends before the pause does.
    PhaseEnd(&'static str),
    /// It describes the pause that is under way, if one is.
    During,
    /// It describes the next pause. Of several, the first with a trigger counts.
    Before,
    /// A thread asks another to collect. The latest such stack triggers the next collection.
    Request,
    /// It says that the pause counts, within it or just before it. Where that has been said
    /// already, the program stays stopped for a second one.
    Next,
}

impl Marker {
    pub const fn new(signal: Signal, tap: Tap) -> Self {
        Self { tap, signal, name: "", describe: |_| Detail::default() }
    }

    pub const fn describing(self, describe: fn(&Seen) -> Detail) -> Self {
        Self { describe, ..self }
    }

    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Any other may be missing from a binary.
    pub(super) fn is_essential(&self) -> bool {
        matches!(self.signal, Signal::Begin(_) | Signal::End(_))
    }

    pub(super) fn begins(&self) -> bool {
        matches!(self.signal, Signal::Begin(_))
    }
}

/// What one marker says of a pause. What a later one says replaces it, field by field.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub kind: Option<Name>,
    pub cause: Option<Name>,
    pub explicit: Option<bool>,
    /// If no marker says, it is a collection.
    pub counts: Option<Counts>,
    /// Not exact where the runtime may have declined to collect.
    pub accuracy: Accuracy,
    /// The runtime's count of the heap bytes that it has allocated.
    pub allocated: Option<u64>,
    pub heap_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
}

/// Of what markers say, the last in this order holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counts {
    /// The program was stopped for some other reason, unless another marker knows better.
    Nothing,
    /// A further pause of a collection that is counted elsewhere.
    FurtherPause,
    Collection,
}

impl Detail {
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
        };
    }
}

/// A slow path whose hit stands for all that was allocated on the fast path too. Hits by a
/// thread that is within a pause are the collector's own, and left out.
#[derive(Debug)]
pub struct Refill {
    pub tap: Tap,
    /// `None` for a hit that is no allocation.
    pub weigh: fn(&Seen) -> Option<Batch>,
}

pub struct Batch {
    pub weight: Weight,
    /// The size of the request that ran into the slow path.
    pub object_bytes: u64,
    pub type_name: Option<Name>,
}

pub enum Weight {
    /// Bytes that the runtime's allocation functions take in too. They count only where those
    /// can't answer: for one large call, or at a site that they have never seen.
    Shared {
        bytes: u64,
        is_one_call: bool,
    },
    Bytes(u64),
}

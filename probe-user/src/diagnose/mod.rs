//! Findings: a pure function of the ticks so far.

use serde::Serialize;

use crate::profile::{Accuracy, Catalog, Name, StackId, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    GcThrash,
    AllocationStorm,
    LookupStorm,
    Leak,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::GcThrash => "gc-thrash",
            Self::AllocationStorm => "allocation-storm",
            Self::LookupStorm => "lookup-storm",
            Self::Leak => "leak",
        }
    }
}

/// Its text holds names from the target, not yet passed through `show::text`.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The same for as long as the finding lasts; a recurrence gets a new one.
    pub id: u64,
    pub kind: Kind,
    /// Two or three words: `GC thrash`, `Explicit collections`.
    pub title: &'static str,
    pub pid: u32,
    /// The function responsible, and the stack that it is on.
    pub function: Option<Name>,
    pub stack: Option<StackId>,
    /// What is wrong, with figures.
    pub evidence: String,
    /// Who is responsible, with file and line.
    pub cause: String,
    pub advice: String,
    pub accuracy: Accuracy,
    pub began_ns: u64,
    /// `None` while it lasts.
    pub ended_ns: Option<u64>,
}

impl Finding {
    pub fn summary(&self) -> String {
        format!("{} {}", self.evidence, self.cause)
    }
}

#[derive(Default)]
pub struct Diagnoser {}

impl Diagnoser {
    /// `catalog` must already have the tick's new names.
    pub fn observe(&mut self, _catalog: &Catalog, _tick: &Tick) {}

    /// Present and past findings, worst first.
    pub fn findings(&self, _catalog: &Catalog) -> Vec<Finding> {
        Vec::new()
    }
}

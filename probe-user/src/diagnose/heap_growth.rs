//! `leak`: each collection leaves more behind than the last.

use rustc_hash::FxHashMap;

use super::{
    Kind, MIB, SECOND_NS,
    episode::{Description, Evidence, Verdict},
    growth::{Change, Climb, Limits},
    limits::Deadline,
    suspects::Suspects,
    usage::Usage,
    words,
};
use crate::{
    profile::{Accuracy, Catalog, LimitKind, RuntimeId},
    show,
};

/// Stricter than for a single site: a whole heap also grows while caches warm.
const LIMITS: Limits = Limits { steps: 5, length_ns: 10 * SECOND_NS, bytes: 16 * MIB };
/// The growth must also be at least the heap's size before it, divided by this.
const BASE_DIVISOR: u64 = 4;

#[derive(Default)]
pub struct Detector(Option<Climb>);

pub struct HeapGrowth {
    runtime: RuntimeId,
    grown_bytes: f64,
    left_bytes: u64,
    allocators: Suspects,
    deadline: Option<Deadline>,
}

impl Detector {
    pub fn detect(&mut self, catalog: &Catalog, usage: &Usage) -> Option<Verdict<HeapGrowth>> {
        let collectors = usage.summary.collectors.iter().chain(&usage.explicit.collectors);
        let (left_bytes, runtime) = collectors
            .filter_map(|(&(_, runtime), total)| Some((total.least_left_bytes?, runtime)))
            .min()?;
        let climb = self.0.get_or_insert(Climb::starting_at(left_bytes, usage.end_ns));
        let limits = Limits { bytes: LIMITS.bytes.max(climb.base() / BASE_DIVISOR), ..LIMITS };
        Some(match climb.observe(left_bytes, usage.end_ns, &limits)? {
            Change::FellBack { since_ns } => {
                Verdict::Disproved { pid: usage.pid, function: None, since_ns }
            }
            Change::Grew(bytes) => {
                let allocators = Suspects::of(catalog, usage, &FxHashMap::default());
                let rate = climb.bytes_per_second();
                let deadline = Deadline::of(usage, LimitKind::Heap, left_bytes, rate)
                    .or_else(|| Deadline::of(usage, LimitKind::Memory, usage.rss_bytes, rate));
                let grown_bytes = bytes as f64;
                let growth = HeapGrowth { runtime, grown_bytes, left_bytes, allocators, deadline };
                Verdict::Present(climb.symptom(usage, None, growth))
            }
        })
    }
}

impl Evidence for HeapGrowth {
    const KIND: Kind = Kind::Leak;
    const TITLE: &str = "Growing heap";
    const ONE_PER_PROCESS: bool = true;
    const START_UP_NS: u64 = 30 * SECOND_NS;

    fn merge(&mut self, other: Self) {
        self.grown_bytes += other.grown_bytes;
        self.left_bytes = self.left_bytes.max(other.left_bytes);
        self.deadline = other.deadline;
        self.allocators.merge(other.allocators);
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let lead = self.allocators.first().map_or(String::new(), |suspect| {
            format!("; {} allocates the most", words::chain(catalog, suspect.stack))
        });
        Description {
            severity: 0.2,
            // Whoever allocates the most need not be whoever keeps it.
            stack: None,
            evidence: format!(
                "What collections leave behind grew steadily by {} in {}, to {}.{}",
                show::bytes(self.grown_bytes),
                show::duration((seconds * SECOND_NS as f64) as u64),
                show::bytes(self.left_bytes as f64),
                self.deadline.as_ref().map_or(String::new(), |it| format!(" {}", it.tell())),
            ),
            cause: format!("No site's objects were seen to account for it{lead}."),
            advice: words::advice(
                &catalog[self.runtime].advice.leak,
                "Look for a cache, list or table that only ever grows.",
            ),
            accuracy: Accuracy::Exact,
        }
    }
}

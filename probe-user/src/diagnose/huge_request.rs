//! `allocation-storm`: one request too large to be meant.

use super::{
    Kind, MIB,
    episode::{Description, Evidence, PATIENCE_NS, Symptom},
    suspects, words,
};
use crate::{
    profile::{Accuracy, Allocations, Catalog, SiteId, Tick},
    show,
};

/// The least that a negative 32-bit length turns into.
const SMALLEST_BYTES: u64 = 2048 * MIB;
/// A process that already holds this share of the request plausibly means it.
const PLAUSIBLE_RSS_DIVISOR: u64 = 8;

pub struct HugeRequest {
    site: SiteId,
    bytes: u64,
    /// `bytes` comes from a histogram, which drops the low bits.
    accuracy: Accuracy,
    rss_bytes: u64,
    times_seen: u64,
}

pub fn detect(catalog: &Catalog, tick: &Tick) -> impl Iterator<Item = Symptom<HugeRequest>> {
    let huge_rows = tick.allocations.iter().filter(|row| row.sizes.max() >= SMALLEST_BYTES);
    huge_rows.filter_map(|row| {
        let process = tick.processes.iter().find(|process| process.pid == row.thread.pid)?;
        let request = HugeRequest::largest_in(row, process.rss_bytes);
        (request.bytes / PLAUSIBLE_RSS_DIVISOR > process.rss_bytes).then(|| Symptom {
            pid: process.pid,
            function: suspects::blamed(catalog, catalog[row.site].stack).cloned(),
            began_ns: tick.start_ns,
            seen_ns: tick.end_ns(),
            patience_ns: 10 * PATIENCE_NS,
            process_first_seen_ns: 0,
            evidence: request,
        })
    })
}

impl HugeRequest {
    fn largest_in(row: &Allocations, rss_bytes: u64) -> Self {
        let (bytes, accuracy) = match row.example {
            Some(call) if call.bytes >= row.sizes.max() => (call.bytes, Accuracy::Exact),
            _ => (row.sizes.max(), Accuracy::AtLeast),
        };
        let huge = row.sizes.pairs().iter().filter(|&&(size, _)| size >= SMALLEST_BYTES);
        let times_seen = huge.fold(0, |sum: u64, &(_, count)| sum.saturating_add(count));
        Self { site: row.site, bytes, accuracy, rss_bytes, times_seen }
    }
}

impl Evidence for HugeRequest {
    const KIND: Kind = Kind::AllocationStorm;
    const TITLE: &str = "Huge request";
    const ONE_PER_PROCESS: bool = false;
    const START_UP_NS: u64 = 0;

    fn merge(&mut self, other: Self) {
        let times_seen = self.times_seen.saturating_add(other.times_seen);
        if other.bytes > self.bytes {
            *self = other;
        }
        self.times_seen = times_seen;
    }

    fn describe(&self, catalog: &Catalog, _seconds: f64) -> Description {
        let site = &catalog[self.site];
        let stack = suspects::blamed(catalog, site.stack).map(|_| site.stack);
        let mut evidence = format!(
            "One call of {} asked for {}{}{}",
            site.api,
            show::mark(self.accuracy),
            show::bytes(self.bytes as f64),
            words::of_type(catalog, self.site),
        );
        // A process that has just ended has no size to compare with.
        if self.rss_bytes > 0 {
            evidence += &format!(", in a process of {}", show::bytes(self.rss_bytes as f64));
        }
        let times = match self.times_seen {
            0 | 1 => "made the request".into(),
            times => format!("was seen to make {} such requests", show::whole(times)),
        };
        Description {
            severity: 0.15,
            stack,
            evidence: evidence + ".",
            cause: stack.map_or(words::NO_CULPRIT.into(), |stack| {
                format!("{} {times}.", words::chain(catalog, stack))
            }),
            advice: "Check how the size is computed: a negative length, an overflow or a length \
                     read from input unchecked looks like this."
                .into(),
            accuracy: self.accuracy,
        }
    }
}

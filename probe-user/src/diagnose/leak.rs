//! `leak`: under `--leaks`, a site whose live blocks keep growing.

use rustc_hash::FxHashMap;

use super::{
    Kind, MIB, SECOND_NS,
    episode::{Description, Evidence, Verdict},
    growth::{Change, Climb, Limits},
    suspects,
    usage::Usage,
    words,
};
use crate::{
    profile::{Accuracy, Basis, Catalog, SiteId},
    show,
};

const LIMITS: Limits = Limits { steps: 2, length_ns: 0, bytes: MIB };

#[derive(Default)]
pub struct Detector(FxHashMap<SiteId, Climb>);

pub struct Leak {
    /// The function's site that holds the most, with its bytes and blocks.
    site: SiteId,
    held: (u64, u64),
    grown_bytes: f64,
    accuracy: Accuracy,
}

impl Detector {
    /// The largest leaks come first.
    pub fn detect(&mut self, catalog: &Catalog, usage: &Usage) -> Vec<Verdict<Leak>> {
        let mut verdicts = Vec::new();
        for (&(_, site), live) in usage.summary.live.iter().filter(|it| it.1.basis == Basis::Frees)
        {
            let climb = self.0.entry(site).or_insert(Climb::starting_at(0, usage.start_ns));
            let Some(change) = climb.observe(live.bytes, usage.end_ns, &LIMITS) else { continue };
            let Some(function) = suspects::blamed(catalog, catalog[site].stack) else { continue };
            let function = Some(function.clone());
            let verdict = match change {
                Change::FellBack { since_ns } => {
                    Verdict::Disproved { pid: usage.pid, function, since_ns }
                }
                Change::Grew(bytes) => {
                    let accuracy = usage.summary.accuracy(catalog, site).of_live_bytes();
                    let held = (live.bytes, live.blocks);
                    let leak = Leak { site, held, grown_bytes: bytes as f64, accuracy };
                    Verdict::Present(climb.symptom(usage, function, leak))
                }
            };
            verdicts.push((live.bytes, verdict));
        }
        verdicts.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        verdicts.into_iter().map(|(_, verdict)| verdict).collect()
    }
}

impl Evidence for Leak {
    const KIND: Kind = Kind::Leak;
    const TITLE: &str = "Memory leak";
    const ONE_PER_PROCESS: bool = false;
    const START_UP_NS: u64 = 10 * SECOND_NS;

    fn merge(&mut self, other: Self) {
        self.grown_bytes += other.grown_bytes;
        self.accuracy = Accuracy::derived([self.accuracy, other.accuracy]);
        if other.held > self.held {
            (self.site, self.held) = (other.site, other.held);
        }
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let (stack, (bytes, blocks)) = (catalog[self.site].stack, self.held);
        let mark = show::mark(self.accuracy);
        Description {
            severity: 0.2,
            stack: Some(stack),
            evidence: format!(
                "Memory that is not freed grew steadily by {mark}{} in {}: {mark}{}/s.",
                show::bytes(self.grown_bytes),
                show::duration((seconds * SECOND_NS as f64) as u64),
                show::bytes(self.grown_bytes / seconds),
            ),
            cause: format!(
                "{} by then held {mark}{}{} in {mark}{}.",
                words::chain(catalog, stack),
                show::bytes(bytes as f64),
                words::of_type(catalog, self.site),
                show::counted(blocks, "block"),
            ),
            advice: words::advice(
                &catalog[catalog.runtime_of(self.site)].advice.leak,
                "Free these blocks, or put a bound on what keeps them.",
            ),
            accuracy: self.accuracy,
        }
    }
}

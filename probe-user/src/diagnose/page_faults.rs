//! `allocation-storm`: memory is given back to the kernel, and faulted in again.

use rustc_hash::FxHashMap;

use super::{
    Kind, SECOND_NS,
    episode::{Description, Evidence, Symptom},
    limits::Binding,
    suspects::Suspects,
    usage::Usage,
    words,
};
use crate::{
    profile::{Accuracy, Catalog},
    show,
};

/// The least that a fault brings in. A recording does not say how large its machine's pages were.
const PAGE_BYTES: f64 = 4096.0;
const SYSTEM_SHARE: f64 = 0.3;
/// At a microsecond or two each, fewer would not account for the time in the kernel.
const FAULTS_PER_CPU_SECOND: f64 = 50_000.0;
const FEWEST_BUSY_CORES: f64 = 0.25;
/// Of what is faulted in, less than this stays, and more than this was asked of an allocator.
const SHARE_OF_FAULTED: f64 = 0.25;

/// Whether the last second had the symptom too. One large buffer may take a second to fill.
#[derive(Default)]
pub struct Detector(bool);

pub struct PageFaults {
    faults: f64,
    system_ns: f64,
    cpu_ns: f64,
    rss_bytes: u64,
    limit: Option<Binding>,
    suspects: Suspects,
}

pub fn are_costly(faults: f64, system_ns: f64, cpu_ns: f64) -> bool {
    system_ns >= SYSTEM_SHARE * cpu_ns && faults > FAULTS_PER_CPU_SECOND * cpu_ns / SECOND_NS as f64
}

impl Detector {
    pub fn detect(&mut self, catalog: &Catalog, usage: &Usage) -> Option<Symptom<PageFaults>> {
        let had_it = std::mem::take(&mut self.0);
        let vitals = usage.vitals()?;
        let (faults, system_ns) = (vitals.page_faults? as f64, vitals.system_ns as f64);
        let own = |ns: f64| ns - usage.overhead_ns;
        let bar_bytes = faults * PAGE_BYTES * SHARE_OF_FAULTED;
        self.0 = own(usage.cpu_ns) >= FEWEST_BUSY_CORES * usage.length_ns()
            && are_costly(faults, own(system_ns), own(usage.cpu_ns))
            && usage.rss_growth_bytes() < bar_bytes
            && usage.allocated(catalog).bytes >= bar_bytes;
        (self.0 && had_it).then(|| {
            let suspects = Suspects::of(catalog, usage, &FxHashMap::default());
            let request_bytes = suspects.first().map_or(0.0, |it| it.volume.mean_size());
            let limit = Binding::on_pages(usage, request_bytes);
            let (cpu_ns, rss_bytes, function) =
                (usage.cpu_ns, usage.rss_bytes, suspects.function());
            let evidence = PageFaults { faults, system_ns, cpu_ns, rss_bytes, limit, suspects };
            Symptom::new(usage, function, evidence)
        })
    }
}

impl Evidence for PageFaults {
    const KIND: Kind = Kind::AllocationStorm;
    const TITLE: &str = "Page-fault churn";
    const ONE_PER_PROCESS: bool = true;

    fn merge(&mut self, other: Self) {
        self.faults += other.faults;
        self.system_ns += other.system_ns;
        self.cpu_ns += other.cpu_ns;
        (self.rss_bytes, self.limit) = (other.rss_bytes, other.limit);
        self.suspects.merge(other.suspects);
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let (suspect, share) = (self.suspects.first(), (self.system_ns / self.cpu_ns).min(1.0));
        let culprit = suspect.and_then(|it| {
            Some(format!("{} {}.", words::chain(catalog, it.stack), it.takes(catalog, seconds)?))
        });
        let own = suspect.and_then(|it| it.advice(catalog)).map(|it| it.page_faults.to_string());
        let cure = self.limit.as_ref().map(Binding::advice).or(own);
        Description {
            severity: share,
            stack: suspect.map(|suspect| suspect.stack),
            evidence: format!(
                "Freed memory goes back to the kernel and is faulted in again: {} page faults/s \
                 with an RSS of {}, and ~{} of the CPU is in the kernel.",
                words::rate(self.faults / seconds),
                show::bytes(self.rss_bytes as f64),
                show::percent(share),
            ),
            cause: words::joined([
                self.limit.as_ref().map(Binding::cause),
                culprit.or(Some(words::NO_CULPRIT.into())),
            ]),
            advice: words::joined([Some("Reuse the buffers.".into()), cure]),
            accuracy: Accuracy::Estimate,
        }
    }
}

//! The verdict on a stretch of a capture. `clear` must be earned: without a finding, anything that
//! could hide one makes it `unseen`.

use serde::Serialize;

use super::{Finding, SECOND_NS, page_faults};
use crate::{
    profile::{Accuracy, Header, Part, Process, RuntimeId, SampledTime, Summary, Unseen},
    show,
};

/// Two seconds, less what ticks may fall short by: a storm takes that long to show.
const SHORTEST_CLEAR_NS: u64 = 18 * SECOND_NS / 10;
/// About ten samples. A share of fewer says nothing.
pub const LEAST_SAMPLED_NS: u64 = SECOND_NS / 10;
const MUCH_GENERATED_SHARE: f64 = 0.25;
const MOST_SHARE: f64 = 0.5;
/// Stripped code that calls a known allocator this often is taken to have no other.
const ALLOCATIONS_PER_CPU_SECOND: f64 = 100.0;
const COSTLY_OVERHEAD_SHARE: f64 = 0.1;
/// With less of the time in sampled collections, few long pauses can hide among them.
const UNTIMED_PAUSE_SHARE: f64 = 0.1;
/// Steady growth takes nearly this long to become a finding.
const SHORTEST_FOR_GROWTH_NS: u64 = 10 * SECOND_NS;
const NOTABLE_GROWTH_BYTES: f64 = (4 << 20) as f64;
const NOTABLE_GROWTH_SHARE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Found,
    Clear,
    Unseen,
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::Clear => "clear",
            Self::Unseen => "unseen",
        }
    }
}

pub struct Assessment {
    pub verdict: Verdict,
    /// Each with its pid, unless it is about the whole capture. Findings may come with these.
    pub unseen: Vec<(Option<u32>, Unseen)>,
}

impl Assessment {
    /// `findings` are those of the time and the processes in `totals`.
    pub fn of(header: &Header, totals: &Summary, findings: &[Finding], is_cut_off: bool) -> Self {
        let mut unseen = Vec::new();
        let mut all = SampledTime::default();
        totals.sampled.values().for_each(|time| all.merge(time));
        for (&pid, process) in &totals.processes {
            let time = totals.sampled.get(&pid).copied().unwrap_or_default();
            let told = &process.vitals.unseen;
            // An unknown runtime is itself the reason for its unnamed code.
            let unnamed = unnamed_code(totals, time).filter(|_| told.is_empty());
            let unexplained = [
                managing(header, totals, time),
                faults(process),
                untimed_pauses(totals, pid),
                early_growth(totals, process),
            ];
            let unexplained = unexplained.into_iter().flatten().filter(|_| findings.is_empty());
            let own = told.iter().cloned().chain(unnamed).chain(unexplained);
            unseen.extend(own.map(|entry| (Some(pid).filter(|&pid| pid != 0), entry)));
        }
        // Many short-lived processes may each have too few samples.
        let together = (unseen.is_empty() && findings.is_empty())
            .then(|| managing(header, totals, all).or_else(|| unnamed_code(totals, all)));
        let of_capture = [
            together.flatten(),
            too_little(totals).filter(|_| findings.is_empty()),
            is_cut_off.then(cut_off),
        ];
        unseen.extend(of_capture.into_iter().flatten().map(|entry| (None, entry)));
        let verdict = match (findings, &unseen[..]) {
            ([], []) => Verdict::Clear,
            ([], _) => Verdict::Unseen,
            _ => Verdict::Found,
        };
        Self { verdict, unseen }
    }

    /// For some stacks or one thread, with no finding among them. The rest may well have one.
    pub fn of_filtered() -> Self {
        let why = "No finding matches. For a verdict, leave out --function, --module and --tid.";
        let unseen = vec![(None, Unseen::new("what the filter leaves out", why))];
        Self { verdict: Verdict::Unseen, unseen }
    }

    /// One for each reason, with the processes that it holds for. Not yet passed through `show::text`.
    pub fn sentences(&self) -> Vec<String> {
        let mut groups = indexmap::IndexMap::<&Unseen, Vec<u32>>::new();
        for (pid, unseen) in &self.unseen {
            groups.entry(unseen).or_default().extend(pid);
        }
        let sentence = |(Unseen { what, why }, pids): (&Unseen, Vec<u32>)| match pids[..] {
            [] => format!("Not seen: {what}. {why}"),
            [pid] => format!("Not seen in pid {pid}: {what}. {why}"),
            _ => format!("Not seen in {} processes: {what}. {why}", pids.len()),
        };
        groups.into_iter().map(sentence).collect()
    }
}

fn cut_off() -> Unseen {
    Unseen::new("the end of the capture", "It was cut off or damaged. Record again.")
}

fn too_little(totals: &Summary) -> Option<Unseen> {
    if totals.processes.is_empty() {
        return Some(Unseen::new("any process", "None was traced. Record while the target runs."));
    }
    (totals.duration_ns < SHORTEST_CLEAR_NS).then(|| {
        let length = show::duration(totals.duration_ns);
        let why = format!("{length} is too short for a problem to show. Watch for 2 s or more.");
        Unseen::new("enough time", why)
    })
}

/// `~92%`, if the part is over that share of enough samples.
fn share_over(limit: f64, part_ns: u64, time: SampledTime) -> Option<String> {
    let share = show::ratio(part_ns, time.all_ns);
    (time.all_ns >= LEAST_SAMPLED_NS && share > limit).then(|| format!("~{}", show::percent(share)))
}

fn managing(header: &Header, totals: &Summary, time: SampledTime) -> Option<Unseen> {
    let share = share_over(MOST_SHARE, time.managing_ns, time)?;
    let cure = match header.budget {
        None if totals.overhead_share() > COSTLY_OVERHEAD_SHARE => {
            "The probes' own cost is part of that. Record without --exact and --leaks."
        }
        _ => {
            "That was too brief or too light for a finding. Watch for longer under load; \
             `report --metric cpu` shows the stacks."
        }
    };
    let what = "the cause of the time in the allocator, the collector or the loader";
    Some(Unseen::new(what, format!("They take {share} of the CPU. {cure}")))
}

fn unnamed_code(totals: &Summary, time: SampledTime) -> Option<Unseen> {
    if let Some(share) = share_over(MUCH_GENERATED_SHARE, time.generated_ns, time) {
        return Some(Unseen::new(
            "generated code",
            format!(
                "It takes {share} of the CPU, has no names, and may have a heap of its own. Have \
             its runtime write a perf map, or use its own GC log."
            ),
        ));
    }
    let share = share_over(MOST_SHARE, time.stripped_ns, time)?;
    let calls: f64 = totals.sites.values().map(|site| site.calls as f64).sum();
    (calls < ALLOCATIONS_PER_CPU_SECOND * time.all_ns as f64 / SECOND_NS as f64).then(|| {
        Unseen::new(
            "code without symbols",
            format!(
                "It takes {share} of the CPU and hardly calls a known allocator, so it may have \
             its own. Install its debug symbols, and name any such allocator with --probe."
            ),
        )
    })
}

fn untimed_pauses(totals: &Summary, pid: u32) -> Option<Unseen> {
    let own = totals.collectors.range((pid, RuntimeId(0))..=(pid, RuntimeId(u32::MAX)));
    let sampled = own.filter(|(_, total)| total.accuracy() == Accuracy::Estimate);
    let share = show::ratio(sampled.map(|(_, total)| total.pause_ns).max()?, totals.duration_ns);
    (share > UNTIMED_PAUSE_SHARE).then(|| {
        let why = format!(
            "Collections take ~{} of the time, and come too fast to time each one. Raise --budget.",
            show::percent(share.min(1.0))
        );
        Unseen::new("single long pauses", why)
    })
}

fn early_growth(totals: &Summary, process: &Process) -> Option<Unseen> {
    let (first, last) = process.vitals.first_memory.zip(process.vitals.memory)?;
    let grown = last.change(Part::InUse, &first)?;
    let bar = NOTABLE_GROWTH_BYTES.max(NOTABLE_GROWTH_SHARE * last.rss_bytes() as f64);
    (totals.duration_ns < SHORTEST_FOR_GROWTH_NS && grown >= bar).then(|| {
        let why = format!(
            "What it has from malloc grew by ~{} in {}, which is too short to tell a leak from a \
             start-up or a batch. Watch for 15 s or more.",
            show::bytes(grown),
            show::duration(totals.duration_ns),
        );
        Unseen::new("whether its memory goes on growing", why)
    })
}

fn faults(process: &Process) -> Option<Unseen> {
    let vitals = &process.vitals;
    let is_costly = vitals.system_ns >= SECOND_NS
        && page_faults::are_costly(
            vitals.page_faults? as f64,
            vitals.system_ns as f64,
            process.cpu_ns as f64,
        );
    is_costly.then(|| {
        let share = show::percent(show::ratio(vitals.system_ns, process.cpu_ns).min(1.0));
        Unseen::new(
            "the cause of many page faults",
            format!(
                "The kernel takes ~{share} of the CPU, and no watched allocator explains it. \
             Unless the process is just starting, look for mmap or fork in `report --metric cpu`."
            ),
        )
    })
}

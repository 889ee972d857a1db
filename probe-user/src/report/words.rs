//! Phrases that several formats share. Names in them are not yet passed through `show::text`.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::{Report, Run};
use crate::{
    diagnose::{Finding, Verdict},
    profile::{
        Accuracy, Catalog, CollectorTotal, Figures, Frame, GroupBy, Key, LookupTotal, Metric,
        Process, SiteId, StackId,
    },
    show,
};

/// Stands where a stack's outermost frames are missing.
pub const TRUNCATED: &str = "(truncated)";
pub const LEGEND: &str = "~ marks an estimate from samples, and ≥ a lower bound.";

/// `2.3 GiB allocated, 186 collections, 12 lookups`, and any loss.
pub fn counts(Run { catalog, totals, .. }: &Run) -> String {
    let mark = |metric, figure| show::marked(totals.metric_accuracy(catalog, metric), figure);
    let bytes = totals.sites.values().fold(0.0, |sum, site| sum + site.bytes as f64);
    let lookups = totals.lookups.values().map(|site| site.calls).fold(0, u64::saturating_add);
    let mut counts = vec![
        mark(Metric::Bytes, format!("{} allocated", show::bytes(bytes))),
        mark(Metric::Pause, show::counted(totals.gc().collections, "collection")),
        mark(Metric::Lookup, show::counted(lookups, "lookup")),
    ];
    if totals.lost_events > 0 {
        counts.push(format!("{} lost", show::counted(totals.lost_events, "event")));
    }
    counts.join(", ")
}

/// With its mark; blank for none.
pub fn figure(figures: &Figures, metric: Metric) -> String {
    match figures.get(metric) {
        0 => String::new(),
        value => show::marked(figures.accuracy(metric), show::amount(metric, value as f64)),
    }
}

pub fn share(part: u64, whole: u64) -> String {
    show::percent(show::ratio(part, whole))
}

/// A part's share of a sum with that accuracy.
pub fn marked_share(accuracy: Accuracy, part: u64, whole: u64) -> String {
    format!("{}{}", show::share_mark(accuracy), share(part, whole))
}

/// A percentile of durations whose count has that accuracy.
pub fn percentile(accuracy: Accuracy, ns: u64) -> String {
    show::marked(Accuracy::derived([accuracy]), show::duration(ns))
}

pub fn metric_title(metric: Metric) -> &'static str {
    match metric {
        Metric::Bytes => "Bytes allocated",
        Metric::Calls => "Allocation calls",
        Metric::Pause => "Collection pauses",
        Metric::Lookup => "Time in lookups",
        Metric::Cpu => "CPU time",
        Metric::Live => "Live bytes",
    }
}

pub fn metric_unit(metric: Metric) -> &'static str {
    match metric {
        Metric::Bytes | Metric::Live => "bytes",
        Metric::Calls => "calls",
        Metric::Pause | Metric::Lookup | Metric::Cpu => "ns",
    }
}

/// A value of an option, as it is typed.
pub fn typed(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_string()).unwrap_or_default()
}

/// `Bytes allocated by function`
pub fn ranking_title(metric: Metric, by: GroupBy) -> String {
    format!("{} by {}", metric_title(metric), typed(by))
}

fn frame_line(frame: &Frame) -> String {
    format!("{}{}", show::frame(frame), if frame.inlined { ", inlined" } else { "" })
}

/// Innermost first, each with its place.
pub fn stack_lines(catalog: &Catalog, stack: StackId) -> impl Iterator<Item = String> {
    let frames = catalog.frames_of(stack).map(frame_line);
    frames.chain(catalog[stack].truncated.then(|| TRUNCATED.into()))
}

/// A line, and those that are folded into it.
pub struct Fold {
    pub text: String,
    pub inside: Vec<String>,
}

impl From<String> for Fold {
    fn from(text: String) -> Self {
        Self { text, inside: Vec::new() }
    }
}

/// The same as `stack_lines`, with the frames of frameworks and interpreters folded.
pub fn folded_lines(catalog: &Catalog, stack: StackId) -> impl Iterator<Item = Fold> {
    let parts = catalog.folded(stack).into_iter().map(|part| match part[..] {
        [frame] => frame_line(frame).into(),
        _ => Fold { text: show::fold(&part), inside: part.into_iter().map(frame_line).collect() },
    });
    parts.chain(catalog[stack].truncated.then(|| TRUNCATED.to_owned().into()))
}

/// `GC_malloc`, or `new java.lang.String` where the type is known.
pub fn call(catalog: &Catalog, site: SiteId) -> String {
    let site = &catalog[site];
    site.type_name.as_ref().map_or(site.api.to_string(), |name| format!("{} {name}", site.api))
}

/// Its kinds of collection, its phases, and its explicit collections.
pub fn collector_lines(total: &CollectorTotal) -> impl Iterator<Item = String> {
    let mark = |figure| show::marked(total.accuracy(), figure);
    let explicit = (total.explicit > 0)
        .then(|| format!("{} asked for by the program", mark(show::whole(total.explicit))));
    let phases = total.phases_ns.iter();
    let phases = phases.map(move |(phase, &ns)| format!("{phase}: {}", mark(show::duration(ns))));
    let kinds = total.kinds.iter();
    let kinds = kinds.map(move |(kind, &count)| format!("{kind}: {}", mark(show::whole(count))));
    kinds.chain(phases).chain(explicit)
}

pub fn distinct_keys(total: &LookupTotal, accuracy: Accuracy) -> String {
    match total.keys.len() {
        0 => String::new(),
        count => show::marked(total.keys_accuracy(accuracy), show::whole(count as u64)),
    }
}

/// As the account of its parts has it, which is read a little earlier.
pub fn rss_bytes(process: &Process) -> u64 {
    process.vitals.memory.map_or(process.rss_bytes, |memory| memory.rss_bytes())
}

/// `from 5 s to 9 s`
pub fn span(finding: &Finding) -> String {
    let end = finding.ended_ns.map_or("the end".into(), show::duration);
    let start =
        if finding.began_ns == 0 { "the start".into() } else { show::duration(finding.began_ns) };
    format!("pid {}, from {start} to {end}", finding.pid)
}

impl Report<'_> {
    /// The worst finding in a line, or else why there is none.
    pub fn headline(&self) -> String {
        if let Some(finding) = self.findings.first() {
            return format!("{}: {}", finding.title, finding.summary());
        }
        let Self { catalog, totals, .. } = self;
        let runtimes = totals.processes.values().flat_map(|process| &process.runtimes);
        let runtimes: BTreeSet<&str> = runtimes.map(|&runtime| &*catalog[runtime].name).collect();
        if runtimes.is_empty() {
            return "nothing was watched: no process with a known runtime was traced".into();
        }
        let opening = match self.assessment().verdict {
            Verdict::Unseen => "no finding, but not all that matters was seen",
            _ => "nothing wrong found",
        };
        format!(
            "{opening}; watched {} in {} for {}{}",
            Vec::from_iter(runtimes).join(", "),
            show::counted(totals.processes.len() as u64, "process"),
            show::duration(totals.duration_ns),
            self.dominant_line().unwrap_or_default(),
        )
    }

    /// A line that is no storm may still be where a service's time goes.
    fn dominant_line(&self) -> Option<String> {
        const LEAST_SHARE: f64 = 2.0 / 3.0;
        const LEAST_BYTES_PER_SECOND: f64 = (32 << 20) as f64;
        let lines = self.totals.grouped(self.catalog, GroupBy::Line, Metric::Bytes);
        let (line, sum) = (lines.first().filter(|it| !it.frame.is_placeholder())?, self.sum());
        let (bytes, accuracy) = (line.own.bytes, sum.accuracy(Metric::Bytes));
        let rate = self.totals.per_second(bytes);
        (show::ratio(bytes, sum.bytes) >= LEAST_SHARE && rate >= LEAST_BYTES_PER_SECOND).then(
            || {
                let (share, rate) = (marked_share(accuracy, bytes, sum.bytes), show::bytes(rate));
                let (line, mark) = (show::frame(&line.frame), show::mark(accuracy));
                format!(". {line} allocates {share} of the bytes, {mark}{rate}/s")
            },
        )
    }

    /// `RSS 71 MiB, 54 MiB in use in the heap, 310 page faults/s; -Xmx is 230 MiB`
    pub(super) fn memory(&self, process: &Process) -> String {
        let (vitals, totals) = (&process.vitals, self.totals);
        let figures = [
            Some(format!("RSS {}", show::bytes(rss_bytes(process) as f64))),
            vitals.used_bytes.map(|it| format!("{} in use in the heap", show::bytes(it as f64))),
            (vitals.page_faults)
                .map(|it| format!("{} page faults/s", show::count(totals.per_second(it)))),
            (vitals.stalled_ns > 0).then(|| {
                format!("stalled ≥{} of the time", share(vitals.stalled_ns, totals.duration_ns))
            }),
        ];
        let limits = vitals.limits.iter().map(|it| format!("; {} is {}", it.name, show::limit(it)));
        Vec::from_iter(figures.into_iter().flatten()).join(", ") + &String::from_iter(limits)
    }

    /// When, where and how the capture was made.
    pub(super) fn circumstances(&self) -> String {
        let (header, totals) = (self.header, self.totals);
        let mut how = match header.budget {
            Some(budget) => format!("budget {}", show::percent(budget)),
            None => "every call probed".into(),
        };
        if header.min_size > 0 {
            how += &format!(", requests under {} left out", show::bytes(header.min_size as f64));
        }
        format!(
            "{} on {}, started {}; {how}; overhead ~{}",
            show::duration(totals.duration_ns),
            header.host,
            humantime::format_rfc3339_seconds(header.started),
            show::percent(totals.overhead_share()),
        )
    }

    /// All that a reader must know before trusting the figures.
    pub fn caveats(&self) -> Vec<String> {
        let lost = self.totals.lost_events;
        let lost = (lost > 0).then(|| format!("{} lost", show::counted(lost, "event")));
        let damage = self.damage.map(String::from);
        let all = damage.into_iter().chain(lost).chain(self.totals.notes.iter().cloned());
        IndexSet::<_>::from_iter(all).into_iter().collect()
    }

    /// Those of the caveats that the verdict does not say too.
    pub(super) fn notes(&self) -> Vec<String> {
        let (said, mut caveats) = (self.assessment().sentences(), self.caveats());
        caveats.retain(|caveat| !said.iter().any(|sentence| sentence.contains(caveat)));
        caveats
    }

    /// What a lookup site asked for most, with how often each was seen.
    pub(super) fn top_keys(&self, total: &LookupTotal, count: usize) -> Vec<(&Key, u64)> {
        total
            .ranked_keys()
            .into_iter()
            .take(count)
            .map(|(key, seen)| (&self.catalog[key], seen))
            .collect()
    }

    /// `memcpy in libc.so.6 (1,200)`, for the few commonest keys.
    pub(super) fn key_lines(&self, total: &LookupTotal) -> Vec<String> {
        let line = |(key, seen): (&Key, u64)| {
            let library = key.library.as_ref().map(|path| format!(" in {}", show::file_name(path)));
            let seen = show::counted(seen, "time");
            format!("{}{}, seen {seen}", key.name, library.unwrap_or_default())
        };
        self.top_keys(total, 3).into_iter().map(line).collect()
    }
}

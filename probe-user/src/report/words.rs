//! Phrases that several formats share. Names in them are not yet passed through `show::text`.

use std::collections::BTreeSet;

use super::{Report, Run};
use crate::{
    diagnose::Finding,
    profile::{
        Accuracy, Catalog, CollectorTotal, Figures, GroupBy, Key, LookupTotal, Metric, SiteId,
        StackId, Totals,
    },
    show,
};

/// Stands where a stack's outermost frames are missing.
pub const TRUNCATED: &str = "(truncated)";
pub const LEGEND: &str = "~ marks an estimate from samples, and ≥ a lower bound.";

/// The worst finding in a line, or else that there is none.
pub fn verdict(catalog: &Catalog, totals: &Totals, findings: &[Finding]) -> String {
    if let Some(finding) = findings.first() {
        return format!("{}: {}", finding.title, finding.summary());
    }
    let runtimes = totals.processes.values().flat_map(|process| &process.runtimes);
    let runtimes: BTreeSet<&str> = runtimes.map(|&runtime| &*catalog[runtime].name).collect();
    if runtimes.is_empty() {
        return "nothing was watched: no process with a known runtime was traced".into();
    }
    format!(
        "nothing wrong found; watched {} in {} for {}",
        Vec::from_iter(runtimes).join(", "),
        show::counted(totals.processes.len() as u64, "process"),
        show::duration(totals.duration_ns),
    )
}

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

/// Innermost first, each with its place.
pub fn stack_lines(catalog: &Catalog, stack: StackId) -> impl Iterator<Item = String> {
    let frames = catalog.frames_of(stack).map(|frame| {
        format!("{}{}", show::frame(frame), if frame.inlined { ", inlined" } else { "" })
    });
    frames.chain(catalog[stack].truncated.then(|| TRUNCATED.into()))
}

/// `GC_malloc`, or `new java.lang.String` where the type is known.
pub fn call(catalog: &Catalog, site: SiteId) -> String {
    let site = &catalog[site];
    site.type_name.as_ref().map_or(site.api.to_string(), |name| format!("{} {name}", site.api))
}

/// Its kinds of collection, its phases, and its explicit collections.
pub fn collector_lines(total: &CollectorTotal) -> impl Iterator<Item = String> {
    let mark = |figure| show::marked(total.accuracy, figure);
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

/// `from 5 s to 9 s`
pub fn span(finding: &Finding) -> String {
    let end = finding.ended_ns.map_or("the end".into(), show::duration);
    let start =
        if finding.began_ns == 0 { "the start".into() } else { show::duration(finding.began_ns) };
    format!("pid {}, from {start} to {end}", finding.pid)
}

impl Report<'_> {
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
        damage.into_iter().chain(lost).chain(self.totals.notes.iter().cloned()).collect()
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

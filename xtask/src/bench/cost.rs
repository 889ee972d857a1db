//! What each tracer costs each workload, with its accuracy beside it.

use anyhow::Result;
use serde_json::Value;

use super::{
    lab::{Function, Lab, Outcome},
    table::{Table, least, median, most, number, percent},
};

const MALLOC: Function = Function { library: "libc.so.6", name: "malloc" };
const GC_MALLOC: Function = Function { library: "libgc.so.1", name: "GC_malloc" };
const GC_MALLOC_ATOMIC: Function = Function { library: "libgc.so.1", name: "GC_malloc_atomic" };
const DLADDR: Function = Function { library: "libc.so.6", name: "dladdr" };

/// The default mode's runs last at least this long.
const LONG_SECONDS: f64 = 5.0;

struct Workload {
    name: &'static str,
    /// `N` stands for the amount of work.
    line: &'static str,
    /// An amount that takes a moment untraced, and one that takes seconds with every call probed.
    brief: u64,
    probed: u64,
    /// What bpftrace probes. Without one, the workload is left out of the comparison with peers.
    hot: Option<Function>,
}

const fn workload(
    name: &'static str,
    line: &'static str,
    (brief, probed): (u64, u64),
    hot: Option<Function>,
) -> Workload {
    Workload { name, line, brief, probed, hot }
}

const WORKLOADS: [Workload; 7] = [
    workload("churn", "churn N", (1_000_000, 30_000), Some(MALLOC)),
    workload("churn, 2 threads", "churn N 2", (1_000_000, 20_000), Some(MALLOC)),
    workload("churn_gc", "churn_gc N", (1_000_000, 30_000), Some(GC_MALLOC)),
    workload("poll_storm", "poll_storm N", (1, 1), Some(GC_MALLOC_ATOMIC)),
    workload("lookup_storm", "lookup_storm ./libnatives.so N", (1, 1), Some(DLADDR)),
    workload("phases", "phases N", (1, 1), None),
    workload("phases, unpaced", "phases N 0", (1, 1), None),
];

impl Workload {
    fn line(&self, amount: u64) -> String {
        self.line.replace('N', &amount.to_string())
    }
}

fn calls(truth: &Value) -> f64 {
    sum_over_sites(truth, "calls").unwrap_or_else(|| number(&truth["dladdr_calls"]))
}

fn sum_over_sites(truth: &Value, field: &str) -> Option<f64> {
    Some(truth["sites"].as_object()?.values().map(|site| number(&site[field])).sum())
}

/// The pace of a run, which compares runs of different lengths.
fn seconds_a_call(truth: &Value) -> f64 {
    number(&truth["elapsed_s"]) / calls(truth)
}

pub fn default_mode(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&[
        "workload",
        "slowdown, best runs",
        "median round",
        "own estimate",
        "labels",
        "share off by",
        "figure off by",
        "off Boehm's counter",
        "lower bounds",
        "first finding",
    ]);
    for workload in &WORKLOADS {
        let brief_seconds = number(&lab.untraced(&workload.line(workload.brief))?["elapsed_s"]);
        let amount = (workload.brief as f64 * LONG_SECONDS / brief_seconds).ceil() as u64;
        let line = workload.line(amount);
        // The phases are here for their accuracy, which needs no second run to compare with.
        let rounds = if workload.hot.is_some() { lab.rounds } else { 1 };
        let rounds = (0..rounds).map(|_| Ok((lab.untraced(&line)?, lab.traced(&[], &line)?)));
        let (plain, traced): (Vec<_>, Vec<_>) = rounds.collect::<Result<_>>()?;

        let plain: Vec<_> = plain.iter().map(seconds_a_call).collect();
        let paces: Vec<_> = traced.iter().map(|run| seconds_a_call(&run.truth)).collect();
        let worst = |error: fn(&Outcome) -> f64| percent(most(traced.iter().map(error)));
        let bounds: Vec<_> = traced.iter().filter_map(Outcome::bounds).collect();
        table.add([
            workload.name.into(),
            percent(least(paces.clone()) / least(plain.clone()) - 1.0),
            percent(median(paces.iter().zip(plain).map(|(traced, plain)| traced / plain)) - 1.0),
            percent(median(traced.iter().map(|run| number(&run.report["overhead_share"])))),
            distinct(traced.iter().map(Outcome::labels)),
            worst(Outcome::share_error),
            worst(Outcome::figure_error),
            worst(Outcome::counter_error),
            describe_bounds(&bounds),
            distinct(traced.iter().map(Outcome::first_finding)),
        ]);
    }
    Ok(table)
}

/// Two copies share one core, so that both meet the same changes in its speed, and one is traced.
/// Each has half the core, so half the budget is the same share of its time.
pub fn side_by_side(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&["workload", "slowdown in each round"]);
    for workload in WORKLOADS.iter().filter(|workload| workload.hot.is_some()) {
        let brief_seconds = number(&lab.untraced(&workload.line(workload.brief))?["elapsed_s"]);
        let is_timed = workload.brief == 1;
        let seconds = if is_timed { LONG_SECONDS } else { LONG_SECONDS / 2.0 };
        let line = workload.line((workload.brief as f64 * seconds / brief_seconds).ceil() as u64);
        let rounds = lab.repeat(|| {
            let [plain, traced] = lab.on_one_core(&line)?.map(|truth| seconds_a_call(&truth));
            // With a fixed amount of work, the slower copy has the whole core for what is left.
            Ok(percent((traced / plain - 1.0) * if is_timed { 1.0 } else { 2.0 }))
        })?;
        table.add([workload.name.into(), rounds.join(", ")]);
    }
    Ok(table)
}

fn distinct(cells: impl Iterator<Item = String>) -> String {
    Vec::from_iter(cells.collect::<std::collections::BTreeSet<_>>()).join("; ")
}

fn describe_bounds(bounds: &[(f64, f64)]) -> String {
    if bounds.is_empty() {
        return "-".into();
    }
    let rate = least(bounds.iter().map(|&(rate, _)| rate));
    let claim = most(bounds.iter().map(|&(_, claim)| claim));
    format!("{:.2}M calls/s, at most {} of the truth", rate / 1e6, percent(claim))
}

pub fn peers(lab: &Lab) -> Result<Table> {
    let mut table =
        Table::new(&["workload", "tracer", "slowdown", "added to a call", "what it saw"]);
    for workload in &WORKLOADS {
        let Some(hot) = workload.hot else { continue };
        let line = workload.line(workload.probed);
        let rounds = lab.repeat(|| {
            let plain = lab.untraced(&workload.line(workload.brief))?;
            let exact = lab.traced(&["--exact"], &line)?;
            Ok((plain, [exact, lab.under_bpftrace(hot, &line)?, lab.under_heaptrack(&line)?]))
        })?;
        let plain = least(rounds.iter().map(|(plain, _)| seconds_a_call(plain)));
        let tracers = [
            ("gcprobe --exact", seen_by_gcprobe as fn(&Outcome) -> String),
            ("bpftrace", seen_by_bpftrace),
            ("heaptrack", seen_by_heaptrack),
        ];
        for (column, (tracer, seen)) in tracers.into_iter().enumerate() {
            let runs = rounds.iter().map(|(_, traced)| &traced[column]);
            let pace = least(runs.clone().map(|run| seconds_a_call(&run.truth)));
            table.add([
                workload.name.into(),
                tracer.into(),
                format!("{:.2}x", pace / plain),
                format!("{:.2} µs", (pace - plain) * 1e6),
                distinct(runs.map(seen)),
            ]);
        }
    }
    Ok(table)
}

fn seen_by_gcprobe(run: &Outcome) -> String {
    let (error, lost) = (percent(run.figure_error()), &run.report["lost_events"]);
    format!("{}, off by {error}, {lost} lost, {}", run.labels(), run.first_finding())
}

fn seen_by_bpftrace(run: &Outcome) -> String {
    sum_over_sites(&run.truth, "bytes").map_or("calls, without time or keys".into(), |bytes| {
        format!("{:.0}% of the bytes", number(&run.report) / bytes * 100.0)
    })
}

fn seen_by_heaptrack(run: &Outcome) -> String {
    sum_over_sites(&run.truth, "calls").map_or("no lookups".into(), |calls| {
        format!("{:.0}% of the calls", number(&run.report) / calls * 100.0)
    })
}

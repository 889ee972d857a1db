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

/// The most that `--exact` may add to an allocation, as a share of what bpftrace adds.
const MOST_OF_BPFTRACE: f64 = 0.6;

struct Workload {
    name: &'static str,
    /// `N` stands for the amount of work.
    line: &'static str,
    /// An amount that takes a moment untraced, and one that takes seconds with every call probed.
    brief: u64,
    probed: u64,
    /// What bpftrace probes.
    hot: Function,
}

const fn workload(
    name: &'static str,
    line: &'static str,
    (brief, probed): (u64, u64),
    hot: Function,
) -> Workload {
    Workload { name, line, brief, probed, hot }
}

const WORKLOADS: [Workload; 5] = [
    workload("churn", "churn N", (1_000_000, 30_000), MALLOC),
    workload("churn, 2 threads", "churn N 2", (1_000_000, 20_000), MALLOC),
    workload("churn_gc", "churn_gc N", (1_000_000, 30_000), GC_MALLOC),
    workload("poll_storm", "poll_storm N", (1, 1), GC_MALLOC_ATOMIC),
    workload("lookup_storm", "lookup_storm ./libnatives.so N", (1, 1), DLADDR),
];

impl Workload {
    fn line(&self, amount: u64) -> String {
        self.line.replace('N', &amount.to_string())
    }

    fn line_for(&self, lab: &Lab, seconds: f64) -> Result<String> {
        let brief_seconds = number(&lab.untraced(&self.line(self.brief))?["elapsed_s"]);
        Ok(self.line((self.brief as f64 * seconds / brief_seconds).ceil() as u64))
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
        "labels",
        "share off by",
        "figure off by",
        "off Boehm's counter",
        "first finding",
    ]);
    for workload in &WORKLOADS {
        let line = workload.line_for(lab, LONG_SECONDS)?;
        let traced = lab.repeat(|| lab.traced(&[], &line))?;
        let worst = |error: fn(&Outcome) -> f64| most(traced.iter().map(error));
        let cells = [
            workload.name.into(),
            distinct(traced.iter().map(Outcome::labels)),
            table.at_most(worst(Outcome::share_error), 0.03),
            percent(worst(Outcome::figure_error)),
            percent(worst(Outcome::counter_error)),
            distinct(traced.iter().map(Outcome::first_finding)),
        ];
        table.add(cells);
    }
    Ok(table)
}

/// Two copies share one core, so that both meet the same changes in its speed, and one is traced.
/// Each has half the core, so half the budget is the same share of its time.
pub fn side_by_side(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&["workload", "slowdown in each round"]);
    for workload in &WORKLOADS {
        let is_timed = workload.brief == 1;
        let line =
            workload.line_for(lab, if is_timed { LONG_SECONDS } else { LONG_SECONDS / 2.0 })?;
        let rounds = lab.repeat(|| {
            let [plain, traced] = lab.on_one_core(&line)?.map(|truth| seconds_a_call(&truth));
            // With a fixed amount of work, the slower copy has the whole core for what is left.
            Ok((traced / plain - 1.0) * if is_timed { 1.0 } else { 2.0 })
        })?;
        let cells = [workload.name.into(), table.slowdowns(&rounds)];
        table.add(cells);
    }
    Ok(table)
}

fn distinct(cells: impl Iterator<Item = String>) -> String {
    Vec::from_iter(cells.collect::<std::collections::BTreeSet<_>>()).join("; ")
}

pub fn peers(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&[
        "workload",
        "tracer",
        "slowdown",
        "added to a call",
        "of bpftrace's",
        "what it saw",
    ]);
    for workload in &WORKLOADS {
        let line = workload.line(workload.probed);
        let rounds = lab.repeat(|| {
            let plain = lab.untraced(&workload.line(workload.brief))?;
            let exact = lab.traced(&["--exact"], &line)?;
            Ok((
                plain,
                [exact, lab.under_bpftrace(workload.hot, &line)?, lab.under_heaptrack(&line)?],
            ))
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
            let added = |run: &Outcome| seconds_a_call(&run.truth) - plain;
            // Within a round, since the machine's speed drifts between them.
            let ratio =
                median(rounds.iter().map(|(_, runs)| added(&runs[column]) / added(&runs[1])));
            // A workload that runs for a fixed time does far more than call the probed function.
            let has_target = column == 0 && workload.brief > 1;
            let ratio =
                table.check(format!("{ratio:.2}"), !has_target || ratio <= MOST_OF_BPFTRACE);
            table.add([
                workload.name.into(),
                tracer.into(),
                format!("{:.2}x", pace / plain),
                format!("{:.2} µs", (pace - plain) * 1e6),
                ratio,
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

//! The metrics at /metrics. docs/serve.md lists them.

use std::{
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use prometheus_client::{
    encoding::{prometheus_text, text},
    metrics::{
        self,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::{
    counters::{Counter, Counters, Labels},
    functions::{Caller, Functions, label},
    memory::MemoryMetrics,
    watch::Watch,
};
use crate::{
    diagnose::{Finding, Kind, Verdict},
    profile::{Accuracy, Blend, Catalog, Header, SiteId, Tick},
};

type Gauge = metrics::gauge::Gauge<f64, AtomicU64>;

const ACCURACIES: [Accuracy; 3] = [Accuracy::Exact, Accuracy::Estimate, Accuracy::AtLeast];
/// Prometheus forgets a series after this long. A later scrape has nothing to be compared with.
const STALE: Duration = Duration::from_secs(300);

pub struct Metrics {
    registry: Registry,
    scraped_at: Option<Instant>,
    allocations: ByFunction,
    lookups: ByFunction,
    collections: Counters,
    pauses: Family<Labels, Histogram>,
    sampled_cpu: Counters,
    active_findings: Family<Labels, Gauge>,
    findings: Family<Labels, Counter>,
    incidents: Family<Labels, Counter>,
    processes: Gauge,
    cpu: Counter,
    resident_bytes: Gauge,
    heap_bytes: Gauge,
    heap_used_bytes: Gauge,
    memory: MemoryMetrics,
    page_faults: Counter,
    stalled: Counter,
    verdict: Family<Labels, Gauge>,
    unseen: Family<Labels, Gauge>,
    overhead: Counter,
    lost_events: Counter,
    unwatched: Counter,
    /// The label that time missed before the next tick gives to its figures.
    missed: Blend,
    pub refused_requests: Counter,
}

/// Calls, and their bytes or time, by the function to blame.
struct ByFunction {
    functions: Functions,
    /// The label for the second name of a `Caller`.
    callee: &'static str,
    calls: Counters,
    amount: Counters,
}

struct Row {
    caller: Caller,
    accuracy: Accuracy,
    calls: u64,
    amount: u64,
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn counters(registry: &mut Registry, name: &str, help: &str) -> Counters {
    Counters::new(register(registry, name, help))
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Metrics {
    pub fn new(header: &Header) -> Self {
        let mut registry = Registry::with_prefix("gcprobe");
        let all = &mut registry;
        let pauses: Family<Labels, Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(1e-4, 4.0, 9)));
        all.register(
            "gc_pause_seconds",
            "How long collections held the program up",
            pauses.clone(),
        );
        let about: Family<Labels, Gauge> = register(all, "build_info", "The version of gcprobe");
        about.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").into())]).set(1.0);
        register::<Gauge>(all, "budget_ratio", "The share of time that probes may cost")
            .set(header.budget.unwrap_or(f64::INFINITY));
        let metrics = Self {
            allocations: ByFunction {
                functions: Functions::default(),
                callee: "runtime",
                calls: counters(all, "allocations", "Allocation calls"),
                amount: counters(all, "allocated_bytes", "Bytes allocated"),
            },
            lookups: ByFunction {
                functions: Functions::default(),
                callee: "api",
                calls: counters(all, "lookups", "Calls of the loader and of --probe functions"),
                amount: counters(all, "lookup_seconds", "Time in those calls"),
            },
            collections: counters(all, "gc_collections", "Collections"),
            pauses,
            sampled_cpu: counters(all, "sampled_cpu_seconds", "CPU time, estimated from samples"),
            active_findings: register(all, "finding_active", "1 for each finding while it lasts"),
            findings: register(all, "findings", "Findings raised"),
            incidents: register(all, "incidents", "Recordings of incidents"),
            processes: register(all, "target_processes", "Processes traced in the last second"),
            cpu: register(all, "target_cpu_seconds", "Their CPU time"),
            resident_bytes: register(all, "target_resident_bytes", "Their resident memory"),
            heap_bytes: register(all, "target_heap_bytes", "Their collected heaps, where known"),
            heap_used_bytes: register(all, "target_heap_used_bytes", "What collections left there"),
            memory: MemoryMetrics::new(all),
            page_faults: register(all, "target_page_faults", "Their page faults"),
            stalled: register(all, "target_stalled_seconds", "Their waits for a collector"),
            verdict: register(all, "verdict", "1 for the verdict on the last seconds"),
            unseen: register(all, "unseen", "1 for each thing that can't be watched"),
            overhead: register(all, "overhead_seconds", "What probes cost the target, estimated"),
            lost_events: register(all, "lost_events", "Events that a full ring dropped"),
            unwatched: register(all, "unwatched_seconds", "Time missed while renewing the capture"),
            missed: Blend::default(),
            refused_requests: register(all, "refused_requests", "Requests past a limit"),
            registry,
            scraped_at: None,
        };
        // A counter that first appears at 1 shows no increase.
        for kind in Kind::value_variants() {
            _ = metrics.findings.get_or_create(&vec![("kind", kind.label().into())]);
        }
        for is_whole in [true, false] {
            _ = metrics.incidents.get_or_create(&outcome(is_whole));
        }
        metrics
    }

    /// Counts the latest tick.
    pub fn add(&mut self, watch: &Watch, began: &[Finding]) {
        let Some(tick) = watch.recent.latest() else { return };
        let missed = std::mem::take(&mut self.missed);
        self.add_calls(&watch.catalog, tick, missed);
        self.add_collections(&watch.catalog, tick, missed);
        for row in &tick.cpu {
            let labels = vec![("activity", row.activity.label().into())];
            self.sampled_cpu.add(&labels, seconds(row.time_ns));
        }
        let processes = || tick.processes.iter();
        self.processes.set(processes().count() as f64);
        self.cpu.inc_by(processes().map(|process| seconds(process.cpu_ns)).sum());
        self.resident_bytes.set(processes().map(|it| it.rss_bytes).sum::<u64>() as f64);
        self.heap_bytes
            .set(processes().fold(0.0, |sum, it| sum + it.heap_bytes.unwrap_or(0) as f64));
        self.add_vitals(tick);
        self.memory.add(&watch.catalog, tick);
        self.set_verdict(watch);
        self.overhead.inc_by(seconds(tick.overhead_ns));
        self.lost_events.inc_by(tick.lost_events as f64);

        let kind = |finding: &Finding| ("kind", finding.kind.label().into());
        began.iter().for_each(|it| _ = self.findings.get_or_create(&vec![kind(it)]).inc());
        self.active_findings.clear();
        for finding in watch.active_findings() {
            let function = ("function", label(finding.function.as_deref().unwrap_or_default()));
            self.active_findings.get_or_create(&vec![kind(finding), function]).set(1.0);
        }
    }

    fn add_vitals(&self, tick: &Tick) {
        let all = || tick.processes.iter().map(|process| &process.vitals);
        self.heap_used_bytes
            .set(all().fold(0.0, |sum, it| sum + it.used_bytes.unwrap_or(0) as f64));
        self.page_faults.inc_by(all().map(|it| it.page_faults.unwrap_or(0) as f64).sum());
        self.stalled.inc_by(all().map(|it| seconds(it.stalled_ns)).sum());
    }

    fn set_verdict(&self, watch: &Watch) {
        let assessment = watch.assessment();
        for verdict in [Verdict::Found, Verdict::Clear, Verdict::Unseen] {
            let gauge = self.verdict.get_or_create(&vec![("verdict", verdict.label().into())]);
            gauge.set(f64::from(verdict == assessment.verdict));
        }
        self.unseen.clear();
        for (_, unseen) in &assessment.unseen {
            self.unseen.get_or_create(&vec![("what", label(&unseen.what))]).set(1.0);
        }
    }

    fn add_calls(&mut self, catalog: &Catalog, tick: &Tick, missed: Blend) {
        let in_tick = tick.row_accuracy(catalog);
        let accuracy = |pid, site, seen| {
            Blend::from_iter([Blend::of(1, in_tick(pid, site, seen)), missed]).accuracy()
        };
        let function = |site: SiteId| catalog.culprit(catalog[site].stack).function.clone();
        let allocations = tick.allocations.iter().map(|row| Row {
            caller: (function(row.site), catalog[catalog.runtime_of(row.site)].name.clone()),
            accuracy: accuracy(row.thread.pid, row.site, row.accuracy),
            calls: row.calls,
            amount: row.bytes,
        });
        self.allocations.add(&Vec::from_iter(allocations), |bytes| bytes as f64);
        let lookups = tick.lookups.iter().map(|row| Row {
            caller: (function(row.site), catalog[catalog[row.site].probe].function.clone()),
            accuracy: accuracy(row.thread.pid, row.site, row.accuracy),
            calls: row.calls,
            amount: row.total_ns,
        });
        self.lookups.add(&Vec::from_iter(lookups), seconds);
    }

    fn add_collections(&mut self, catalog: &Catalog, tick: &Tick, missed: Blend) {
        for collection in &tick.collections {
            let gaps =
                tick.gaps.iter().filter(|it| it.collections && it.pid == collection.thread.pid);
            let mut blend = Blend::from_iter([Blend::of(1, collection.accuracy), missed]);
            gaps.for_each(|gap| blend.add(0, gap.accuracy));
            let accuracy = blend.accuracy();
            let runtime = catalog[collection.runtime].name.to_string();
            let labels = vec![("runtime", runtime), ("accuracy", accuracy.label().into())];
            self.collections.add(&labels, collection.count as f64);
            let pauses = self.pauses.get_or_create(&labels);
            (0..collection.count.max(1)).for_each(|_| pauses.observe(seconds(collection.pause_ns)));
        }
    }

    /// The counters go on, so the next tick's figures also stand for this time, and can't be exact.
    pub fn count_unwatched(&mut self, length: Duration) {
        self.unwatched.inc_by(length.as_secs_f64());
        self.missed.add(0, Accuracy::AtLeast);
        self.memory.forget_sites();
    }

    pub fn count_incident(&self, is_whole: bool) {
        self.incidents.get_or_create(&outcome(is_whole)).inc();
    }

    /// In OpenMetrics, or else in Prometheus's older format, which `promtool` needs.
    pub fn scrape(&mut self, is_open_metrics: bool) -> Result<String, std::fmt::Error> {
        if self.scraped_at.replace(Instant::now()).is_none_or(|last| last.elapsed() > STALE) {
            self.release();
        }
        let encode = if is_open_metrics { text::encode } else { prometheus_text::encode };
        let mut text = String::new();
        encode(&mut text, &self.registry)?;
        self.release();
        Ok(text)
    }

    fn release(&mut self) {
        let Self { allocations, lookups, collections, sampled_cpu, .. } = self;
        let by_function = [allocations, lookups].map(|it| [&mut it.calls, &mut it.amount]);
        by_function
            .into_iter()
            .flatten()
            .chain([collections, sampled_cpu])
            .for_each(Counters::release);
    }
}

fn outcome(is_whole: bool) -> Labels {
    vec![("outcome", if is_whole { "recorded" } else { "failed" }.into())]
}

impl ByFunction {
    fn add(&mut self, rows: &[Row], in_base_unit: fn(u64) -> f64) {
        for caller in self.functions.weigh(rows.iter().map(|row| (row.caller.clone(), row.amount)))
        {
            for labels in
                ACCURACIES.map(|accuracy| self.labels(label(&caller.0), &caller, accuracy))
            {
                self.calls.remove(&labels);
                self.amount.remove(&labels);
            }
        }
        for row in rows {
            let labels =
                self.labels(self.functions.label_of(&row.caller), &row.caller, row.accuracy);
            self.calls.add(&labels, row.calls as f64);
            self.amount.add(&labels, in_base_unit(row.amount));
        }
    }

    fn labels(&self, function: String, (_, callee): &Caller, accuracy: Accuracy) -> Labels {
        let accuracy = accuracy.label().into();
        vec![("function", function), (self.callee, label(callee)), ("accuracy", accuracy)]
    }
}

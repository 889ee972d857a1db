//! The report for programs. `docs/json.md` describes it; fields keep their names and meaning.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::Report;
use crate::{
    diagnose::Finding,
    profile::{
        Activity, Catalog, CollectorTotal, Figures, Frame, Group, GroupBy, LookupTotal, Metric,
        SiteId, SiteTotal, StackId, Thread,
    },
    show,
};

pub const SCHEMA: u32 = 1;
const KEYS_LISTED: usize = 20;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    #[serde(flatten)]
    summary: Value,

    sites: Rows<'a, (SiteId, &'a SiteTotal)>,
    lookups: Rows<'a, (SiteId, &'a LookupTotal)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Rows<'a, Group>>,
}

/// A list whose rows are made as they are written, since stacks take much room as values.
struct Rows<'a, T>(&'a Report<'a>, Vec<T>, fn(&Report, &T) -> Value);

impl<T> Serialize for Rows<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(report, rows, to_value) = self;
        serializer.collect_seq(report.top(rows, usize::MAX).iter().map(|row| to_value(report, row)))
    }
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let options = &report.options;
    let has_groups =
        options.group_by != GroupBy::Stack || matches!(options.metric, Metric::Cpu | Metric::Pause);
    let document = Document {
        schema: SCHEMA,
        summary: summary(report),

        sites: Rows(report, report.sites(), |report, &(id, total)| site(report, id, total)),
        lookups: Rows(report, report.lookups(), |report, &(id, total)| lookup(report, id, total)),
        groups: has_groups.then(|| Rows(report, report.groups(), group)),
    };
    write_document(&document, out)
}

pub fn write_document(document: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer_pretty(Inert(out), document).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

/// Escapes the characters that JSON allows in a string but a terminal would act on.
struct Inert<'a>(&'a mut dyn Write);

impl Write for Inert<'_> {
    /// serde_json writes whole characters.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_ascii() {
            return self.0.write(bytes);
        }
        for c in String::from_utf8_lossy(bytes).chars() {
            match show::text(c.encode_utf8(&mut [0; 4])) {
                Cow::Borrowed(plain) => self.0.write_all(plain.as_bytes())?,
                Cow::Owned(_) => write!(self.0, "\\u{:04x}", u32::from(c))?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

pub fn summary(report: &Report) -> Value {
    let Report { header, catalog, totals, .. } = report;
    let processes = totals.processes.values().map(|process| {
        let runtimes = process.runtimes.iter().map(|&runtime| &catalog[runtime].name);
        let thread = |tid| Thread { pid: process.pid, tid };
        let threads = totals.thread_names.range(thread(0)..=thread(u32::MAX));
        let limits = process.vitals.limits.iter().map(|it| json!({"name": it.name, "value": it.value}));
        json!({
            "pid": process.pid,
            "command": process.command,
            "runtimes": Vec::from_iter(runtimes),
            "threads": Vec::from_iter(threads.map(|(id, name)| json!({"tid": id.tid, "name": name}))),
            "cpu_ns": process.cpu_ns,
            "rss_bytes": process.rss_bytes,
            "heap_bytes": process.heap_bytes,
            "heap_used_bytes": process.vitals.used_bytes,
            "memory": super::memory::to_json(&process.vitals),
            "page_faults": process.vitals.page_faults,
            "stalled_ns": process.vitals.stalled_ns,
            "limits": Vec::from_iter(limits),
        })
    });
    let collectors = totals.collectors.iter().map(|(&(pid, runtime), total)| {
        let mut row = collector(total);
        row["pid"] = json!(pid);
        row["runtime"] = json!(catalog[runtime].name);
        row
    });
    let cpu = totals.cpu_by_activity_ns.iter().map(|(activity, time_ns)| {
        let phase = if let Activity::Collector(phase) = activity { phase.as_ref() } else { None };
        let activity = activity.label();
        json!({"activity": activity, "phase": phase, "time_ns": time_ns, "accuracy": "estimate"})
    });
    let assessment = report.assessment();
    let unseen = assessment.unseen.iter();
    let unseen = unseen.map(|(pid, it)| json!({"pid": pid, "what": it.what, "why": it.why}));
    json!({
        "target": header.target,
        "host": header.host,
        "started": humantime::format_rfc3339_millis(header.started).to_string(),
        "budget": header.budget,
        "min_size": header.min_size,
        "duration_s": seconds(totals.duration_ns),
        "lost_events": totals.lost_events,
        "overhead_share": totals.overhead_share(),
        "damage": report.damage,
        "notes": totals.notes,
        "verdict": assessment.verdict,
        "unseen": Vec::from_iter(unseen),
        "findings": Vec::from_iter(report.findings.iter().map(|row| finding(catalog, row))),
        "totals": figures(report, &report.sum()),
        "processes": Vec::from_iter(processes),
        "gc": collector(&totals.gc()),
        "collectors": Vec::from_iter(collectors),
        "cpu": Vec::from_iter(cpu),
    })
}

fn collector(total: &CollectorTotal) -> Value {
    json!({
        "collections": total.collections,
        "explicit": total.explicit,
        "accuracy": total.accuracy(),
        "pause_ns": {
            "total": total.pause_ns,
            "p50": total.pause_at_ns(0.5),
            "p99": total.pause_at_ns(0.99),
            "max": total.longest_pause_ns,
        },
        "phases_ns": total.phases_ns,
        "kinds": total.kinds,
        "causes": total.causes,
    })
}

fn frame(frame: &Frame) -> Value {
    let Frame { function, file, line, module, inlined, .. } = frame;
    json!({"function": function, "file": file, "line": line, "module": module, "inlined": inlined})
}

fn with_stack(mut row: Value, catalog: &Catalog, stack: Option<StackId>) -> Value {
    row["stack"] = stack.iter().flat_map(|&stack| catalog.frames_of(stack)).map(frame).collect();
    row["stack_truncated"] = json!(stack.is_some_and(|stack| catalog[stack].truncated));
    row
}

fn finding(catalog: &Catalog, finding: &Finding) -> Value {
    let row = json!({
        "kind": finding.kind,
        "title": finding.title,
        "pid": finding.pid,
        "function": finding.function,
        "summary": finding.summary(),
        "advice": finding.advice,
        "accuracy": finding.accuracy,
        "began_s": seconds(finding.began_ns),
        "ended_s": finding.ended_ns.map(seconds),
    });
    with_stack(row, catalog, finding.stack)
}

fn site(report: &Report, id: SiteId, total: &SiteTotal) -> Value {
    let Report { catalog, totals, .. } = report;
    let site = &catalog[id];
    let mut row = json!({
        "function": catalog.culprit(site.stack).function,
        "allocator": site.api,
        "runtime": catalog[catalog.runtime_of(id)].name,
        "type": site.type_name,
        "calls": total.calls,
        "bytes": total.bytes,
        "rounded": total.rounded,
        "accuracy": totals.accuracy(catalog, id),
        "collections_triggered": totals.triggered_by(catalog, id).collections,
        "sizes": total.sizes.pairs(),
        "live_bytes": total.has_live().then_some(total.live_bytes),
        "live_blocks": total.has_live().then_some(total.live_blocks),
        "live_accuracy": totals.live_accuracy(catalog, id),
    });
    if report.header.leaks {
        let followed = |figure| json!(total.is_followed.then_some(figure));
        row["peak_bytes"] = followed(total.peak_bytes);
        row["short_lived"] = followed(total.short_lived);
    }
    with_stack(row, catalog, Some(site.stack))
}

fn lookup(report: &Report, id: SiteId, total: &LookupTotal) -> Value {
    let Report { catalog, totals, .. } = report;
    let site = &catalog[id];
    let keys = (report.top_keys(total, KEYS_LISTED).into_iter())
        .map(|(key, seen)| json!({"name": key.name, "library": key.library, "seen": seen}));
    let [p50, p99] = total.latencies_ns.quantiles([0.5, 0.99]);
    let row = json!({
        "api": site.api,
        "function": catalog.culprit(site.stack).function,
        "calls": total.calls,
        "distinct_keys": total.keys.len(),
        "more_keys": total.more_keys,
        "keys": Vec::from_iter(keys),
        "total_ns": total.total_ns,
        "latency_ns": {"p50": p50, "p99": p99, "max": total.latencies_ns.max()},
        "accuracy": totals.accuracy(catalog, id),
    });
    with_stack(row, catalog, Some(site.stack))
}

fn group(report: &Report, group: &Group) -> Value {
    let Frame { function, file, line, module, .. } = &group.frame;
    let row = json!({
        "name": function,
        "file": file,
        "line": line,
        "module": module,
        "self": figures(report, &group.own),
        "total": figures(report, &group.total),
    });
    if group.stack.is_some() { with_stack(row, report.catalog, group.stack) } else { row }
}

fn figures(report: &Report, figures: &Figures) -> Value {
    let mut row = json!({
        "bytes": figures.bytes,
        "calls": figures.calls,
        "accuracy": figures.accuracy(Metric::Bytes),
        "collections_triggered": figures.collections,
        "pause_ns": figures.pause_ns,
        "pause_accuracy": figures.accuracy(Metric::Pause),
        "lookups": figures.lookups,
        "lookup_ns": figures.lookup_ns,
        "lookup_accuracy": figures.accuracy(Metric::Lookup),
        "cpu_ns": figures.cpu_ns,
    });
    let is_known = report.header.leaks || figures.has_sampled_live;
    row["live_bytes"] = json!(is_known.then_some(figures.live_bytes));
    row["live_accuracy"] = json!(is_known.then(|| figures.accuracy(Metric::Live)));
    if report.header.leaks {
        row["short_lived"] = json!(figures.short_lived);
    }
    row
}

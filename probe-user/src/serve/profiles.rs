//! Profiles as Go's /debug/pprof gives them.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::watch::{Watch, add_allocations};
use crate::{
    profile::{Accuracy, Basis, Breakdown, Row, SiteId, Tick},
    report::pprof::{ALLOCATED, CPU, Document, IN_USE, Quantity, Sample},
};

/// Since the capture began, or else in the last so many seconds.
pub fn allocations(watch: &Watch, seconds: Option<u64>) -> Document<'_> {
    let mut lately = Breakdown::new();
    let allocated = seconds.map_or(&watch.allocated, |seconds| {
        last(watch, seconds).for_each(|tick| add_allocations(&mut lately, &watch.catalog, tick));
        &lately
    });
    let has_live = (watch.header.leaks || watch.header.budget.is_some()) && seconds.is_none();
    let mut sums = FxHashMap::<(SiteId, Accuracy), [u64; 4]>::default();
    for (&accuracy, part) in allocated {
        let sites = part.sites.iter();
        sums.extend(
            sites.map(|(&site, total)| ((site, accuracy), [total.calls, total.bytes, 0, 0])),
        );
    }
    let live = if has_live { watch.recent.held_at(u64::MAX).live } else { Vec::new() };
    for row in live.iter().filter(|row| row.blocks > 0) {
        let labels = allocated.iter().filter(|(_, part)| part.sites.contains_key(&row.site));
        let accuracy = match row.basis {
            Basis::Frees => Accuracy::common(labels.map(|(&label, _)| label)).of_live_bytes(),
            Basis::Samples | Basis::Unknown => Accuracy::Estimate,
        };
        let [.., blocks, bytes] = sums.entry((row.site, accuracy)).or_default();
        (*blocks, *bytes) = (*blocks + row.blocks, *bytes + row.bytes);
    }
    let quantities = [&ALLOCATED[..], if has_live { &IN_USE } else { &[] }].concat();
    let samples = sums.into_iter().map(|((site, accuracy), values)| {
        let mut sample = Sample::at(&watch.catalog, watch.catalog[site].stack, Some(site));
        sample.labels.push(("accuracy", accuracy.label()));
        Sample { values: values[..quantities.len()].into(), ..sample }
    });
    // Figures are scaled up already, so one byte stands for one byte.
    Document {
        samples: samples.collect(),
        ..empty(watch, seconds, quantities, (("space", "bytes"), 1))
    }
}

pub fn cpu(watch: &Watch, seconds: u64, period_ns: u64) -> Document<'_> {
    let mut sums = Breakdown::new();
    for row in last(watch, seconds).flat_map(|tick| &tick.cpu) {
        sums.entry(row.activity.label()).or_default().add(&watch.catalog, Row::Cpu(row));
    }
    let rows = sums.iter().flat_map(|(&activity, part)| {
        part.cpu_by_stack_ns.iter().map(move |(&stack, &time_ns)| (activity, stack, time_ns))
    });
    let samples = rows.map(|(activity, stack, time_ns)| Sample {
        values: vec![time_ns / period_ns, time_ns],
        labels: vec![("activity", activity), ("accuracy", Accuracy::Estimate.label())],
        ..Sample::at(&watch.catalog, stack, None)
    });
    let quantities = vec![("samples", "count"), CPU];
    Document {
        samples: samples.collect(),
        ..empty(watch, Some(seconds), quantities, (CPU, period_ns))
    }
}

fn last(watch: &Watch, seconds: u64) -> impl Iterator<Item = &Tick> + Clone {
    watch.recent.since(watch.recent.now_ns().saturating_sub(seconds * 1_000_000_000))
}

fn empty<'a>(
    watch: &Watch,
    seconds: Option<u64>,
    quantities: Vec<Quantity>,
    period: (Quantity, u64),
) -> Document<'a> {
    let first = seconds.and_then(|seconds| last(watch, seconds).next());
    let start_ns = first.map_or(0, |tick| tick.start_ns);
    Document {
        shown_first: quantities[1].0,
        quantities,
        period: Some(period),
        started: watch.header.started + Duration::from_nanos(start_ns),
        duration_ns: watch.recent.now_ns() - start_ns,
        comments: watch.recent.held_at(u64::MAX).notes,
        samples: Vec::new(),
    }
}

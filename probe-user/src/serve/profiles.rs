//! Profiles as Go's /debug/pprof gives them.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::watch::{Allocated, Watch};
use crate::{
    profile::{Accuracy, Activity, SiteId, StackId, Tick},
    report::pprof::{ALLOCATED, CPU, Document, IN_USE, Quantity, Sample},
};

/// Since the capture began, or else in the last so many seconds.
pub fn allocations(watch: &Watch, seconds: Option<u64>) -> Document<'_> {
    let mut lately = Allocated::default();
    let allocated = seconds.map_or(&watch.allocated, |seconds| {
        last(watch, seconds).for_each(|tick| lately.add(&watch.catalog, tick));
        &lately
    });
    let has_live = watch.header.leaks && seconds.is_none();
    let mut sums: FxHashMap<(SiteId, Accuracy), [u64; 4]> =
        allocated.0.iter().map(|(&key, &[calls, bytes])| (key, [calls, bytes, 0, 0])).collect();
    for row in watch.recent.carried_to(u64::MAX).live.values().filter(|_| has_live) {
        // Live bytes are as good as the worst of the calls that they come from.
        let seen = [Accuracy::AtLeast, Accuracy::Estimate].into_iter();
        let worst = seen.into_iter().find(|&it| sums.contains_key(&(row.site, it)));
        let [.., blocks, bytes] = sums.entry((row.site, worst.unwrap_or_default())).or_default();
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
    let mut sums = FxHashMap::<(StackId, &Activity), u64>::default();
    for row in last(watch, seconds).flat_map(|tick| &tick.cpu) {
        *sums.entry((row.stack, &row.activity)).or_default() += row.time_ns;
    }
    let samples = sums.into_iter().map(|((stack, activity), time_ns)| Sample {
        values: vec![time_ns / period_ns, time_ns],
        labels: vec![("activity", activity.label()), ("accuracy", Accuracy::Estimate.label())],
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
        comments: watch.recent.carried_to(u64::MAX).notes,
        samples: Vec::new(),
    }
}

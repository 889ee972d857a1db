//! A differential flame graph: red grew and blue shrank.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;

use super::{Diff, per_second, rate};
use crate::report::{flame, words};

pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    let metric = diff.metric();
    let mut stacks: BTreeMap<String, [u64; 2]> = BTreeMap::new();
    for (side, (_, report)) in diff.sides().into_iter().enumerate() {
        for (stack, weight) in flame::stacks(report) {
            stacks.entry(stack).or_default()[side] = rate(report, metric, weight).ceil() as u64;
        }
    }
    // Only one side can give the widths. The heavier does, or a cured storm would not be seen.
    let total = diff.total(metric);
    let has_shrunk = total.difference() < 0.0;
    let (wide, other) = if has_shrunk { (0, 1) } else { (1, 0) };
    let sides = diff.sides();
    let mut remarks = vec![format!("red grew, blue shrank; widths are from {}", sides[wide].0)];
    for (side, report) in sides {
        remarks.extend(report.caveats().iter().map(|caveat| format!("{side}: {caveat}")));
    }
    let (unit, accuracy) = (words::metric_unit(metric), total.accuracy().label());
    let unit = format!("{unit}{}, {accuracy}", per_second(metric));
    let mut options = flame::options(&diff.headline(), &remarks, unit);
    options.negate_differentials = has_shrunk;
    let width = stacks.values().fold(0u64, |sum, rates| sum.saturating_add(rates[wide]));
    let lines =
        stacks.iter().map(|(stack, rates)| format!("{stack} {} {}", rates[other], rates[wide]));
    flame::draw(options, width, lines.collect(), out)
}

//! A differential flame graph: red grew and blue shrank, each frame with all that it calls.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use inferno::flamegraph::color::{Color, PaletteMap};
use rustc_hash::FxHashMap;

use super::{Change, Diff};
use crate::{
    profile::grow,
    report::{flame, words},
};

pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    let (metric, sides) = (diff.metric(), diff.sides());
    let stacks = sides.map(|(_, report)| flame::stacks(report));
    let total = diff.total(metric);
    let accuracies = [total.before.accuracy, total.after.accuracy];
    let change = |sums: [u64; 2]| diff.change(metric, [0, 1].map(|it| (sums[it], accuracies[it])));
    // Only one side can give the widths. The heavier does, or a cured storm would not be seen.
    let wide = usize::from(total.difference() >= 0.0);

    let (sums, mut colours) = (sums_by_path(&stacks), PaletteMap::default());
    let lines = Vec::from_iter(stacks[wide].iter().map(|(stack, &weight)| {
        let names = paths(stack).zip(stack.split(';')).map(|(path, function)| {
            let change = change(sums[path]);
            let name = format!("{function} [{}]", change.growth_text());
            colours.insert(&name, colour(change));
            name
        });
        let names = Vec::from_iter(names).join(";");
        let mut alone = [0; 2];
        alone[wide] = weight;
        // A figure for one unit of work may be less than 1.
        let rate =
            if diff.work.is_some() { weight as f64 } else { change(alone).difference().abs() };
        (names, rate.ceil() as u64)
    }));

    let mut remarks = vec![format!("red grew, blue shrank; widths are from {}", sides[wide].0)];
    remarks.extend(diff.work_warning().map(|_| "the amounts of work differ, so use --per".into()));
    for (side, report) in sides {
        remarks.extend(report.caveats().iter().map(|caveat| format!("{side}: {caveat}")));
    }
    let per = if diff.work.is_some() { " in all" } else { total.per };
    let unit = format!("{}{per}, {}", words::metric_unit(metric), total.accuracy().label());
    let mut options = flame::options(&diff.headline(), &remarks, unit);
    options.palette_map = Some(&mut colours);
    let width = lines.iter().fold(0u64, |sum, (_, weight)| sum.saturating_add(*weight));
    let lines = lines.iter().map(|(names, weight)| format!("{names} {weight}"));
    flame::draw(options, width, lines.collect(), out)
}

/// `a`, `a;b` and `a;b;c`
fn paths(stack: &str) -> impl Iterator<Item = &str> {
    stack.match_indices(';').map(|(end, _)| &stack[..end]).chain([stack])
}

fn sums_by_path(sides: &[BTreeMap<String, u64>; 2]) -> FxHashMap<&str, [u64; 2]> {
    let mut sums = FxHashMap::<_, [u64; 2]>::default();
    for (side, stacks) in sides.iter().enumerate() {
        for (stack, &weight) in stacks {
            paths(stack).for_each(|path| grow(&mut sums.entry(path).or_default()[side], weight));
        }
    }
    sums
}

/// The deepest is for what is new or gone.
fn colour(change: Change) -> Color {
    let larger = change.before.value.max(change.after.value);
    let pale = (245.0 - 135.0 * change.difference().abs() / larger) as u8;
    if change.difference() > 0.0 {
        Color::new(250, pale, pale)
    } else {
        Color::new(pale, pale, 250)
    }
}

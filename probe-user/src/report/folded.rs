//! Folded stacks: `main;poll;new_buffer 65536`, outermost first.

use std::{cmp::Reverse, collections::BTreeMap, io::Write};

use anyhow::Result;

use super::{Report, words};
use crate::{
    profile::{Accuracy, Entry, Frame, Group, GroupBy},
    show,
};

/// The format has no place for accuracy, so what is not exact hangs under a root that says so.
pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    for ((accuracy, stack), weight) in fold(report) {
        match accuracy {
            Accuracy::Exact => writeln!(out, "{stack} {weight}")?,
            _ => writeln!(out, "[{}];{stack} {weight}", accuracy.label())?,
        }
    }
    Ok(())
}

/// Stacks past `--top` become one, so that the total stays right.
pub fn fold(report: &Report) -> BTreeMap<(Accuracy, String), u64> {
    let metric = report.options.metric;
    let entries = report.totals.entries(report.catalog);
    let weighed = entries.iter().filter(|entry| entry.figures.get(metric) > 0).map(|entry| {
        ((entry.figures.accuracy(metric), path(report, entry)), entry.figures.get(metric))
    });
    let mut ranking = Vec::from_iter(summed(weighed));
    ranking.sort_by_key(|&(_, weight)| Reverse(weight));
    let kept = report.top(&ranking, usize::MAX).len();
    ranking[kept..].iter_mut().for_each(|((_, stack), _)| *stack = Frame::OTHER.into());
    summed(ranking)
}

pub fn summed<K: Ord>(weighed: impl IntoIterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    for (key, weight) in weighed {
        let sum: &mut u64 = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    sums
}

fn path(report: &Report, entry: &Entry) -> String {
    let (catalog, by) = (report.catalog, report.options.group_by);
    let mut names = Vec::from_iter(catalog[entry.stack].truncated.then(|| words::TRUNCATED.into()));
    names.extend(catalog.frames_of(entry.stack).rev().map(|frame| match by {
        GroupBy::Line => show::frame(frame),
        GroupBy::Module => frame.module.as_deref().map_or(Group::NO_MODULE, show::file_name).into(),
        GroupBy::Stack | GroupBy::Function | GroupBy::Type => frame.function.to_string(),
    }));
    match by {
        GroupBy::Module => names.dedup(),
        GroupBy::Type => {
            names.push(entry.type_name(catalog).map_or(Group::NO_TYPE, |name| name).into())
        }
        _ => {}
    }
    Vec::from_iter(names.iter().map(|name| field(name))).join(";")
}

/// The format has no escapes. Readers split at semicolons, take a line that starts with `#` for
/// a comment, and take a number after a space for a count.
fn field(name: &str) -> String {
    let mut field = show::text(name.trim()).replace(';', ":");
    if field.is_empty() || field.starts_with('#') {
        field.insert(0, '_');
    }
    if let Some(space) = field.rfind(' ')
        && field[space + 1..].chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        field.replace_range(space..=space, "_");
    }
    field
}

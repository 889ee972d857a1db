//! A function's source with figures beside each line.

use std::{collections::BTreeMap, io::Write, ops::RangeInclusive};

use anyhow::{Result, bail, ensure};

use super::{
    Report,
    table::Table,
    words::{self, figure},
};
use crate::{
    profile::{Figures, Group, GroupBy, Metric, Name},
    show,
};

const USUAL_FUNCTIONS: usize = 5;
/// How far from a line with figures the source is shown.
const REACH: usize = 30;
/// The same, where the function's first line can't be found.
const CONTEXT: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Unit {
    S,
    #[default]
    Ms,
    #[value(alias = "µs")]
    Us,
    Ns,
}

impl Unit {
    fn show(self, ns: u64) -> String {
        match self {
            Self::S => format!("{:.3}", ns as f64 / 1e9),
            Self::Ms => format!("{:.1}", ns as f64 / 1e6),
            Self::Us => format!("{:.1}", ns as f64 / 1e3),
            Self::Ns => ns.to_string(),
        }
    }
}

/// The lines that one function has in one file.
pub(super) struct Listing {
    pub function: Group,
    pub file: Option<Name>,
    /// Why the lines have no text.
    pub problem: Option<String>,
    pub lines: Vec<Line>,
}

#[derive(Default)]
pub(super) struct Line {
    pub number: Option<u32>,
    pub text: String,
    pub own: Figures,
    /// With all that the line calls.
    pub total: Figures,
}

/// `name` is a function's name, a part of it, or `PATH:LINE`; without one, the heaviest functions are shown.
pub fn write(report: &Report, name: Option<&str>, unit: Unit, out: &mut dyn Write) -> Result<()> {
    let functions = match name {
        Some(name) => match place_in(name) {
            Some((path, line)) => named(report, name).or_else(|_| at_place(report, path, line))?,
            None => named(report, name)?,
        },
        None => heaviest(report),
    };
    ensure!(
        !functions.is_empty(),
        "no function has any figure of that metric; try another --metric"
    );
    let shown = report.top(&functions, USUAL_FUNCTIONS);
    for listing in listings(report, shown) {
        write_listing(&listing, unit, out)?;
    }
    if shown.len() < functions.len() {
        writeln!(out, "… and {} more; --top N shows them", functions.len() - shown.len())?;
    }
    writeln!(out, "Figures include what a line calls, except under \"self\". {}", words::LEGEND)?;
    for caveat in report.caveats() {
        writeln!(out, "note: {}", show::text(&caveat))?;
    }
    Ok(())
}

fn named(report: &Report, name: &str) -> Result<Vec<Group>> {
    let mut functions =
        report.totals.grouped(report.catalog, GroupBy::Function, report.options.metric);
    if functions.iter().any(|group| *group.frame.function == *name) {
        functions.retain(|group| *group.frame.function == *name);
    } else {
        functions.retain(|group| group.frame.function.contains(name));
    }
    if functions.is_empty() {
        bail!(
            "no function's name contains `{name}`; `gcprobe report --group-by function` lists them"
        );
    }
    Ok(functions)
}

/// `a.c:12`, also with a column after it as compilers print one.
fn place_in(typed: &str) -> Option<(&str, u32)> {
    let (path, line) = typed.trim().rsplit_once(':')?;
    let line = line.parse().ok()?;
    Some(place_in(path).unwrap_or((path, line)))
}

/// The functions on that line, or else on the nearest one that has figures. The file is the
/// one whose path ends most like `path`.
fn at_place(report: &Report, path: &str, line: u32) -> Result<Vec<Group>> {
    let Report { catalog, totals, options, .. } = report;
    let likeness = |group: &Group| {
        let file = group.frame.file.as_deref().filter(|_| group.frame.line.is_some());
        let ends = file.unwrap_or_default().rsplit('/').zip(path.rsplit('/'));
        ends.take_while(|(recorded, typed)| recorded == typed).count()
    };
    let mut lines = totals.grouped(catalog, GroupBy::Line, options.metric);
    let best = lines.iter().map(likeness).fold(1, usize::max);
    lines.retain(|it| likeness(it) == best);
    let distance = |group: &Group| group.frame.line.map(|it| it.abs_diff(line) as usize);
    let Some(nearest) = lines.iter().filter_map(distance).min() else {
        bail!("no stack has a line of {path}; `gcprobe report --group-by line` lists the lines");
    };
    ensure!(
        nearest <= REACH,
        "no stack comes near {path}:{line}; `gcprobe report --group-by line` lists the lines"
    );
    lines.retain(|it| distance(it) == Some(nearest));
    let mut functions = totals.grouped(catalog, GroupBy::Function, options.metric);
    functions.retain(|function| {
        lines.iter().any(|it| it.frame.function_key() == function.frame.function_key())
    });
    Ok(functions)
}

/// Those with line numbers first, since the others have no source to show.
pub(super) fn heaviest(report: &Report) -> Vec<Group> {
    let metric = report.options.metric;
    let mut functions = report.totals.grouped(report.catalog, GroupBy::Function, metric);
    functions.retain(|group| group.total.get(metric) > 0 && !group.frame.is_placeholder());
    functions.sort_by_key(|group| group.frame.file.is_none());
    functions
}

pub(super) fn listings(report: &Report, functions: &[Group]) -> Vec<Listing> {
    let all_lines = report.totals.grouped(report.catalog, GroupBy::Line, report.options.metric);
    let mut listings = Vec::new();
    for function in functions {
        let mut files: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for Group { frame, own, total, .. } in &all_lines {
            if frame.function_key() == function.frame.function_key() {
                let line =
                    Line { number: frame.line, text: String::new(), own: *own, total: *total };
                files.entry(frame.file.clone()).or_default().insert(frame.line, line);
            }
        }
        for (file, mut lines) in files {
            let problem = match (&file, &report.options.sources) {
                (None, _) => Some("the binary has no line information for it".into()),
                (Some(_), None) => None,
                (Some(path), Some(sources)) => (sources.read(path))
                    .and_then(|source| add_source(&mut lines, &source, &function.frame.function))
                    .map_err(|error| format!("{error:#}"))
                    .err(),
            };
            let lines = lines.into_values().collect();
            listings.push(Listing { function: function.clone(), file, problem, lines });
        }
    }
    listings
}

fn add_source(
    lines: &mut BTreeMap<Option<u32>, Line>,
    source: &[String],
    name: &str,
) -> Result<()> {
    let marked: Vec<_> = lines.keys().filter_map(|&line| (line? as usize).checked_sub(1)).collect();
    let (Some(&first), Some(&last)) = (marked.first(), marked.last()) else { return Ok(()) };
    ensure!(last < source.len(), "the file has no line {}, so it is another version", last + 1);
    for index in extent(source, name, first, last) {
        if marked.iter().any(|marked| marked.abs_diff(index) <= REACH) {
            let number = Some(index as u32 + 1);
            let line = lines.entry(number).or_insert_with(|| Line { number, ..Line::default() });
            line.text.clone_from(&source[index]);
        }
    }
    Ok(())
}

/// A recording has only the lines that were seen, so the function's ends are judged by its name
/// and by indentation.
fn extent(source: &[String], name: &str, first: usize, last: usize) -> RangeInclusive<usize> {
    let indent = |index: usize| source[index].find(|c: char| !c.is_whitespace());
    let bare_name = name.split(['(', '<']).next().and_then(|path| path.rsplit([':', '.']).next());
    let is_start = |&index: &usize| {
        bare_name.is_some_and(|name| !name.is_empty() && source[index].contains(name))
            && (indent(index) < indent(first) || (index == first && indent(index) == Some(0)))
    };
    let end_of_file = source.len() - 1;
    let Some(start) = (first.saturating_sub(REACH)..=first).rev().find(is_start) else {
        return first.saturating_sub(CONTEXT)..=end_of_file.min(last + CONTEXT);
    };
    let is_outside = |&index: &usize| indent(index).is_some() && indent(index) <= indent(start);
    match (last + 1..source.len()).find(is_outside) {
        Some(end) if source[end].trim_start().starts_with(['}', ')']) => start..=end,
        Some(next) => start..=next - 1,
        None => start..=end_of_file,
    }
}

impl Listing {
    pub fn place(&self) -> &str {
        self.file.as_deref().or(self.function.frame.module.as_deref()).unwrap_or_default()
    }

    /// Whether lines are left out before the one at `index`.
    pub fn skips_to(&self, index: usize) -> bool {
        let previous = index.checked_sub(1).and_then(|previous| self.lines[previous].number);
        self.problem.is_none()
            && previous.is_some_and(|number| self.lines[index].number != number.checked_add(1))
    }
}

fn write_listing(listing: &Listing, unit: Unit, out: &mut dyn Write) -> Result<()> {
    let title = format!("{}  {}", listing.function.frame.function, listing.place());
    writeln!(out, "{}", show::text(&title))?;
    if let Some(problem) = &listing.problem {
        writeln!(out, "  no source: {}", show::text(problem))?;
    }
    let times =
        ["pause", "lookup", "self cpu", "cpu"].map(|name| format!("{name} {}", words::typed(unit)));
    let amounts = ["self bytes", "bytes", "calls", "live"].map(String::from);
    let mut table =
        Table::new(amounts.into_iter().chain(times).chain(["line".into(), String::new()]));
    let cells = |own: &Figures, total: &Figures, number: String, text: String| {
        let exact =
            |figures: &Figures, metric, show: &dyn Fn(u64) -> String| match figures.get(metric) {
                0 => String::new(),
                value => show::marked(figures.accuracy(metric), show(value)),
            };
        let time = |figures, metric| exact(figures, metric, &|ns| unit.show(ns));
        [
            figure(own, Metric::Bytes),
            figure(total, Metric::Bytes),
            exact(total, Metric::Calls, &show::whole),
            figure(total, Metric::Live),
            time(total, Metric::Pause),
            time(total, Metric::Lookup),
            time(own, Metric::Cpu),
            time(total, Metric::Cpu),
            number,
            text,
        ]
    };
    for (index, line) in listing.lines.iter().enumerate() {
        if listing.skips_to(index) {
            table.detail("…".into());
        }
        let number = line.number.map_or("?".into(), |number| number.to_string());
        table.row(cells(&line.own, &line.total, number, line.text.clone()));
    }
    table.row(cells(&listing.function.own, &listing.function.total, "all".into(), String::new()));
    table.write(out)?;
    Ok(writeln!(out)?)
}

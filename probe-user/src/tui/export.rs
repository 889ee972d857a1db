//! Writes the figures on the screen to a file: the same time, threads, filter and metric.

use std::{
    io::{BufWriter, Write},
    path::Path,
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, Result};

use super::{
    formats::extension,
    origin::{Shared, Status},
    panels::{Snapshot, findings},
    query::{Period, Place, Query, View},
};
use crate::{
    owner::Draft,
    profile::{GroupBy, Load, Metric, TimeSpan},
    report::{Format, Options, Report},
    show,
};

pub struct Export {
    pub format: Format,
    pub snapshot: Arc<Snapshot>,
}

/// Makes a new file in the current folder, and returns its name.
pub fn write(shared: &Shared, export: &Export) -> Result<String> {
    let stem = format!("gcprobe-{}", show::time_in_file_name(SystemTime::now()));
    let ending = extension(export.format);
    let mut name = format!("{stem}.{ending}");
    for copy in 2.. {
        if !Path::new(&name).exists() {
            break;
        }
        name = format!("{stem}-{copy}.{ending}");
    }
    let draft = Draft::new(Path::new(&name), false)?;
    let mut out = BufWriter::new(draft.file());
    let written = document(shared, export, &mut out).and_then(|()| Ok(out.flush()?));
    written.with_context(|| format!("cannot write {name}"))?;
    drop(out);
    draft.keep()?;
    Ok(name)
}

pub fn document(shared: &Shared, export: &Export, out: &mut dyn Write) -> Result<()> {
    let Snapshot { query, status, store, figures, .. } = &*export.snapshot;
    let (catalog, scope) = (shared.catalog(), &query.scope);
    let mut totals = figures.totals.clone();
    let (from, to) = (show::clock(figures.range_ns.start), show::clock(figures.range_ns.end));
    let limits = [
        (scope.period != Period::WholeRun).then(|| format!("only {from} to {to} of the capture")),
        scope.pid.map(|pid| format!("only pid {pid}")),
        scope.tid.map(|tid| format!("only thread {tid}")),
        figures.is_filtered().then(|| format!("only stacks that match “{}”", scope.filter)),
    ];
    let names = store.threads.names.iter();
    totals.thread_names = names.map(|(&thread, name)| (thread, name.clone())).collect();
    totals.notes = limits.into_iter().flatten().collect();
    totals.notes.extend(store.notes.iter().map(|(_, note)| note.clone()));
    let mut found = findings::in_order(store, scope);
    found.retain(|finding| findings::is_current(finding, scope.period));
    let intervals = store.intervals.within(&figures.range_ns).iter();
    let loads = intervals.map(|it| Arc::new(Load::of(it.range_ns(), it.parts_of(&scope.who()))));
    let timeline = Vec::from_iter(loads);
    let report = Report {
        timeline: &timeline,
        damage: if let Status::Failed(error) = status { Some(error) } else { None },
        options: options(query, export.format),
        ..Report::new(&shared.origin.header, &catalog, &totals, &found)
    };
    report.write(export.format, out)
}

fn options(query: &Query, format: Format) -> Options {
    let (metric, group_by) = match (query.view, &query.place) {
        (View::Sites, _) => query.site_order.for_report(),
        (View::Tree | View::Flame, _) => (query.metric, GroupBy::Stack),
        (View::Collections, _) => (Metric::Pause, GroupBy::Stack),
        (View::Memory, _) => (Metric::Live, GroupBy::Stack),
        (View::Lookups, _) => (Metric::Lookup, GroupBy::Stack),
        (View::Code, Place::Modules) => (query.metric, GroupBy::Module),
        (View::Code, Place::Module(_)) => (query.metric, GroupBy::Function),
        (View::Code, Place::Function(_)) => (query.metric, GroupBy::Line),
        (View::Overview | View::Log | View::Threads, _) => Default::default(),
    };
    let tree = (query.view == View::Tree && format == Format::Text).then_some(query.direction);
    let top = (format == Format::Text && tree.is_none()).then_some(100);
    Options { metric, group_by, top, tree, ..Options::default() }
}

//! What `top` and `view` print when there is no terminal to draw on.

use std::io::{self, Write};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::{
    model::Model,
    origin::{Origin, Status},
    panels::{Sheet, findings},
    query::{Period, Query, Scope, View},
    widgets::text,
};
use crate::{
    diagnose::{Assessment, Finding},
    feed::Feed,
    profile::{Accuracy, Metric, Name},
    report::Format,
    show,
    stdio::{self, Backlog},
};

const INTERVAL_NS: u64 = 2_000_000_000;
const SITES_LISTED: usize = 3;

/// Prints a summary every two seconds of a live feed, and a report of the whole at its end.
pub fn run(feed: Feed, origin: Origin) -> Result<()> {
    let mut model = Model::new(origin);
    let printed = follow(&feed, &mut model);
    if let Some(control) = &feed.control {
        control.stop();
        feed.ticks.iter().for_each(drop);
    }
    stdio::unless_closed(printed.and(model.status.into_result()))
}

fn follow(feed: &Feed, model: &mut Model) -> Result<()> {
    let (mut backlog, out) = (Backlog::default(), &mut Vec::new());
    let (is_live, mut told) = (model.shared.origin.is_live, FxHashSet::default());
    let (mut summed_to_ns, mut told_unseen) = (0, FxHashSet::default());
    for tick in &feed.ticks {
        match tick {
            Ok(tick) => {
                for note in tick.notes.iter().filter(|_| is_live) {
                    writeln!(out, "note: {}", show::text(note))?;
                }
                model.add(tick);
            }
            Err(error) => model.status = Status::Failed(format!("{error:#}")),
        }
        let now_ns = model.store().now_ns;
        if is_live && now_ns - summed_to_ns >= INTERVAL_NS - INTERVAL_NS / 10 {
            write_summary(model, summed_to_ns, &mut told_unseen, out)?;
            write_news(&model.store().findings, &mut told, out)?;
            summed_to_ns = now_ns;
        }
        backlog.print(&std::mem::take(out))?;
    }
    if is_live {
        writeln!(out)?;
    }
    let snapshot = model.answer(&query(Period::WholeRun, View::Log)).into();
    let export = super::export::Export { format: Format::Text, snapshot };
    super::export::document(&model.shared, &export, out)?;
    Ok(backlog.finish(out)?)
}

fn query(period: Period, view: View) -> Query {
    Query { view, scope: Scope { period, ..Scope::default() }, ..Query::default() }
}

fn write_summary(
    model: &mut Model,
    since_ns: u64,
    told: &mut FxHashSet<Name>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let snapshot = model.answer(&query(Period::Since(since_ns), View::Sites));
    let (figures, catalog) = (&snapshot.figures, model.shared.catalog());
    let totals = &figures.totals;
    let rate = |accuracy, bytes| show::marked(accuracy, show::bytes(totals.per_second(bytes)));
    let lookups = totals.per_second(figures.whole(Metric::Lookup)) / 1e9;
    let current = model.store().findings.iter().filter(|finding| finding.ended_ns.is_none());
    let current = Vec::from_iter(current.cloned());
    let mut assessment = Assessment::of(&model.shared.origin.header, totals, &current, false);
    writeln!(
        out,
        "{}  allocating {}/s  collecting {} ({}/s)  lookups {}  overhead {}  lost {}  {}  verdict {}",
        show::clock(figures.range_ns.end),
        rate(figures.accuracy(Metric::Bytes), figures.whole(Metric::Bytes)),
        show::marked(figures.gc.accuracy(), show::percent(figures.pause_share)),
        show::marked(figures.gc.accuracy(), show::count(totals.per_second(figures.gc.collections))),
        show::marked(figures.accuracy(Metric::Lookup), show::percent(lookups)),
        text::share(Accuracy::Estimate, totals.overhead_share()),
        show::whole(totals.lost_events),
        figures.memory(),
        assessment.verdict.label(),
    )?;
    assessment.unseen.retain(|(_, unseen)| !told.contains(&unseen.what));
    told.extend(assessment.unseen.iter().map(|(_, unseen)| unseen.what.clone()));
    assessment.sentences().iter().try_for_each(|it| writeln!(out, "{}", show::text(it)))?;
    let Sheet::Sites(rows) = &snapshot.sheet else { return Ok(()) };
    for site in rows.iter().take(SITES_LISTED).map(|row| row.largest()) {
        let rate = rate(totals.accuracy(&catalog, site), totals.sites[&site].bytes);
        let culprit = show::frame(catalog.culprit(catalog[site].stack));
        writeln!(out, "{rate:>15}/s  {}", show::text(&culprit))?;
    }
    Ok(())
}

/// Tells of each finding once when it begins, and once when it is over.
fn write_news(
    found: &[Finding],
    told: &mut FxHashSet<(u64, bool)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    told.retain(|&(id, _)| found.iter().any(|finding| finding.id == id));
    for finding in found {
        if told.insert((finding.id, false)) {
            write_finding(finding, out)?;
        }
        if let Some(ended_ns) = finding.ended_ns.filter(|_| told.insert((finding.id, true))) {
            writeln!(out, "{} is over, since {}", finding.title, show::clock(ended_ns))?;
        }
    }
    Ok(())
}

fn write_finding(finding: &Finding, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "{}, {}: {}",
        finding.title,
        findings::when(finding),
        show::text(&finding.evidence)
    )?;
    [&finding.cause, &finding.advice]
        .iter()
        .try_for_each(|part| writeln!(out, "  {}", show::text(part)))
}

/// So that the answer is still there to copy once the screen has gone.
pub(super) fn leave_findings(model: &Model) {
    const MOST_LEFT: usize = 3;
    for finding in model.store().findings.iter().take(MOST_LEFT) {
        _ = write_finding(finding, &mut io::stdout());
    }
}

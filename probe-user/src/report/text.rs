//! The report for a terminal or a ticket: the answer first, then the evidence.

use std::io::{self, Write};

use anyhow::Result;

use super::{
    Report,
    table::Table,
    words::{self, Fold, figure, marked_share, percentile, share},
};
use crate::{
    diagnose::LEAST_SAMPLED_NS,
    profile::{Accuracy, Activity, CallTree, Direction, GroupBy, Metric, StackId},
    show,
};

const USUAL_ROWS: usize = 10;
const WIDTH: usize = 96;
/// Thinner branches are left out of the tree.
const THINNEST_BRANCH: f64 = 0.005;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let mut text = Text { report, out };
    let options = &report.options;
    text.opening()?;
    text.findings()?;
    text.notes()?;
    match (options.tree, options.group_by, options.metric) {
        (Some(direction), ..) => text.tree(direction)?,
        (None, GroupBy::Stack, Metric::Bytes | Metric::Calls | Metric::Live) => text.sites()?,
        (None, ..) => text.groups()?,
    }
    text.memory()?;
    text.collections()?;
    text.lookups()?;
    text.cpu()?;
    Ok(text.legend()?)
}

struct Text<'a> {
    report: &'a Report<'a>,
    out: &'a mut dyn Write,
}

impl Text<'_> {
    fn line(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.out, "{}", show::text(line))
    }

    fn paragraph(&mut self, text: &str) -> io::Result<()> {
        let mut line = String::from("   ");
        for word in text.split(' ') {
            if line.chars().count() + word.chars().count() >= WIDTH && !line.trim().is_empty() {
                self.line(&line)?;
                line.truncate(3);
            }
            line = line + " " + word;
        }
        self.line(&line)
    }

    fn heading(&mut self, heading: &str) -> io::Result<()> {
        writeln!(self.out)?;
        self.line(heading)
    }

    fn table(&mut self, table: &Table, rows: usize) -> io::Result<()> {
        let shown = self.report.options.top.unwrap_or(USUAL_ROWS);
        if rows > 0 {
            table.write(self.out)?;
        }
        if rows > shown {
            self.line(&format!("  … and {} more; --top N shows them", rows - shown))?;
        }
        Ok(())
    }

    fn callers(&self, table: &mut Table, stack: StackId) {
        let catalog = self.report.catalog;
        let is_told = std::ptr::eq(catalog.culprit(stack), &catalog[catalog[stack].frames[0]]);
        for Fold { text, inside } in words::folded_lines(catalog, stack).skip(is_told.into()) {
            let lines = match self.report.options.all_frames {
                _ if inside.is_empty() => vec![text],
                true => inside,
                false => vec![text + " (--all-frames)"],
            };
            lines.iter().for_each(|line| table.detail(format!("  < {line}")));
        }
    }

    fn opening(&mut self) -> io::Result<()> {
        let report = self.report;
        self.line(&format!("gcprobe report: {}", report.header.target))?;
        self.line(&format!("  {}", report.circumstances()))?;
        let processes = &report.totals.processes;
        for process in processes.values().take(USUAL_ROWS) {
            self.line(&format!("  pid {}: {}", process.pid, process.command))?;
            self.paragraph(&report.memory(process))?;
        }
        if processes.len() > USUAL_ROWS {
            self.line(&format!("  … and {} more processes", processes.len() - USUAL_ROWS))?;
        }
        Ok(())
    }

    fn notes(&mut self) -> io::Result<()> {
        let caveats = self.report.notes();
        if !caveats.is_empty() {
            self.heading("Notes")?;
        }
        caveats.iter().try_for_each(|caveat| self.line(&format!("  {caveat}")))
    }

    fn findings(&mut self) -> io::Result<()> {
        let (Report { findings, .. }, assessment) = (self.report, self.report.assessment());
        self.heading(&format!("Verdict: {}", assessment.verdict.label()))?;
        assessment.sentences().iter().try_for_each(|sentence| self.paragraph(sentence))?;
        self.heading("Findings")?;
        if findings.is_empty() {
            return self.line(&format!("  {}", self.report.headline()));
        }
        for finding in *findings {
            let (kind, span) = (finding.kind.label(), words::span(finding));
            self.line(&format!("  {} ({kind}; {span})", finding.title))?;
            for text in [&finding.evidence, &finding.cause, &finding.advice] {
                if !text.is_empty() {
                    self.paragraph(text)?;
                }
            }
        }
        Ok(())
    }

    fn sites(&mut self) -> io::Result<()> {
        let report @ Report { catalog, totals, header, .. } = self.report;
        let (sites, sum, metric) = (report.sites(), report.sum(), report.options.metric);
        if sites.is_empty() {
            return self.heading("Allocation sites: none");
        }
        self.heading(&format!(
            "Allocation sites: {} in {} calls",
            show::marked(sum.accuracy(Metric::Bytes), show::bytes(sum.bytes as f64)),
            show::marked(sum.accuracy(Metric::Calls), show::whole(sum.calls)),
        ))?;
        let mut table = Table::new([
            "share",
            "bytes",
            "bytes/s",
            "calls",
            "live",
            "peak",
            "short-lived",
            "GCs",
            "site",
        ]);
        let gc_accuracy = totals.metric_accuracy(catalog, Metric::Pause);
        for &(site, total) in report.top(&sites, USUAL_ROWS) {
            let accuracy = totals.accuracy(catalog, site);
            let mark = |figure| show::marked(accuracy, figure);
            let live = |figure| show::marked(accuracy.of_live_bytes(), figure);
            let unfollowed = if header.leaks { "-" } else { "" };
            let leaks = |figure| if total.is_followed { live(figure) } else { unfollowed.into() };
            let weight = match metric {
                Metric::Calls => total.calls,
                Metric::Live => total.live_bytes,
                _ => total.bytes,
            };
            let stack = catalog[site].stack;
            let rounded = if total.rounded { ", in heap bytes" } else { "" };
            let culprit = show::frame(catalog.culprit(stack));
            table.row([
                marked_share(sum.accuracy(metric), weight, sum.get(metric)),
                mark(show::bytes(total.bytes as f64)),
                mark(show::bytes(totals.per_second(total.bytes))),
                mark(show::whole(total.calls)),
                match totals.live_accuracy(catalog, site) {
                    Some(accuracy) => show::marked(accuracy, show::bytes(total.live_bytes as f64)),
                    None => unfollowed.into(),
                },
                leaks(show::bytes(total.peak_bytes as f64)),
                leaks(show::whole(total.short_lived)),
                match totals.triggered_by(catalog, site).collections {
                    0 => String::new(),
                    count => show::marked(gc_accuracy, show::whole(count)),
                },
                format!("{culprit}: {}{rounded}", words::call(catalog, site)),
            ]);
            self.callers(&mut table, stack);
        }
        self.table(&table, sites.len())
    }

    fn groups(&mut self) -> io::Result<()> {
        let report = self.report;
        let (metric, by) = (report.options.metric, report.options.group_by);
        let mut groups = report.groups();
        groups.retain(|group| group.total.get(metric) > 0);
        let sum = report.sum();
        let whole = if groups.is_empty() { "none".into() } else { figure(&sum, metric) };
        self.heading(&format!("{}: {whole}", words::ranking_title(metric, by)))?;
        let mut table = Table::new(["self", "share", "total", "share", &words::typed(by)]);
        for group in report.top(&groups, USUAL_ROWS) {
            let cells = [&group.own, &group.total].map(|figures| match figures.get(metric) {
                0 => Default::default(),
                value => [
                    figure(figures, metric),
                    marked_share(sum.accuracy(metric), value, sum.get(metric)),
                ],
            });
            table.row(cells.into_iter().flatten().chain([show::frame(&group.frame)]));
            if let Some(stack) = group.stack {
                self.callers(&mut table, stack);
            }
        }
        self.table(&table, groups.len())
    }

    fn tree(&mut self, direction: Direction) -> io::Result<()> {
        const DEEPEST_INDENT: usize = 100;
        let report @ Report { catalog, totals, .. } = self.report;
        let metric = report.options.metric;
        let nodes = CallTree::new(catalog, &totals.weighed(catalog, metric), direction).nodes;
        let accuracy = totals.metric_accuracy(catalog, metric);
        let cell = |value| match value {
            0 => String::new(),
            _ => show::marked(accuracy, show::amount(metric, value as f64)),
        };
        let whole = nodes[0].total;
        self.heading(&format!("{} as a call tree", words::metric_title(metric)))?;
        let mut table = Table::new(["share", "total", "self", "function"]);
        let mut pending = vec![(0, 0)];
        while let Some((index, depth)) = pending.pop() {
            let node = &nodes[index];
            let name = node.frame.map_or("all", |frame| &catalog[frame].function);
            let mut name = format!("{}{name}", "  ".repeat(DEEPEST_INDENT.min(depth)));
            let is_thick = |&&child: &&usize| {
                report.options.top.is_some()
                    || nodes[child].total as f64 >= whole as f64 * THINNEST_BRANCH
            };
            let shown: Vec<_> =
                report.top(&node.children, usize::MAX).iter().filter(is_thick).collect();
            if shown.len() < node.children.len() {
                name += &format!("  (+{} smaller)", node.children.len() - shown.len());
            }
            table.row([
                marked_share(accuracy, node.total, whole),
                cell(node.total),
                cell(node.own),
                name,
            ]);
            pending.extend(shown.iter().rev().map(|&&child| (child, depth + 1)));
        }
        table.write(self.out)
    }

    fn memory(&mut self) -> io::Result<()> {
        let report @ Report { catalog, options, .. } = self.report;
        for account in report.accounts() {
            self.heading(&format!("Memory of {}", account.title))?;
            let mut table = Table::new(["size", "share", "change", "part"]);
            for part in account.parts {
                table.row([part.size, part.share_text, part.change, part.name.into()]);
            }
            table.write(self.out)?;
            account.remarks.iter().try_for_each(|remark| self.paragraph(remark))?;
        }
        let keepers = report.keepers();
        if keepers.is_empty() || options.metric == Metric::Live {
            return Ok(());
        }
        self.heading("Allocated during the capture, and still there")?;
        let mut table = Table::new(["live", "blocks", "site"]);
        for &(site, total, accuracy) in report.top(&keepers, USUAL_ROWS) {
            let stack = catalog[site].stack;
            table.row([
                show::marked(accuracy, show::bytes(total.live_bytes as f64)),
                show::marked(accuracy, show::whole(total.live_blocks)),
                format!("{}: {}", show::frame(catalog.culprit(stack)), words::call(catalog, site)),
            ]);
            self.callers(&mut table, stack);
        }
        self.table(&table, keepers.len())
    }

    fn collections(&mut self) -> io::Result<()> {
        let report @ Report { catalog, totals, .. } = self.report;
        let collectors = report.collectors();
        if collectors.is_empty() {
            return self.heading("Collections: none");
        }

        self.heading("Collections")?;
        let mut table =
            Table::new(["count", "paused", "of time", "p50", "p99", "max", "collector"]);
        for &(pid, runtime, total) in report.top(&collectors, USUAL_ROWS) {
            let mark = |figure| show::marked(total.accuracy(), figure);
            table.row([
                mark(show::whole(total.collections)),
                mark(show::duration(total.pause_ns)),
                mark(share(total.pause_ns, totals.duration_ns)),
                percentile(total.accuracy(), total.pause_at_ns(0.5)),
                percentile(total.accuracy(), total.pause_at_ns(0.99)),
                mark(show::duration(total.longest_pause_ns)),
                format!("{} in pid {pid}", catalog[runtime].name),
            ]);
            words::collector_lines(total).for_each(|line| table.detail(format!("  {line}")));
        }
        self.table(&table, collectors.len())
    }

    fn lookups(&mut self) -> io::Result<()> {
        let report @ Report { catalog, totals, .. } = self.report;
        let lookups = report.lookups();
        self.heading(if lookups.is_empty() { "Lookups: none" } else { "Lookups" })?;
        let mut table = Table::new(["time", "calls", "p50", "p99", "keys", "caller"]);
        for &(site, total) in report.top(&lookups, USUAL_ROWS) {
            let (accuracy, stack) = (totals.accuracy(catalog, site), catalog[site].stack);
            let [p50, p99] =
                total.latencies_ns.quantiles([0.5, 0.99]).map(|ns| percentile(accuracy, ns));
            table.row([
                show::marked(accuracy, show::duration(total.total_ns)),
                show::marked(accuracy, show::whole(total.calls)),
                p50,
                p99,
                words::distinct_keys(total, accuracy),
                format!("{}: {}", show::frame(catalog.culprit(stack)), catalog[site].api),
            ]);
            self.callers(&mut table, stack);
            report.key_lines(total).iter().for_each(|key| table.detail(format!("  key {key}")));
        }
        self.table(&table, lookups.len())
    }

    fn cpu(&mut self) -> io::Result<()> {
        let times = &self.report.totals.cpu_by_activity_ns;
        let whole = times.values().fold(0u64, |sum, &ns| sum.saturating_add(ns));
        if whole == 0 {
            return Ok(());
        }
        self.heading(&format!("CPU time: ~{}", show::duration(whole)))?;
        if whole < LEAST_SAMPLED_NS {
            return self.line("  That is too few samples to tell where it went.");
        }
        let mut table = Table::new(["time", "share", "in"]);
        for (activity, &ns) in times {
            let name = match activity {
                Activity::Collector(Some(phase)) => format!("collector: {phase}"),
                _ => activity.label().into(),
            };
            table.row([format!("~{}", show::duration(ns)), share(ns, whole), name]);
        }
        table.write(self.out)
    }

    fn legend(&mut self) -> io::Result<()> {
        let Report { catalog, totals, .. } = self.report;
        let is_exact = |metric| totals.metric_accuracy(catalog, metric) == Accuracy::Exact;
        if [Metric::Bytes, Metric::Pause, Metric::Lookup].into_iter().all(is_exact) {
            return Ok(());
        }
        self.heading(words::LEGEND)
    }
}

//! Totals and findings as documents: one file a format.

pub mod annotate;
mod csv;
pub mod diff;
mod flame;
mod folded;
mod html;
mod json;
mod memory;
pub mod pprof;
mod run;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod words;

use std::{cmp::Reverse, io::Write, path::Path, sync::Arc};

use anyhow::Result;

pub use self::{run::Run, words::counts};
use crate::{
    diagnose::{Assessment, Finding, Kind},
    profile::{
        Catalog, CollectorTotal, Direction, Figures, Group, GroupBy, Header, Load, LookupTotal,
        Metric, RuntimeId, SiteId, SiteTotal, Summary,
    },
    source::Sources,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Findings, the top sites with their stacks, collections and lookups
    #[default]
    Text,
    /// Every figure, for programs
    Json,
    /// One table, for spreadsheets
    Csv,
    /// Folded stacks, for flame graph tools
    Folded,
    /// For `go tool pprof` and continuous profilers
    Pprof,
    /// A flame graph
    Svg,
    /// One page that works offline
    Html,
}

impl Format {
    /// The format that a file's extension stands for.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let extensions = [
            (Self::Text, &[".txt", ".text", ".log"][..]),
            (Self::Json, &[".json"]),
            (Self::Csv, &[".csv"]),
            (Self::Folded, &[".folded", ".collapsed"]),
            (Self::Pprof, &[".pprof", ".pprof.gz", ".pb.gz", ".prof"]),
            (Self::Svg, &[".svg"]),
            (Self::Html, &[".html", ".htm"]),
        ];
        let found = extensions.iter().find(|(_, ends)| ends.iter().any(|end| name.ends_with(end)));
        found.map(|&(format, _)| format)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What ranks the rows and gives a flame graph its widths.
    pub metric: Metric,
    pub group_by: GroupBy,
    /// The most rows in a list. `None` is a screenful in text and a page, and all elsewhere.
    pub top: Option<usize>,
    /// Text has a call tree in place of the sites.
    pub tree: Option<Direction>,
    /// Text folds no run of frames.
    pub all_frames: bool,
    /// A page has source text only with this.
    pub sources: Option<Sources>,
}

#[derive(Clone)]
pub struct Report<'a> {
    pub header: &'a Header,
    pub catalog: &'a Catalog,
    pub totals: &'a Summary,
    pub findings: &'a [Finding],
    /// For a page's charts.
    pub timeline: &'a [Arc<Load>],
    /// Why the ticks ended early.
    pub damage: Option<&'a str>,
    /// Only some stacks or one thread are in `totals` and `findings`.
    pub is_filtered: bool,
    pub options: Options,
}

impl<'a> Report<'a> {
    pub fn new(
        header: &'a Header,
        catalog: &'a Catalog,
        totals: &'a Summary,
        findings: &'a [Finding],
    ) -> Self {
        let options = Options::default();
        Self {
            header,
            catalog,
            totals,
            findings,
            timeline: &[],
            damage: None,
            is_filtered: false,
            options,
        }
    }

    pub fn assessment(&self) -> Assessment {
        let is_cut_off = self.damage.is_some();
        match self.findings {
            [] if self.is_filtered => Assessment::of_filtered(),
            findings => Assessment::of(self.header, self.totals, findings, is_cut_off),
        }
    }

    /// Writes in small pieces, so `out` should be buffered.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        match format {
            Format::Text => text::write(self, out),
            Format::Json => json::write(self, out),
            Format::Csv => csv::write(self, out),
            Format::Folded => folded::write(self, out),
            Format::Pprof => pprof::write(self, out),
            Format::Svg => flame::write(self, out),
            Format::Html => html::write(self, out),
        }
    }

    /// The one that shows the worst finding best.
    pub fn telling_metric(&self) -> Metric {
        let choices: &[Metric] = match self.findings.first().map(|finding| finding.kind) {
            Some(Kind::GcThrash | Kind::LongPause) => &[Metric::Pause],
            Some(Kind::LookupStorm) => &[Metric::Lookup, Metric::Cpu],
            Some(Kind::Leak) => &[Metric::Live],
            Some(Kind::AllocationStorm) | None => &[],
        };
        let has_stacks = |metric: &&Metric| !self.totals.weighed(self.catalog, **metric).is_empty();
        choices.iter().find(has_stacks).copied().unwrap_or_default()
    }

    /// Whether any site's live bytes may be known.
    pub fn has_live(&self) -> bool {
        self.header.leaks || self.totals.has_sampled_live()
    }

    /// The first rows of a ranking: as many as were asked for, or else `usual`.
    fn top<'r, T>(&self, ranking: &'r [T], usual: usize) -> &'r [T] {
        &ranking[..self.options.top.unwrap_or(usual).min(ranking.len())]
    }

    /// Heaviest first by the metric where sites have it, and else by bytes.
    fn sites(&self) -> Vec<(SiteId, &'a SiteTotal)> {
        let mut sites: Vec<_> = self.totals.sites.iter().map(|(&id, total)| (id, total)).collect();
        sites.sort_by_cached_key(|&(site, total)| {
            let weight = match self.options.metric {
                Metric::Calls => total.calls,
                Metric::Live => total.live_bytes,
                Metric::Pause => self.totals.triggered_by(self.catalog, site).pause_ns,
                Metric::Bytes | Metric::Lookup | Metric::Cpu => total.bytes,
            };
            (Reverse((weight, total.bytes)), site)
        });
        sites
    }

    /// Longest total time first.
    fn lookups(&self) -> Vec<(SiteId, &'a LookupTotal)> {
        let mut rows: Vec<_> = self.totals.lookups.iter().map(|(&id, total)| (id, total)).collect();
        rows.sort_unstable_by_key(|&(site, total)| (Reverse(total.total_ns), site));
        rows
    }

    /// Longest total pause first, each with its pid.
    fn collectors(&self) -> Vec<(u32, RuntimeId, &'a CollectorTotal)> {
        let collectors = self.totals.collectors.iter();
        let mut rows: Vec<_> =
            collectors.map(|(&(pid, runtime), total)| (pid, runtime, total)).collect();
        rows.sort_by_key(|(.., total)| Reverse(total.pause_ns));
        rows
    }

    fn groups(&self) -> Vec<Group> {
        self.totals.grouped(self.catalog, self.options.group_by, self.options.metric)
    }

    /// Everything that has a stack.
    fn sum(&self) -> Figures {
        self.totals.grand_total(self.catalog)
    }
}

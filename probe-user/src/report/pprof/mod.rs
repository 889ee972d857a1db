//! Google's profile.proto, gzipped, as `go tool pprof` and continuous profilers read it.

mod proto;

use std::{cmp::Reverse, io::Write, time::UNIX_EPOCH};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;

use self::proto::*;
use super::{Report, words};
use crate::{
    profile::{Figures, Frame, GroupBy, Metric},
    show,
};

/// The name and unit of one value of every sample, and the metric that it is the default for.
type Column = (&'static str, &'static str, Option<Metric>, fn(&Figures) -> u64);

const ALLOCATED: [Column; 2] = [
    ("alloc_objects", "count", Some(Metric::Calls), |figures| figures.calls),
    ("alloc_space", "bytes", Some(Metric::Bytes), |figures| figures.bytes),
];
const IN_USE: [Column; 2] = [
    ("inuse_objects", "count", None, |figures| figures.live_blocks),
    ("inuse_space", "bytes", Some(Metric::Live), |figures| figures.live_bytes),
];
const TIMES: [Column; 3] = [
    ("pause", "nanoseconds", Some(Metric::Pause), |figures| figures.pause_ns),
    ("lookup", "nanoseconds", Some(Metric::Lookup), |figures| figures.lookup_ns),
    ("cpu", "nanoseconds", Some(Metric::Cpu), |figures| figures.cpu_ns),
];

/// A sample before its names become numbers.
#[derive(Default)]
struct Row<'a> {
    /// Innermost first.
    frames: Vec<&'a Frame>,
    figures: Figures,
    labels: Vec<(&'static str, &'a str)>,
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let Report { catalog, options, .. } = report;
    let named = |name: &str| Frame { function: name.into(), ..Frame::default() };
    let (truncated, other) = (named(words::TRUNCATED), named(Frame::OTHER));
    let groups = if options.group_by == GroupBy::Stack { Vec::new() } else { report.groups() };
    let mut rows = Vec::from_iter(groups.iter().map(|group| Row {
        frames: vec![&group.frame],
        figures: group.own,
        labels: Vec::new(),
    }));
    if options.group_by == GroupBy::Stack {
        rows.extend(report.totals.entries(catalog).iter().map(|entry| {
            let lost_frames = catalog[entry.stack].truncated.then_some(&truncated);
            let api = entry.site.map(|site| ("api", &*catalog[site].api));
            let type_name = entry.type_name(catalog).map(|name| ("object", &**name));
            Row {
                frames: catalog.frames_of(entry.stack).chain(lost_frames).collect(),
                figures: entry.figures,
                labels: api.into_iter().chain(type_name).collect(),
            }
        }));
    }
    rows.sort_by_key(|row| Reverse(row.figures.get(options.metric)));
    let mut rest = Row { frames: vec![&other], ..Row::default() };
    rows.drain(report.top(&rows, usize::MAX).len()..)
        .for_each(|row| rest.figures.add(&row.figures));
    rows.push(rest);

    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&profile(report, &rows).encode_to_vec())?;
    Ok(gzip.try_finish()?)
}

fn profile(report: &Report, rows: &[Row]) -> Profile {
    let in_use = if report.header.leaks { &IN_USE[..] } else { &[] };
    let columns = [&ALLOCATED, in_use, &TIMES].concat();
    let mut tables = Tables::default();
    tables.string("");
    let default = columns.iter().find(|column| column.2 == Some(report.options.metric));
    let remarks = [report.header.target.clone(), report.circumstances()];
    let since_epoch = report.header.started.duration_since(UNIX_EPOCH).unwrap_or_default();
    Profile {
        sample_type: Vec::from_iter(columns.iter().map(|(name, unit, ..)| ValueType {
            name: tables.string(name),
            unit: tables.string(unit),
        })),
        sample: rows.iter().filter_map(|row| tables.sample(row, &columns)).collect(),
        time_nanos: signed(since_epoch.as_nanos() as u64),
        duration_nanos: signed(report.totals.duration_ns),
        comment: remarks.iter().chain(&report.caveats()).map(|line| tables.string(line)).collect(),
        default_sample_type: default.map_or(0, |column| tables.string(column.0)),
        mapping: tables.mappings(),
        location: tables.locations(),
        function: tables.functions(),
        string_table: tables.strings.into_iter().collect(),
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// An entry's id is its index plus one, except for strings.
#[derive(Default)]
struct Tables {
    strings: IndexSet<String>,
    /// The string of each path.
    modules: IndexSet<i64>,
    /// The strings of the name and the file.
    functions: IndexSet<(i64, i64)>,
    /// The mapping, the function and the line.
    locations: IndexSet<(u64, u64, u32)>,
}

impl Tables {
    /// pprof prints names as they are, so they are made safe here.
    fn string(&mut self, text: &str) -> i64 {
        let text = show::text(text);
        let known = self.strings.get_index_of(&*text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into_owned()).0) as i64
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let id = |(index, _): (usize, bool)| index as u64 + 1;
        let module = self.string(frame.module.as_deref().unwrap_or_default());
        let mapping = id(self.modules.insert_full(module));
        let (name, file) = (&frame.function, frame.file.as_deref().unwrap_or_default());
        let function = (self.string(name), self.string(file));
        let function = id(self.functions.insert_full(function));
        id(self.locations.insert_full((mapping, function, frame.line.unwrap_or(0))))
    }

    /// `None` for a row with no figures.
    fn sample(&mut self, row: &Row, columns: &[Column]) -> Option<Sample> {
        let figures = &row.figures;
        let value = Vec::from_iter(columns.iter().map(|column| signed(column.3(figures))));
        let metrics = columns.iter().filter(|column| column.3(figures) > 0);
        let accuracy =
            metrics.map(|column| figures.accuracy(column.2.unwrap_or_default())).max()?;
        let labels = row.labels.iter().copied().chain([("accuracy", accuracy.label())]);
        Some(Sample {
            location_id: row.frames.iter().map(|frame| self.location(frame)).collect(),
            value,
            label: labels
                .map(|(key, text)| Label { key: self.string(key), text: self.string(text) })
                .collect(),
        })
    }

    fn mappings(&self) -> Vec<Mapping> {
        // Saying that the names are there keeps pprof from looking for the binaries.
        let mapping = |(id, &filename)| Mapping { id, filename, has_functions: true };
        (1..).zip(&self.modules).map(mapping).collect()
    }

    fn locations(&self) -> Vec<Location> {
        let location = |(id, &(mapping_id, function_id, line))| Location {
            id,
            mapping_id,
            line: vec![Line { function_id, line: i64::from(line) }],
        };
        (1..).zip(&self.locations).map(location).collect()
    }

    fn functions(&self) -> Vec<Function> {
        let function = |(id, &(name, filename))| Function { id, name, filename };
        (1..).zip(&self.functions).map(function).collect()
    }
}

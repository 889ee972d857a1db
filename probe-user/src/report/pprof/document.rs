//! Samples with names, numbered and encoded.

use std::{
    hash::BuildHasher,
    io::{self, Write},
    time::{SystemTime, UNIX_EPOCH},
};

use flate2::{Compression, write::GzEncoder};
use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::proto::{self, Function, Label, Line, Location, Mapping, Profile, ValueType};
use crate::{
    profile::{Catalog, Frame, SiteId, StackId},
    report::words,
    show,
};

/// A name and a unit.
pub type Quantity = (&'static str, &'static str);

pub const ALLOCATED: [Quantity; 2] = [("alloc_objects", "count"), ("alloc_space", "bytes")];
pub const IN_USE: [Quantity; 2] = [("inuse_objects", "count"), ("inuse_space", "bytes")];
pub const CPU: Quantity = ("cpu", "nanoseconds");

pub struct Document<'a> {
    /// What the values of each sample are.
    pub quantities: Vec<Quantity>,
    pub shown_first: &'static str,
    /// What one sample stands for. A profile that has one is meant for a scraper.
    pub period: Option<(Quantity, u64)>,
    pub started: SystemTime,
    pub duration_ns: u64,
    pub comments: Vec<String>,
    pub samples: Vec<Sample<'a>>,
}

#[derive(Default)]
pub struct Sample<'a> {
    /// Innermost first.
    pub frames: Vec<&'a Frame>,
    pub is_truncated: bool,
    pub values: Vec<u64>,
    pub labels: Vec<(&'static str, &'a str)>,
}

impl<'a> Sample<'a> {
    /// Without values yet. A site's stack ends at the function to blame, since pprof ranks by
    /// the last frame; the label `via` has what that called.
    pub fn at(catalog: &'a Catalog, stack: StackId, site: Option<SiteId>) -> Self {
        let site = site.map(|site| &catalog[site]);
        let api = site.map(|site| ("api", &*site.api));
        let type_name = site.and_then(|site| Some(("object", site.type_name.as_deref()?)));
        let (mut frames, culprit) =
            (Vec::from_iter(catalog.frames_of(stack)), catalog.culprit(stack));
        let inside = frames.iter().position(|&it| site.is_none() || std::ptr::eq(it, culprit));
        let via = frames.drain(..inside.unwrap_or(0)).next_back().map(|it| ("via", &*it.function));
        Self {
            frames,
            is_truncated: catalog[stack].truncated,
            values: Vec::new(),
            labels: api.into_iter().chain(type_name).chain(via).collect(),
        }
    }
}

impl Document<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut gzip = GzEncoder::new(out, Compression::default());
        gzip.write_all(&self.profile().encode_to_vec())?;
        gzip.try_finish()
    }

    fn profile(&self) -> Profile {
        let mut tables = Tables::default();
        tables.string("");
        let since_epoch = self.started.duration_since(UNIX_EPOCH).unwrap_or_default();
        Profile {
            sample_type: self.quantities.iter().map(|&it| tables.quantity(it)).collect(),
            sample: self.samples.iter().map(|sample| tables.sample(sample)).collect(),
            time_nanos: signed(since_epoch.as_nanos() as u64),
            duration_nanos: signed(self.duration_ns),
            period_type: self.period.map(|(quantity, _)| tables.quantity(quantity)),
            period: self.period.map_or(0, |(_, period)| signed(period)),
            comment: self.comments.iter().map(|line| tables.string(line)).collect(),
            default_sample_type: tables.string(self.shown_first),
            mapping: tables.mappings(),
            location: tables.locations(self.period.is_some()),
            function: tables.functions(),
            string_table: tables.strings.into_iter().collect(),
        }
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
    /// The mapping, the function and the line, with a hash of their names.
    locations: IndexMap<(u64, u64, u32), u64>,
}

impl Tables {
    /// pprof prints names as they are, so they are made safe here.
    fn string(&mut self, text: &str) -> i64 {
        let text = show::text(text);
        let known = self.strings.get_index_of(&*text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into_owned()).0) as i64
    }

    fn quantity(&mut self, (name, unit): Quantity) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let id = |(index, _): (usize, bool)| index as u64 + 1;
        let module = frame.module.as_deref().unwrap_or_default();
        let (name, file) = (&frame.function, frame.file.as_deref().unwrap_or_default());
        let hash = FxBuildHasher.hash_one((module, name, file, frame.line));
        let (module, function) = (self.string(module), (self.string(name), self.string(file)));
        let mapping = id(self.modules.insert_full(module));
        let function = id(self.functions.insert_full(function));
        self.locations.insert_full((mapping, function, frame.line.unwrap_or(0)), hash).0 as u64 + 1
    }

    fn sample(&mut self, sample: &Sample) -> proto::Sample {
        let cut = || Frame { function: words::TRUNCATED.into(), ..Frame::default() };
        let cut = sample.is_truncated.then(cut);
        let frames = sample.frames.iter().copied().chain(&cut);
        proto::Sample {
            location_id: frames.map(|frame| self.location(frame)).collect(),
            value: sample.values.iter().copied().map(signed).collect(),
            label: (sample.labels.iter())
                .map(|(key, text)| Label { key: self.string(key), text: self.string(text) })
                .collect(),
        }
    }

    fn mappings(&self) -> Vec<Mapping> {
        // Saying that the names are there keeps pprof from looking for the binaries.
        let mapping = |(id, &filename)| Mapping { id, filename, has_functions: true };
        (1..).zip(&self.modules).map(mapping).collect()
    }

    /// Pyroscope's agent tells the stacks of two scrapes apart by their addresses alone, so for
    /// it the hashes stand in for those.
    fn locations(&self, has_addresses: bool) -> Vec<Location> {
        let location = |(id, (&(mapping_id, function_id, line), &hash))| Location {
            id,
            mapping_id,
            address: if has_addresses { hash } else { 0 },
            line: vec![Line { function_id, line: i64::from(line) }],
        };
        (1..).zip(&self.locations).map(location).collect()
    }

    fn functions(&self) -> Vec<Function> {
        let function = |(id, &(name, filename))| Function { id, name, filename };
        (1..).zip(&self.functions).map(function).collect()
    }
}

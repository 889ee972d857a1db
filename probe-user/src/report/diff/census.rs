//! What grew and what shrank between two censuses that `gcprobe heap --format json` has saved.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Change, Rate, json::change, text};
use crate::{
    heap,
    profile::{Accuracy, Metric},
    report::{Format, json::write_document, words},
    show,
};

const USUAL_ROWS: usize = 10;

#[derive(Deserialize)]
pub struct SavedCensus {
    schema: u32,
    pid: u32,
    accuracy: Accuracy,
    used_bytes: u64,
    types: Vec<SavedRow>,
    holders: Vec<SavedRow>,
    #[serde(default)]
    notes: Vec<String>,
}

/// A type or a holder.
#[derive(Deserialize)]
struct SavedRow {
    name: Option<String>,
    size: Option<u64>,
    bytes: u64,
    blocks: u64,
    #[serde(default)]
    path: Vec<String>,
}

pub struct CensusDiff {
    pub before: SavedCensus,
    pub after: SavedCensus,
    pub top: Option<usize>,
}

struct Row<'a> {
    /// As the later census has it, if it does.
    saved: &'a SavedRow,
    size_class: Option<u64>,
    bytes: Change,
    blocks: [u64; 2],
}

impl SavedCensus {
    pub fn parse(saved: &[u8]) -> Result<Self> {
        let census: Self = serde_json::from_str(&encoding_rs::UTF_8.decode(saved).0)?;
        ensure!(
            census.schema == heap::SCHEMA,
            "its schema is {}, of a newer gcprobe",
            census.schema
        );
        Ok(census)
    }

    fn level(&self, bytes: u64) -> Rate {
        Rate { value: bytes as f64, accuracy: self.accuracy }
    }
}

impl Row<'_> {
    fn label(&self) -> String {
        let size = self.size_class.map(|bytes| show::bytes(bytes as f64));
        match (&self.saved.name, size) {
            _ if !self.saved.path.is_empty() => self.saved.path.join(" -> "),
            (Some(name), Some(size)) => format!("{name} ({size})"),
            (name, size) => name.clone().or(size).unwrap_or_default(),
        }
    }
}

impl CensusDiff {
    pub fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        match format {
            Format::Text => self.write_text(out),
            Format::Json => write_document(&self.to_json(), out),
            _ => bail!("a diff of censuses can be text or json; choose one with --format"),
        }
    }

    pub fn total(&self) -> Change {
        let [before, after] = [&self.before, &self.after].map(|it| it.level(it.used_bytes));
        Change { before, after, per: "" }
    }

    /// `The heap in use went from 20 MiB to 30 MiB (+50%)`
    pub fn headline(&self) -> String {
        let total = self.total();
        let [before, after] = total.texts(Metric::Live);
        format!("The heap in use went from {before} to {after} ({})", total.growth_text())
    }

    /// Those that changed, the largest change first. A name that has several rows in one census,
    /// as each of Boehm's kinds does, is matched by size class too.
    fn rows<'a>(&'a self, list: fn(&SavedCensus) -> &[SavedRow]) -> Vec<Row<'a>> {
        let sides = [list(&self.before), list(&self.after)];
        let mut repeats = BTreeMap::<_, [usize; 2]>::new();
        for (side, rows) in sides.into_iter().enumerate() {
            rows.iter().for_each(|row| repeats.entry(&row.name).or_default()[side] += 1);
        }
        let mut matched = BTreeMap::new();
        for (side, rows) in sides.into_iter().enumerate() {
            for row in rows {
                let is_unique = row.name.is_some() && repeats[&row.name].iter().all(|&it| it < 2);
                let size_class = row.size.filter(|_| !is_unique).map(heap::size_class);
                let (saved, bytes, blocks) =
                    matched.entry((&row.name, size_class)).or_insert((row, [0_u64; 2], [0_u64; 2]));
                *saved = row;
                bytes[side] = bytes[side].saturating_add(row.bytes);
                blocks[side] = blocks[side].saturating_add(row.blocks);
            }
        }
        let mut rows =
            Vec::from_iter(matched.into_iter().map(|((_, size_class), (saved, bytes, blocks))| {
                let (before, after) = (self.before.level(bytes[0]), self.after.level(bytes[1]));
                Row { saved, size_class, bytes: Change { before, after, per: "" }, blocks }
            }));
        rows.retain(|row| row.bytes.difference() != 0.0);
        rows.sort_by(|a, b| b.bytes.difference().abs().total_cmp(&a.bytes.difference().abs()));
        rows
    }

    fn lists(&self) -> [(&'static str, Vec<Row<'_>>); 2] {
        [("holder", self.rows(|it| &it.holders)), ("type", self.rows(|it| &it.types))]
    }

    fn write_text(&self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{}.", self.headline())?;
        if self.before.pid != self.after.pid {
            writeln!(out, "These are two processes: {} and {}.", self.before.pid, self.after.pid)?;
        }
        let shown = self.top.unwrap_or(USUAL_ROWS);
        for (noun, rows) in self.lists() {
            writeln!(out, "\nBy {noun}, largest change first")?;
            let mut table = text::new_table(noun);
            for row in rows.iter().take(shown) {
                table.row(text::cells(Metric::Live, row.bytes, &row.label()));
            }
            if rows.is_empty() { writeln!(out, "  none") } else { table.write(out) }?;
            if shown < rows.len() {
                writeln!(out, "  … and {} more; --top N shows them", rows.len() - shown)?;
            }
        }
        let notes =
            indexmap::IndexSet::<_>::from_iter(self.before.notes.iter().chain(&self.after.notes));
        if !notes.is_empty() {
            writeln!(out, "\nNotes")?;
        }
        notes.iter().try_for_each(|note| writeln!(out, "  {}", show::text(note)))?;
        if self.total().accuracy() != Accuracy::Exact {
            writeln!(out, "\n{}", words::LEGEND)?;
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let mut document = json!({"schema": heap::SCHEMA, "total": change(self.total())});
        for (noun, rows) in self.lists() {
            let rows = rows.iter().take(self.top.unwrap_or(usize::MAX)).map(|row| {
                let mut value = change(row.bytes);
                value["name"] = json!(row.saved.name);
                value["blocks_before"] = json!(row.blocks[0]);
                value["blocks_after"] = json!(row.blocks[1]);
                match row.saved.size {
                    Some(size) => value["size"] = json!(size),
                    None => value["path"] = json!(row.saved.path),
                }
                value
            });
            document[format!("{noun}s")] = rows.collect();
        }
        document
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn census(types: &[(Option<&str>, u64, u64)]) -> SavedCensus {
        let row =
            |&(name, size, bytes)| json!({"name": name, "size": size, "bytes": bytes, "blocks": 1});
        let types = Vec::from_iter(types.iter().map(row));
        let saved = json!({
            "schema": 1, "pid": 7, "accuracy": "exact", "used_bytes": 0, "types": types, "holders": [],
        });
        SavedCensus::parse(format!("\u{feff}{saved}\r\n").as_bytes()).unwrap()
    }

    #[test]
    fn a_class_is_matched_whatever_its_largest_object_and_a_kind_by_its_size() {
        let (array, atomic) = (Some("byte[]"), Some("atomic"));
        let before =
            census(&[(array, 64, 100), (atomic, 16, 50), (atomic, 32, 9), (None, 4100, 5)]);
        let after = census(&[(array, 9000, 900), (atomic, 16, 20), (None, 4200, 5), (None, 48, 1)]);
        let diff = CensusDiff { before, after, top: None };
        let rows = diff.rows(|it| &it.types);
        let changes = Vec::from_iter(rows.iter().map(|row| (row.label(), row.bytes.difference())));
        let expected =
            [("byte[]", 800.0), ("atomic (16 B)", -30.0), ("atomic (32 B)", -9.0), ("48 B", 1.0)];
        assert_eq!(changes, expected.map(|(label, by)| (label.to_owned(), by)));
    }

    #[test]
    fn the_changes_of_any_two_censuses_add_up() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..500 {
            let [before, after] = [(); 2].map(|()| {
                let name = |it: usize| [None, Some("a"), Some("b"), Some("c")][it];
                let length = random.usize(..6);
                let row = |_| {
                    (name(random.usize(..4)), random.u64(..) >> random.u32(..64), random.u64(..99))
                };
                census(&Vec::from_iter((0..length).map(row)))
            });
            let sum = |it: &SavedCensus| it.types.iter().map(|row| row.bytes as f64).sum::<f64>();
            let (grown, diff) =
                (sum(&after) - sum(&before), CensusDiff { before, after, top: None });
            let rows = diff.rows(|it| &it.types);
            assert_eq!(rows.iter().map(|row| row.bytes.difference()).sum::<f64>(), grown);
        }
    }
}

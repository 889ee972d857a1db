//! A census for people: what stands out, then holders and types.

use std::fmt::{self, Write};

use super::census::{Census, HeapTotal, TypeTotal};
use crate::show;

/// Free memory is worth a sentence from this size on, if it is also this share of all that is resident.
const NOTABLE_BYTES: u64 = 4 << 20;
const NOTABLE_SHARE: f64 = 0.2;
/// Nearly every program loses a few blocks.
const NOTABLE_LEAK_BYTES: u64 = 64 << 10;
/// Of the blocks that change during a reading, fewer than one in this many escape the second look.
const DOUBTFUL_SHARE: u64 = 20;

impl Census {
    /// With this many holders and types at most.
    pub fn text(&self, rows: usize) -> String {
        let mut out = String::new();
        // Writing to a string can't fail.
        _ = self.write(rows, &mut out);
        out
    }

    fn write(&self, rows: usize, out: &mut String) -> fmt::Result {
        writeln!(out, "pid {}: {}", self.pid, show::text(&show::short_command(&self.command)))?;
        if let Some(bytes) = self.rss_bytes {
            writeln!(out, "  {} resident", show::bytes(bytes as f64))?;
        }
        for heap in &self.heaps {
            let free = heap.free_bytes.map(|bytes| format!(", {} free", self.bytes(bytes)));
            let (used, free) = (self.bytes(heap.used_bytes), free.unwrap_or_default());
            writeln!(out, "  {}: {used} in use{free}", heap.name)?;
        }
        writeln!(out)?;
        for sentence in
            self.heaps.iter().flat_map(|heap| self.free_memory(heap)).chain(self.unreachable())
        {
            writeln!(out, "{}\n", show::text(&sentence))?;
        }

        writeln!(out, "Holders\n  {:>10}  {:>5}  {:>7}  path", "bytes", "share", "blocks")?;
        for holder in self.holders.iter().take(rows) {
            let figures = self.figures(holder.bytes, holder.blocks);
            writeln!(out, "  {figures}  {}", show::text(&holder.path.join(" -> ")))?;
        }
        self.write_rest(self.holders.iter().skip(rows).map(|it| (it.bytes, it.blocks)), out)?;

        writeln!(
            out,
            "\nTypes\n  {:>10}  {:>5}  {:>7}  unreachable  type",
            "bytes", "share", "blocks"
        )?;
        for row in self.types.iter().take(rows) {
            let lost =
                row.unreachable_bytes.filter(|&bytes| bytes > 0).map(|bytes| self.bytes(bytes));
            let figures = self.figures(row.bytes, row.blocks);
            writeln!(
                out,
                "  {figures}  {:>11}  {}",
                lost.unwrap_or_default(),
                show::text(&row.label)
            )?;
        }
        self.write_rest(self.types.iter().skip(rows).map(|it| (it.bytes, it.blocks)), out)?;

        if !self.notes.is_empty() {
            writeln!(out, "\nNotes")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "  {}", show::text(note)))
    }

    fn bytes(&self, bytes: u64) -> String {
        show::marked(self.accuracy, show::bytes(bytes as f64))
    }

    fn share(&self, part: u64, whole: u64) -> String {
        format!("{}{}", show::share_mark(self.accuracy), show::percent(show::ratio(part, whole)))
    }

    fn figures(&self, bytes: u64, blocks: u64) -> String {
        let blocks = show::marked(self.accuracy, show::count(blocks as f64));
        format!("{:>10}  {:>5}  {blocks:>7}", self.bytes(bytes), self.share(bytes, self.used_bytes))
    }

    fn write_rest(&self, rest: impl Iterator<Item = (u64, u64)>, out: &mut String) -> fmt::Result {
        match rest.fold((0, 0, 0), |sum, row| (sum.0 + 1, sum.1 + row.0, sum.2 + row.1)) {
            (0, ..) => Ok(()),
            (rows, bytes, blocks) => {
                writeln!(out, "  {}  ({} more)", self.figures(bytes, blocks), show::whole(rows))
            }
        }
    }

    fn free_memory(&self, heap: &HeapTotal) -> Vec<String> {
        let resident = self.rss_bytes.unwrap_or(heap.used_bytes + heap.free_bytes.unwrap_or(0));
        let notable = |bytes: u64| {
            (bytes >= NOTABLE_BYTES && show::ratio(bytes, resident) >= NOTABLE_SHARE).then(|| {
                format!(
                    "{}, {} of resident memory, is free",
                    self.bytes(bytes),
                    self.share(bytes, resident)
                )
            })
        };
        let holes = notable(heap.fragmented_bytes).map(|amount| {
            format!(
                "Fragmentation: {amount}, but {} keeps it, because it lies in {} among blocks that are \
                 still in use. This fragmentation is no leak. {}",
                heap.name,
                show::counted(heap.holes, "hole"),
                heap.advice.holes
            )
        });
        let spare = notable(heap.spare_bytes).map(|amount| {
            format!(
                "Not given back: {amount}, and {} keeps it for later. {}",
                heap.name, heap.advice.spare
            )
        });
        holes.into_iter().chain(spare).collect()
    }

    fn unreachable(&self) -> Vec<String> {
        let lost = |row: &&TypeTotal| row.unreachable_bytes.unwrap_or(0);
        let sentence = |is_collected: bool| {
            let rows = self.types.iter().filter(|row| row.is_collected == is_collected);
            let (bytes, worst) = (rows.clone().map(|row| lost(&row)).sum(), rows.max_by_key(lost)?);
            let (all, most) = (self.bytes(bytes), self.bytes(lost(&worst)));
            (bytes >= NOTABLE_LEAK_BYTES.max(self.changed_bytes / DOUBTFUL_SHARE)).then(|| match is_collected {
                true => format!("Garbage: {all} is unreachable or unallocated, and the collector will use it again."),
                false => format!(
                    "Unreachable: nothing points to {all}, so it has probably leaked; {most} of it is in \
                     blocks of {}. `gcprobe top --pid {}` shows who allocates them.",
                    worst.label, self.pid
                ),
            })
        };
        [false, true].into_iter().filter_map(sentence).collect()
    }
}

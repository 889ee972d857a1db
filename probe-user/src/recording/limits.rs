//! What a recording may hold. A few bytes can stand for gigabytes, by compression and because names
//! are given once and used often. So besides each count, what it all unfolds to is limited.

use anyhow::{Result, ensure};
use prost::encoding;
use rustc_hash::FxHashSet;

use crate::profile::{Catalog, Frame, SECOND_NS, Stack, Tick};

pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// A capture unwinds 256 frames, and each may have 64 functions inlined.
const MAX_STACK_FRAMES: usize = 20_000;
const MAX_ROWS_IN_TICK: usize = 2_000_000;
const MAX_TIME_NS: u64 = 100 * 365 * 86_400 * SECOND_NS;
const MAX_TICK_MEMORY_BYTES: u64 = 512 << 20;
/// Names are kept to the end, however many frames bring them.
const MAX_NAME_BYTES: u64 = 1 << 30;
/// Any file may unfold to the first, and to the second more for each of its bytes.
const FREE_BYTES: u64 = 64 << 20;
const BYTES_FOR_EACH_STORED: u64 = 100_000;
/// What a row or a frame takes in memory or in a report, besides its names and lists.
const ROW_BYTES: u64 = 256;
/// A number of one byte becomes eight as it is decoded, and eight again in the model.
const DECODED_FACTOR: u64 = 16;

#[derive(Default)]
pub struct Limits {
    unfolded_bytes: u64,
    name_bytes: u64,
    pids: FxHashSet<u32>,
}

impl Limits {
    /// `stored_bytes` is the length of the file so far.
    pub fn check_message(&mut self, mut message: &[u8], stored_bytes: u64) -> Result<()> {
        let (length, mut rows) = (message.len() as u64, 0);
        while !message.is_empty() {
            let (tag, wire_type) = encoding::decode_key(&mut message)?;
            encoding::skip_field(wire_type, tag, &mut message, Default::default())?;
            rows += 1;
            check_rows(rows)?;
        }
        let bytes = rows as u64 * ROW_BYTES + length * DECODED_FACTOR;
        ensure!(
            bytes <= MAX_TICK_MEMORY_BYTES,
            "it would take more memory than the limit of 512 MiB"
        );
        self.unfold(bytes, stored_bytes)
    }

    /// `catalog` has the tick's names, and the tick has been checked against it.
    pub fn check_tick(&mut self, tick: &Tick, catalog: &Catalog, stored_bytes: u64) -> Result<()> {
        let names = &tick.new_names;
        ensure!(tick.end_ns() <= MAX_TIME_NS, "its time is past the limit of 100 years");
        let deepest = names.stacks.iter().map(|stack| stack.frames.len()).max().unwrap_or(0);
        ensure!(
            deepest <= MAX_STACK_FRAMES,
            "a stack has {deepest} frames, past the limit of {MAX_STACK_FRAMES}"
        );
        let lists = names.stacks.iter().map(|stack| size_of_val(&*stack.frames) as u64);
        let entries =
            names.frames.len() + names.stacks.len() + names.sites.len() + names.keys.len();
        self.keep(lists.sum::<u64>() + 64 * entries as u64)?;

        // A report writes a site's stack out, and a stack's frames.
        let stacks = names.stacks.iter().chain(names.sites.iter().map(|it| &catalog[it.stack]));
        let written =
            |stack: &Stack| stack.frames.iter().map(|&it| frame_bytes(&catalog[it])).sum();
        for bytes in stacks.map(written).chain(names.frames.iter().map(frame_bytes)) {
            self.unfold(bytes, stored_bytes)?;
        }
        let new_processes = tick.processes.iter().filter(|it| self.pids.insert(it.pid));
        let vitals = tick.processes.iter().map(|it| &it.vitals);
        let texts = (new_processes.map(|it| &it.command))
            .chain(tick.processes.iter().flat_map(|it| &it.new_threads).map(|(_, name)| name))
            .chain(vitals.clone().flat_map(|it| &it.unseen).flat_map(|it| [&it.what, &it.why]))
            .chain(vitals.flat_map(|it| &it.limits).map(|it| &it.name))
            .chain(tick.collections.iter().flat_map(|it| it.kind.iter().chain(&it.cause)))
            .chain(tick.collections.iter().flat_map(|it| &it.phases).map(|it| &it.name))
            .chain(tick.lookups.iter().flat_map(|it| &it.keys).map(|&(key, _)| &catalog[key].name))
            .chain(names.sites.iter().flat_map(|it| it.type_name.iter().chain([&it.api])));
        let bytes = texts.map(|text| text.len() as u64).sum();
        self.unfold(bytes, stored_bytes)
    }

    pub fn check_text(&mut self, text: &str) -> Result<()> {
        let length = text.len();
        ensure!(length <= MAX_TEXT_BYTES, "a name has {length} bytes, past the limit of 1 MiB");
        self.keep(64 + length as u64)
    }

    fn keep(&mut self, bytes: u64) -> Result<()> {
        self.name_bytes += bytes;
        ensure!(self.name_bytes <= MAX_NAME_BYTES, "the names exceed the limit of 1 GiB");
        Ok(())
    }

    fn unfold(&mut self, bytes: u64, stored_bytes: u64) -> Result<()> {
        self.unfolded_bytes = self.unfolded_bytes.saturating_add(bytes);
        ensure!(
            self.unfolded_bytes <= FREE_BYTES + stored_bytes * BYTES_FOR_EACH_STORED,
            "it unfolds past the limit of 64 MiB and {BYTES_FOR_EACH_STORED} times the file's size"
        );
        Ok(())
    }
}

fn frame_bytes(frame: &Frame) -> u64 {
    let names = [&frame.function].into_iter().chain(&frame.file).chain(&frame.module);
    ROW_BYTES + names.map(|name| name.len() as u64).sum::<u64>()
}

pub fn check_rows(rows: usize) -> Result<()> {
    ensure!(rows <= MAX_ROWS_IN_TICK, "it has {rows} rows, past the limit of {MAX_ROWS_IN_TICK}");
    Ok(())
}

/// As much of a text as a reader takes.
pub fn fitted(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

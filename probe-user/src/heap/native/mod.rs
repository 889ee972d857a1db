//! A census of heaps whose blocks stay in place. Any word may be a pointer, unless a language knows better.

mod bits;
mod blocks;
mod epoll;
mod garbage;
mod links;
mod looks;
mod mark;
mod marker;
mod paths;
mod roots;
mod suspects;
#[cfg(test)]
mod tests;
mod threads;
mod types;
mod vtables;

use std::{cmp::Reverse, ops::Range};

use anyhow::Result;

use self::{
    looks::{Reader, Reading, Subject},
    roots::Rank,
    threads::{Thread, threads_of},
};
use super::{
    census::{Census, HeapTotal, SCHEMA},
    images::Images,
    memory::Memory,
    regions::writable_mappings,
    support::Heaps,
};
use crate::{profile::Accuracy, show, target::Process};

/// Memory outside the heaps gets a note from this size on, if it is a third of all.
const NOTABLE_OUTSIDE_BYTES: u64 = 16 << 20;

struct Live<'a> {
    process: &'a Process,
    cpu_ns: Option<u64>,
}

impl Subject for Live<'_> {
    fn mappings(&self) -> Result<Vec<Range<u64>>> {
        Ok(writable_mappings(self.process)?)
    }

    fn threads(&self) -> Vec<Thread> {
        threads_of(self.process)
    }

    fn epoll_data(&self) -> Vec<u64> {
        epoll::event_data(self.process)
    }

    /// The clock of a thread that is on a CPU moves only at the scheduler's ticks.
    fn has_run(&self) -> bool {
        self.threads().iter().any(|thread| thread.is_running)
            || self.cpu_ns.is_none()
            || self.process.cpu_ns() != self.cpu_ns
    }
}

pub fn census<'a>(
    process: &Process,
    images: &'a Images,
    memory: &mut Memory,
    heaps: Heaps<'a>,
) -> Result<Census> {
    let (rss_bytes, subject) = (process.rss_bytes(), &Live { process, cpu_ns: process.cpu_ns() });
    let (anonymous, Heaps { allocators, language, unread }) = (process.anonymous_bytes(), heaps);
    let Reading { mut surveys, mut types, holders, has_run, garbage, doubts } =
        Reader { subject, images, allocators: &allocators }.read(memory, language)?;
    surveys.iter_mut().take(1).for_each(|own| own.used_bytes += garbage.newer_bytes);

    // Without all of its pointers, what is held would look as if it had leaked.
    let mut blind_spots = Vec::from_iter(unread.iter().map(|it| format!("Left out: {it}.")));
    if memory.has_met_swap && anonymous.is_none_or(|(_, swapped)| swapped > 0) {
        blind_spots.push(
            "Some of its memory is in swap, and was left there, so blocks may be missing.".into(),
        );
    }
    let is_whole = blind_spots.is_empty();
    let mut notes = blind_spots;
    if !is_whole {
        notes.push("What was not read may hold any block, so none is called unreachable.".into());
        types.iter_mut().for_each(|row| row.unreachable_bytes = None);
    }
    let mut totals = Vec::new();
    for (allocator, survey) in allocators.iter().zip(&surveys) {
        if survey.breaks > 0 {
            notes.push(format!(
                "{}'s heap made no sense in {}, where it {}. {} was passed over, and counts as in use.",
                allocator.name(),
                show::counted(survey.breaks, "place"),
                if has_run { "changed during the reading or is corrupt" } else { "may be corrupt" },
                show::bytes(survey.skipped_bytes as f64),
            ));
        }
        totals.push(HeapTotal {
            name: allocator.name(),
            used_bytes: survey.used_bytes,
            free_bytes: Some(survey.free_bytes),
            fragmented_bytes: survey.hole_bytes,
            spare_bytes: survey.spare_bytes,
            holes: survey.holes,
            advice: allocator.advice(),
        });
    }
    totals.retain(|heap| heap.used_bytes > 0 || heap.free_bytes > Some(0));
    totals.sort_by_key(|heap| Reverse(heap.used_bytes));
    notes.extend(doubts);
    if has_run {
        notes.push("It ran while it was read, so the figures are estimates (~).".into());
    }
    let accuracy = if notes.is_empty() { Accuracy::Exact } else { Accuracy::Estimate };
    notes.extend(garbage.notes());
    notes.extend(
        anonymous.and_then(|(resident, _)| outside(resident, &totals)).filter(|_| is_whole),
    );
    let changed = holders.iter().find(|holder| holder.name == Rank::Moving.name());
    Ok(Census {
        schema: SCHEMA,
        pid: process.pid,
        accuracy,
        rss_bytes,
        used_bytes: totals.iter().map(|heap| heap.used_bytes).sum(),
        free_bytes: totals.iter().map(|heap| heap.free_bytes).sum(),
        unreachable_bytes: is_whole.then(|| {
            types.iter().filter_map(|row| row.unreachable_bytes).sum::<u64>()
                + garbage.untyped_bytes()
        }),
        changed_bytes: changed.map_or(0, |holder| holder.bytes),
        heaps: totals,
        types,
        holders,
        notes,
        command: process.command.clone(),
    })
}

/// Without this, a small heap would seem to clear a process that keeps its data elsewhere.
fn outside(anonymous_bytes: u64, heaps: &[HeapTotal]) -> Option<String> {
    let inside = heaps.iter().map(|it| it.used_bytes + it.fragmented_bytes + it.spare_bytes).sum();
    let bytes = anonymous_bytes.saturating_sub(inside);
    (bytes >= NOTABLE_OUTSIDE_BYTES.max(anonymous_bytes / 3)).then(|| {
        format!(
            "≥{} of its own resident memory is in no heap above: it is variables, stacks, or what \
             the program maps for itself.",
            show::bytes(bytes as f64)
        )
    })
}

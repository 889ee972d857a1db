//! Go's allocator. Each span is a row of slots of one size, and `mheap_.allspans` lists them all.

use std::ops::Range;

use anyhow::{Context, Result};

use super::Slice;
use crate::heap::{
    allocator::{Advice, Allocator, Block, Collected, Found, Kind, Survey},
    memory::{Memory, PAGE},
    regions::Ranges,
};

const PAGE_BYTES: u64 = 8192;
const ARENA_BYTES: u64 = 64 << 20;
/// `allspans` starts with room for this many.
const LEAST_CAPACITY: u64 = 8192;
const MAX_SPANS: u64 = 1 << 25;
const MAX_SLOTS: u64 = 1024;
/// How many spans must fit a layout.
const SAMPLED_SPANS: u64 = 64;
const MAX_TRIES: usize = 3;
const ATOMIC: Kind = Kind { collected: Some(Collected::AtomicSlot), ..Kind::SLOT };

// A span's states. The manual ones are stacks and the collector's buffers.
const DEAD: u8 = 0;
const IN_USE: u8 = 1;
const MANUAL: u8 = 2;

// Words of `mspan`.
const START: usize = 3;
const PAGES: usize = 4;
const FREE_INDEX: usize = 6;

#[derive(Clone, Copy)]
struct Layout {
    /// Whether `freeindex` and `nelems` have 16 bits each, and not a word.
    is_packed: bool,
    bits: usize,
    /// The word with `allocCount`, `spanclass` and `state`. `elemsize` is the next.
    counts: usize,
}

/// From 1.22 on, in 1.21, and before.
const LAYOUTS: [Layout; 3] = [
    Layout { is_packed: true, bits: 8, counts: 12 },
    Layout { is_packed: false, bits: 9, counts: 13 },
    Layout { is_packed: false, bits: 9, counts: 12 },
];

pub struct Spans {
    /// The address of `allspans`.
    list: u64,
    layout: Layout,
}

struct Span {
    range: Range<u64>,
    state: u8,
    slot_bytes: u64,
    slots: u64,
    used: u64,
    /// The slots before this one are in use, and from it on those that have their bit set.
    free_index: u64,
    bits: u64,
    kind: Kind,
}

/// A bit for each slot of a span.
type Used = [u64; MAX_SLOTS as usize / 64];

impl Layout {
    /// `None` if it makes no sense.
    fn span(self, memory: &mut Memory, writable: &Ranges, address: u64) -> Option<Span> {
        let words: [u64; 15] = memory.words(address);
        let [low, high, class, state, ..] = words[self.counts].to_le_bytes();
        let (start, bytes) = (words[START], words[PAGES].checked_mul(PAGE_BYTES)?);
        let (free_index, slots) = match (self.is_packed, words[FREE_INDEX]) {
            (true, both) => (both & 0xffff, both >> 16 & 0xffff),
            (false, index) => (index, words[FREE_INDEX + 1]),
        };
        let (slot_bytes, used) = (words[self.counts + 1], u16::from_le_bytes([low, high]).into());
        let is_placed =
            start.is_multiple_of(PAGE_BYTES) && bytes > 0 && writable.holds(start, bytes);
        let is_sound = match state {
            DEAD => true,
            MANUAL => is_placed,
            IN_USE => {
                is_placed
                    && (1..=MAX_SLOTS).contains(&slots)
                    && (8..=bytes / slots).contains(&slot_bytes)
                    && slot_bytes.is_multiple_of(8)
                    && slot_bytes * slots > bytes / 2
                    && free_index.max(used) <= slots
            }
            _ => false,
        };
        // The lowest bit of its class says that its objects have no pointers.
        let kind = if class & 1 == 1 { ATOMIC } else { Kind::SLOT };
        let (range, bits) = (start..start.saturating_add(bytes), words[self.bits]);
        is_sound.then_some(Span { range, state, slot_bytes, slots, used, free_index, bits, kind })
    }
}

impl Span {
    /// `None` unless they are as many as it has counted.
    fn used_slots(&self, memory: &mut Memory) -> Option<Used> {
        let mut used = Used::default();
        for (word, first) in used.iter_mut().zip((0..self.slots).step_by(64)) {
            let below =
                |end: u64| u64::MAX.unbounded_shr(64 - end.saturating_sub(first).min(64) as u32);
            let is_full = self.used == self.slots;
            let bits =
                if is_full { u64::MAX } else { memory.word(self.bits.wrapping_add(first / 8)) };
            *word = (bits | below(self.free_index)) & below(self.slots);
        }
        // An allocation moves the index a moment before it counts.
        let count: u32 = used.iter().map(|word| word.count_ones()).sum();
        (self.used.abs_diff(count.into()) <= 1).then_some(used)
    }
}

impl Spans {
    pub fn find(memory: &mut Memory, slices: &[Slice], writable: &Ranges) -> Result<Self> {
        let lists = slices.iter().filter(|it| {
            it.capacity >= LEAST_CAPACITY && it.start.is_multiple_of(PAGE) && it.length <= MAX_SPANS
        });
        let mut found =
            lists.flat_map(|list| LAYOUTS.map(|layout| (list, layout))).filter(|(list, layout)| {
                let sampled = list.length.min(SAMPLED_SPANS);
                let states = Vec::from_iter((0..sampled).filter_map(|index| {
                    let address = list.item(memory, index * list.length / sampled);
                    Some(layout.span(memory, writable, address)?.state)
                }));
                // One may be changing.
                states.len() as u64 * 8 >= sampled * 7
                    && states.iter().filter(|&&it| it == IN_USE).count() >= 2
            });
        let (list, layout) = found.next().context("its list of spans has an unknown layout")?;
        Ok(Self { list: list.address, layout })
    }

    /// The address of each `mspan`.
    fn listed(&self, memory: &mut Memory) -> Vec<u64> {
        let mut spans = Vec::new();
        for _ in 0..MAX_TRIES {
            let [start, length] = memory.words(self.list);
            spans.clear();
            memory.scan(start..start.saturating_add(8 * length.min(MAX_SPANS)), |_, words| {
                spans.extend(words);
            });
            // A list that grows is moved, and the old one unmapped.
            memory.refresh();
            if memory.word(self.list) == start {
                break;
            }
        }
        spans
    }
}

impl Allocator for Spans {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn advice(&self) -> Advice {
        Advice {
            holes: "New objects of the same sizes will fill them. A lower GOGC or GOMEMLIMIT leaves fewer.",
            spare: "It gives back slowly what it does not need; a lower GOGC or GOMEMLIMIT makes it keep less.",
        }
    }

    fn walk(&self, memory: &mut Memory, writable: &Ranges, found: &mut Found) -> Result<Survey> {
        let (mut survey, mut spans) = (Survey::default(), Vec::new());
        for address in self.listed(memory) {
            let read = |memory: &mut Memory| {
                let span = self.layout.span(memory, writable, address)?;
                let used = if span.state == IN_USE {
                    span.used_slots(memory)
                } else {
                    Some(Used::default())
                };
                Some((span, used))
            };
            let mut latest = read(memory);
            if !matches!(latest, Some((_, Some(_)))) {
                memory.refresh();
                latest = read(memory);
            }
            // One that is being swept counts as full: only what is reached counts as live.
            match latest {
                Some((span, _)) if span.state == DEAD => {}
                Some((span, used)) => {
                    let is_full = used.is_none() || span.used == span.slots;
                    spans.push((span, used.filter(|_| !is_full).map(Box::new)));
                }
                None => survey.count_break(0),
            }
        }
        spans.sort_unstable_by_key(|(span, _)| span.range.start);
        // Pages that were freed and used again during the walk are in two spans.
        spans.dedup_by(|(next, _), (kept, _)| next.range.start < kept.range.end);
        for (span, used) in &spans {
            let Range { start, end } = span.range;
            survey.claim(start - start % ARENA_BYTES..end.next_multiple_of(ARENA_BYTES));
            let (bytes, kind) = (span.slot_bytes, span.kind);
            for index in 0..if span.state == IN_USE { span.slots } else { 0 } {
                if used.as_ref().is_none_or(|it| it[index as usize / 64] >> (index % 64) & 1 == 1) {
                    found(memory, Block { start: start + index * bytes, bytes, kind });
                    survey.used_bytes += bytes;
                } else {
                    survey.count_free_slots(1, bytes);
                }
            }
        }
        let taken = Ranges::from_iter(spans.into_iter().map(|(span, _)| span.range));
        for range in Ranges::from_iter(survey.own.clone()).without(&taken).iter() {
            survey.spare_bytes += memory.resident_bytes(range.clone());
        }
        survey.free_bytes += survey.spare_bytes;
        Ok(survey)
    }
}

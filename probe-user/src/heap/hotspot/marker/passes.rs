//! Passes over the slots, rank by rank, until one fits between two collections.

use std::ops::Range;

use super::{Age, Marker, Slot, Stop};
use crate::{
    heap::{
        graph::{gray::Entry, paths::Step, tally::Tally},
        hotspot::roots::{Rank, Site},
    },
    show::ratio,
};

/// The last pass goes on through collections. It comes after so many, or so many that found little.
const MAX_PASSES: u32 = 32;
const MAX_FUTILE_PASSES: u32 = 8;
const FUTILE_OBJECTS: u64 = 1 << 17;
/// In the first few, a collection also ends the reading of old objects.
const DEFERRING_PASSES: u32 = 4;
/// It gives up after so many collections.
const MAX_PIECES: u32 = 48;
/// What it read of young objects stands for at most so many times as much.
const MAX_SCALE: f64 = 20.0;

/// The young objects that a pass has counted.
#[derive(Default)]
struct Young {
    whole: Tally,
    /// Behind slots that lead to more than can be read between two collections.
    sampled: Tally,
}

impl Marker<'_> {
    pub(super) fn run(&mut self) -> Result<(), Stop> {
        let (mut young, mut futile) = (Young::default(), 0);
        for passes in 1.. {
            let (is_last, before) =
                (passes == MAX_PASSES || futile == MAX_FUTILE_PASSES, self.old_objects);
            if self.pass(&mut young, is_last, passes <= DEFERRING_PASSES && !is_last)? {
                log::debug!("heap: {passes} passes, {} young bytes", young.whole.bytes());
                break;
            }
            futile +=
                u32::from(passes > DEFERRING_PASSES && self.old_objects - before < FUTILE_OBJECTS);
        }
        self.doubts.lost += self.lost_in_pass;
        // Samples stand for the rest of what survived the last collection. Pieces may overlap, but
        // can't add up to more than the young generation has.
        let unread_bytes = self.spaces.survivor_bytes.saturating_sub(young.whole.bytes());
        let scale = ratio(unread_bytes, young.sampled.bytes()).clamp(1.0, MAX_SCALE);
        young.whole.absorb(&mut young.sampled, scale);
        let share = ratio(self.spaces.young_bytes, young.whole.bytes()).min(1.0);
        self.old.tally.absorb(&mut young.whole, if self.doubts.is_in_pieces { share } else { 1.0 });
        Ok(())
    }

    /// Says whether it came to its end.
    fn pass(&mut self, young: &mut Young, is_last: bool, may_defer: bool) -> Result<bool, Stop> {
        young.whole.clear();
        self.lost_in_pass = 0;
        self.has_collected()?;
        for slots in &mut self.slots {
            slots.retain(|slot| !matches!(slot.site, Site::Done));
        }
        let (mut began, mut pieces) = (self.watch.epoch, 0);
        self.mark_barriers();
        // A collection may promote what a nearer root holds, which must then get there first.
        let defers_after = may_defer.then_some(began);
        for rank in 0..Rank::COUNT {
            self.old.gray.restart_breadth_first();
            if self.slots[rank].is_empty() && !self.read_old(rank, defers_after)? {
                return Ok(false);
            }
            let (mut next, mut at_once) = (0, usize::MAX);
            while next < self.slots[rank].len() {
                if self.watch.epoch != began {
                    if !is_last {
                        return Ok(false);
                    }
                    (began, pieces, self.doubts.is_in_pieces) =
                        (self.watch.epoch, pieces + 1, true);
                    self.mark_barriers();
                }
                let piece = next..next + at_once.min(self.slots[rank].len() - next);
                if self.read_young(rank, piece.clone())? {
                    young.whole.absorb(&mut self.young.tally, 1.0);
                    (next, at_once) = (piece.end, at_once.saturating_mul(2));
                } else if is_last && (at_once == 1 || pieces >= MAX_PIECES) {
                    young.sampled.absorb(&mut self.young.tally, 1.0);
                    self.doubts.is_in_pieces = true;
                    let end = if pieces >= MAX_PIECES { self.slots[rank].len() } else { piece.end };
                    self.doubts.lost += (end - next) as u64;
                    next = end;
                } else {
                    self.young.tally.clear();
                    at_once = piece.len().div_ceil(4);
                }
                if !self.read_old(rank, defers_after)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Says whether it came to its end. Once that epoch is over, the rest waits for the rank's next turn.
    fn read_old(&mut self, rank: usize, defers_after: Option<u32>) -> Result<bool, Stop> {
        loop {
            let is_over = defers_after.is_some_and(|epoch| epoch != self.watch.epoch);
            if is_over || !self.read_gray(Age::Old, defers_after.is_some())? {
                self.deferred[rank].push(std::mem::take(&mut self.old.gray));
                return Ok(false);
            }
            let Some(gray) = self.deferred[rank].pop() else { return Ok(true) };
            self.old.gray = gray;
        }
    }

    fn mark_barriers(&mut self) {
        for slot in self.slots.iter_mut().flatten() {
            if let Site::Barrier(handle) = slot.site
                && let Some(address) = self.objects.behind(handle)
            {
                if self.spaces.is_old(address) {
                    self.old.marks.insert(address);
                    slot.site = Site::MarkedBarrier(handle);
                } else {
                    self.young.marks.insert(address);
                }
            }
        }
    }

    /// Reads the young objects behind some slots. Says whether it was done before a collection.
    fn read_young(&mut self, rank: usize, slots: Range<usize>) -> Result<bool, Stop> {
        self.young.gray.restart_breadth_first();
        let mut targets = Vec::new();
        for index in slots {
            let Slot { site, mut step } = self.slots[rank][index];
            self.targets(site, step, &mut targets);
            let is_stack = matches!(site, Site::Stack(_));
            if is_stack {
                step.field = Step::GUESS;
            }
            if !is_stack && targets.iter().all(|&address| self.spaces.is_old(address)) {
                self.unconfirmed_slots.push((rank, index));
            }
            for address in targets.drain(..) {
                if matches!(site, Site::Barrier(_) | Site::MarkedBarrier(_)) {
                    let is_old = self.spaces.is_old(address);
                    if is_old { &mut self.old } else { &mut self.young }.marks.remove(address);
                }
                self.reach_from_young(Entry { address, step }, true);
            }
            if self.watch.is_due(1) && self.has_collected()? {
                return Ok(false);
            }
        }
        Ok(self.read_gray(Age::Young, true)? && !self.has_collected()?)
    }

    fn targets(&mut self, site: Site, step: Step, targets: &mut Vec<u64>) {
        let objects = &mut *self.objects;
        match site {
            Site::Handle(handle) | Site::Barrier(handle) | Site::MarkedBarrier(handle) => {
                targets.extend(objects.behind(handle));
            }
            Site::Static { mirror, offset } => {
                let field = objects.behind(mirror).map(|mirror| mirror + u64::from(offset));
                targets.extend(field.and_then(|field| objects.reference(field)));
            }
            Site::Stack(thread) => *targets = self.threads.guesses(objects, thread),
            Site::Field { object, offset_by_4 } => {
                let field = object + 4 * u64::from(offset_by_4);
                if step.field == Step::GUESS {
                    let word = objects.memory.word(field);
                    targets.extend(objects.guesses(word));
                } else {
                    targets.extend(objects.reference(field));
                }
            }
            Site::Done => {}
        }
    }
}

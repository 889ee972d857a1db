//! Notices collections, and brings the marking up to date after each.

use std::{
    mem, thread,
    time::{Duration, Instant},
};

use super::{Age, Marker, Mode, Stop};
use crate::heap::{
    graph::gray::Gray,
    hotspot::{
        collector::{Clock, Collector, Emptied, Spaces},
        roots::Site,
    },
    memory::Memory,
};

/// The clock is read after so many objects, which take a fraction of a millisecond.
const OBJECTS_A_LOOK: u32 = 1024;
const PAUSE_POLL: Duration = Duration::from_micros(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Watch<'a> {
    collector: &'a Collector,
    mode: Mode,
    clock: Clock,
    objects: u32,
    /// It goes up whenever young objects have moved.
    pub epoch: u32,
}

impl<'a> Watch<'a> {
    pub fn new(collector: &'a Collector, memory: &mut Memory, mode: Mode) -> Self {
        Self { collector, mode, clock: collector.clock(memory), objects: 0, epoch: 0 }
    }

    pub fn is_careful(&self) -> bool {
        self.mode == Mode::Careful
    }

    #[inline]
    pub fn is_due(&mut self, objects: u32) -> bool {
        self.objects += objects;
        self.objects >= OBJECTS_A_LOOK
    }

    pub fn has_changed(&self, memory: &mut Memory) -> bool {
        self.collector.clock(memory) != self.clock
    }

    fn after_pause(&self, memory: &mut Memory) -> Result<Clock, Stop> {
        let began = Instant::now();
        loop {
            match self.collector.clock(memory) {
                now if !self.is_careful() => return Ok(now),
                now if now.full_collections != self.clock.full_collections => {
                    return Err(Stop::Compacted);
                }
                now if !now.is_paused => return Ok(now),
                _ if began.elapsed() > LONGEST_PAUSE => return Err(Stop::LongPause),
                _ => thread::sleep(PAUSE_POLL),
            }
        }
    }
}

impl Marker<'_> {
    /// If young objects have moved, all that was marked of them is forgotten.
    pub(super) fn has_collected(&mut self) -> Result<bool, Stop> {
        self.watch.objects = 0;
        let epoch = self.watch.epoch;
        if self.watch.has_changed(&mut self.objects.memory) {
            self.catch_up()?;
        }
        let mut unconfirmed = mem::take(&mut self.unconfirmed);
        unconfirmed.drain(..).for_each(|entry| self.shade(Age::Old, entry, true));
        self.unconfirmed = unconfirmed;
        for (rank, index) in self.unconfirmed_slots.drain(..) {
            self.slots[rank][index].site = Site::Done;
        }
        Ok(self.watch.epoch != epoch)
    }

    /// Waits for the end of a pause, and reads which parts of the heap are old now.
    pub(super) fn catch_up(&mut self) -> Result<(), Stop> {
        let (collector, memory) = (self.watch.collector, &mut self.objects.memory);
        let now = self.watch.after_pause(memory)?;
        let collections = now.collections.wrapping_sub(self.watch.clock.collections);
        self.doubts.collections = self.doubts.collections.saturating_add(collections);
        self.watch.clock = now;
        memory.refresh();
        let spaces = collector.spaces(memory);
        let least = &mut self.doubts.least_used_bytes;
        *least = (spaces.old_bytes + spaces.young_bytes).min(*least);
        if !self.watch.is_careful() {
            self.spaces = Spaces::all_old(collector.reserved.clone());
            return Ok(());
        }
        let emptied = spaces.emptied_since(&self.spaces);
        if self.watch.epoch > 0 {
            self.doubts.promoted_bytes += spaces.old_bytes.saturating_sub(self.spaces.old_bytes);
        }
        self.spaces = spaces;
        self.watch.epoch += 1;
        self.young.marks.clear();
        self.young.gray = Gray::default();
        self.unconfirmed.clear();
        self.unconfirmed_slots.clear();
        if !emptied.is_empty() {
            self.follow_moves(&emptied);
        }
        Ok(())
    }

    /// An object that G1 has evacuated leaves its new address behind, until its region is used again.
    /// One that left none has died since it was marked, and what took its place is not known.
    fn follow_moves(&mut self, emptied: &[Emptied]) {
        log::debug!("heap: {} old regions were emptied", emptied.len());
        let Self { objects, spaces, old, deferred, slots, doubts, .. } = self;
        let mut forwardee = |address| objects.forwardee(address).filter(|&it| spaces.is_old(it));
        let mut moved = |address| {
            let region = emptied.get(emptied.partition_point(|it| it.addresses.end <= address));
            let Some(region) = region.filter(|it| it.addresses.start <= address) else {
                return Some(address);
            };
            let new = forwardee(address);
            let is_lost = u64::from(new.is_none() && !region.was_humongous);
            doubts.lost += is_lost;
            doubts.lost_to_moves += is_lost;
            new
        };
        deferred.iter_mut().flatten().chain([&mut old.gray]).for_each(|it| it.relocate(&mut moved));
        for slot in slots.iter_mut().flatten() {
            if let Site::Field { object, offset_by_4 } = slot.site {
                slot.site =
                    moved(object).map_or(Site::Done, |object| Site::Field { object, offset_by_4 });
            }
        }
        for region in emptied {
            for address in old.marks.take(region.addresses.clone()) {
                if let Some(new) = forwardee(address) {
                    old.marks.insert(new);
                }
            }
        }
    }
}

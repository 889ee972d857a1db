//! Reads marked objects, counts them, and marks what they refer to.

use super::{Age, Generation, Marker, Slot, Stop};
use crate::heap::{
    graph::{
        gray::{Entry, Slice, Work},
        paths::{Place, Step},
    },
    hotspot::{
        classes::Shape,
        objects::Object,
        roots::{Rank, Site},
    },
};

/// So many elements of an array are read at once. A smaller array is read with its header.
const SLICE_ELEMENTS: u64 = 256;
/// A virtual thread's stack is no larger than a platform thread's.
const MAX_CHUNK_WORDS: u64 = 1 << 20;

/// The object that a reference is in.
#[derive(Clone, Copy)]
struct Referrer {
    age: Age,
    address: u64,
    may_be_near: bool,
}

impl Marker<'_> {
    #[inline]
    fn generation(&mut self, age: Age) -> &mut Generation {
        if age == Age::Old { &mut self.old } else { &mut self.young }
    }

    /// Says whether it came to its end.
    pub(super) fn read_gray(&mut self, age: Age, stops_at_collection: bool) -> Result<bool, Stop> {
        while let Some(work) = self.generation(age).gray.pop() {
            let has_collected = match work {
                Work::Object(entry) => {
                    match self.object(entry).filter(|_| !self.is_left_behind(age, entry)) {
                        Some(object) => {
                            self.visit(age, object, entry.step);
                            self.watch.is_due(1) && self.has_collected()?
                        }
                        None if entry.step.field == Step::GUESS => false,
                        None => self.look_again(age, entry)?,
                    }
                }
                Work::Slice(slice) => {
                    let stop = slice.start + SLICE_ELEMENTS * self.objects.reference_bytes;
                    if stop < slice.end {
                        self.generation(age).gray.push_slice(Slice { start: stop, ..slice });
                    }
                    self.read_elements(age, Slice { end: stop.min(slice.end), ..slice }, false);
                    self.watch.is_due(SLICE_ELEMENTS as u32 / 4) && self.has_collected()?
                }
            };
            if has_collected && stops_at_collection {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn object(&mut self, Entry { address, step }: Entry) -> Option<Object> {
        match step.field {
            Step::GUESS => self.objects.guessed_at(address),
            _ => self.objects.at(address),
        }
    }

    /// A stale word on a stack may lead to garbage, and that to the copies which a collection left.
    #[inline]
    fn is_left_behind(&mut self, age: Age, entry: Entry) -> bool {
        age == Age::Young && self.objects.is_forwarded(entry.address)
    }

    /// An object without a header is being moved, or is newer than the copy of its page. Says
    /// whether there was a collection.
    #[cold]
    fn look_again(&mut self, age: Age, entry: Entry) -> Result<bool, Stop> {
        let object = self.objects.current(entry.address);
        if self.watch.has_changed(&mut self.objects.memory) && self.watch.is_careful() {
            self.doubts.lost += u64::from(!self.generation(age).gray.push(entry, false));
            return self.has_collected();
        }
        match object {
            _ if self.is_left_behind(age, entry) => {}
            Some(object) => self.visit(age, object, entry.step),
            None => {
                log::trace!("heap: no object at {:#x}", entry.address);
                self.doubts.lost += u64::from(age == Age::Old);
                self.lost_in_pass += u64::from(age == Age::Young);
                self.doubts.lost_to_moves +=
                    u64::from(age == Age::Old && self.doubts.collections > 0);
            }
        }
        Ok(false)
    }

    #[inline]
    fn visit(&mut self, age: Age, object: Object, step: Step) {
        let Object { address, class, bytes, length } = object;
        let place = self.paths.enter(step, class, bytes);
        self.generation(age).tally.count(class, place.node, bytes);
        self.old_objects += u64::from(age == Age::Old);
        let (from, shape) =
            (Referrer { age, address, may_be_near: true }, self.objects.classes[class].shape);
        // The class of a primitive type is no root, but must not lead a static field to its module.
        if matches!(shape, Shape::Mirror { .. })
            && self.paths.nodes[place.node as usize].rank < Rank::Class
        {
            return;
        }
        for index in 0..self.objects.classes[class].references.len() {
            let offset = self.objects.classes[class].references[index];
            self.follow(from, offset, place.step(offset as u32));
        }
        match shape {
            Shape::Array { header_bytes, element_log2, has_references: true } => {
                let (start, end) = (header_bytes, header_bytes + (length << element_log2));
                let slice = Slice { array: address, start, end, step: place.step(Step::UNNAMED) };
                match length <= SLICE_ELEMENTS {
                    true => self.read_elements(age, slice, true),
                    false => self.generation(age).gray.push_slice(slice),
                }
            }
            Shape::Finalizer { referent, next, .. } => {
                if self.objects.reference(address + next).is_some() {
                    self.follow(from, referent, place.step(referent as u32));
                }
            }
            Shape::StackChunk { bytes, first, .. } => {
                let first = u64::from(self.objects.memory.u32(address + first));
                for index in first..length.min(MAX_CHUNK_WORDS) {
                    self.guess(from, bytes + 8 * index, place);
                }
            }
            Shape::Plain { .. } | Shape::Array { .. } | Shape::Mirror { .. } => {}
        }
    }

    fn read_elements(&mut self, age: Age, slice: Slice, may_be_near: bool) {
        let (from, mut offset) = (Referrer { age, address: slice.array, may_be_near }, slice.start);
        while offset < slice.end {
            self.follow(from, offset, slice.step);
            offset += self.objects.reference_bytes;
        }
    }

    #[inline]
    fn follow(&mut self, from: Referrer, offset: u64, step: Step) {
        if let Some(address) = self.objects.reference(from.address + offset) {
            self.reach(from, offset, Entry { address, step });
        }
    }

    fn guess(&mut self, from: Referrer, offset: u64, place: Place) {
        let word = self.objects.memory.word(from.address + offset);
        for address in self.objects.guesses(word) {
            self.reach(from, offset, Entry { address, step: place.step(Step::GUESS) });
        }
    }

    #[inline]
    fn reach(&mut self, from: Referrer, offset: u64, entry: Entry) {
        if from.age == Age::Young {
            self.reach_from_young(entry, from.may_be_near);
        } else if self.spaces.is_old(entry.address) {
            self.shade(Age::Old, entry, from.may_be_near);
        } else {
            let slots = self.slots.iter().map(Vec::len).sum::<usize>() as u64;
            if slots >= self.room_for_slots {
                self.doubts.lost += 1;
                return;
            }
            let site = Site::Field { object: from.address, offset_by_4: (offset / 4) as u32 };
            let rank = self.paths.nodes[entry.step.from as usize].rank;
            self.slots[rank as usize].push(Slot { site, step: entry.step });
        }
    }

    #[inline]
    pub(super) fn reach_from_young(&mut self, entry: Entry, may_be_near: bool) {
        match self.spaces.is_old(entry.address) {
            true => self.unconfirmed.push(entry),
            false => self.shade(Age::Young, entry, may_be_near),
        }
    }

    #[inline]
    pub(super) fn shade(&mut self, age: Age, entry: Entry, may_be_near: bool) {
        let Generation { marks, gray, .. } = self.generation(age);
        if marks.insert(entry.address) && !gray.push(entry, may_be_near) {
            self.doubts.lost += 1;
        }
    }
}

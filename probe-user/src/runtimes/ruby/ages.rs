//! Whether a sampled Ruby object is still there, by its age: the collections that it has survived,
//! up to 3. An object that has taken its slot since is younger.

use super::heap::{Page, SMALLEST_SLOT_BYTES, page_bytes};
use crate::{
    elf::arch::trace::Path,
    runtimes::{
        Contents, HookHit, Object, ObjectReader, Sight, lifetimes::resident_word,
        ruby::objects::TYPE_MASK,
    },
    target::{Pages, Process},
};

const OLD_AGE: u64 = 3;
/// Before 3.3 the age is in two bits of the flags. Since then the lower says that it is old.
const AGE_SHIFT: u32 = 5;
/// In a page's description, the list of free slots and a link in another come before the bitmaps.
const LIST_TO_BITMAPS: u64 = 24;
/// The first is of the objects without a write barrier. The ages follow these, in two bits a slot.
const BITMAPS_BEFORE_AGES: u64 = 6;

pub struct Ages {
    pub version: [u32; 2],
    pub bias: u64,
    /// To `GC.count`.
    pub count: Path,
    /// The offset of the list of free slots in a page's description.
    pub free_list: u64,
}

impl Ages {
    fn has_age_in_flags(&self) -> bool {
        self.version < [3, 3]
    }

    /// `None` for an object that never ages, and if its page does not agree with its flags.
    fn age(&self, object: &Object, flags: u64, pages: &Pages) -> Option<u64> {
        let page_bytes = page_bytes(self.version);
        let description = resident_word(pages, object.place & !(page_bytes - 1))?;
        let bitmaps = description.wrapping_add(self.free_list + LIST_TO_BITMAPS);
        let bits = |bitmap: u64, index: u64| {
            Some(resident_word(pages, bitmap.wrapping_add(index / 64 * 8))? >> (index % 64))
        };
        let slot = object.place % page_bytes / SMALLEST_SLOT_BYTES;
        let age = match self.has_age_in_flags() {
            true => flags >> AGE_SHIFT & OLD_AGE,
            false => {
                let bitmap_bytes = page_bytes.div_ceil(64 * SMALLEST_SLOT_BYTES) * 8;
                let ages = bitmaps.wrapping_add(BITMAPS_BEFORE_AGES * bitmap_bytes);
                let is_old = flags >> AGE_SHIFT & 1 == 1;
                Some(bits(ages, 2 * slot)? & OLD_AGE).filter(|&age| (age == OLD_AGE) == is_old)?
            }
        };
        (age > 0 || bits(bitmaps, slot)? & 1 == 0).then_some(age)
    }

    fn judge(&self, object: &Object, collections: u64, pages: &Pages) -> Option<Sight> {
        let met = collections.checked_sub(object.collections).filter(|&met| met > 0)?;
        let is_first = met <= self.telling_collections();
        let gone = Some(Sight::Judged { contents: None, is_first });
        // An empty page is given back.
        let Some(mut contents) = Contents::read(pages, object.place, object.bytes) else {
            return gone.filter(|_| pages.at(object.place) == Some(crate::target::Page::Absent));
        };
        let flags = contents.words[0];
        contents.words[0] &= TYPE_MASK;
        if flags & TYPE_MASK == 0 {
            return gone;
        }
        match self.age(object, flags, pages)? {
            // The latest collection may not have marked it yet.
            age if age < (met - 1).min(OLD_AGE) => gone,
            age if age < met && is_first => Some(Sight::Unmarked),
            _ => Some(Sight::Judged { contents: Some(contents), is_first }),
        }
    }
}

impl ObjectReader for Ages {
    fn at_refill(&self, hit: &HookHit) -> Option<Object> {
        let [counts, place, collections, ..] = hit.values;
        let bytes = Page::new(counts, page_bytes(self.version))?.slot_bytes;
        (place != 0).then_some(Object { place, bytes, collections, ..Object::default() })
    }

    /// Before 3.3 whatever an old object refers to is made old at once.
    fn telling_collections(&self) -> u64 {
        if self.has_age_in_flags() { 1 } else { OLD_AGE }
    }

    fn collections(&self, process: &Process) -> Option<u64> {
        self.count.value(self.bias, |address| process.word(address))
    }

    fn look(&self, object: &Object, collections: u64, pages: &Pages) -> Sight {
        self.judge(object, collections, pages).unwrap_or(Sight::Unknown)
    }
}

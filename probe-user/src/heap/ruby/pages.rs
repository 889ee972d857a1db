//! Ruby's heap: pages of slots of one size. A page is aligned to its size, and begins with a pointer to
//! a description that points back into it, so it needs no symbols.

use std::{cell::RefCell, rc::Rc};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::objects::{CLASS, DATA, MODULE, MOVED, TYPE_MASK};
use crate::{
    heap::{
        allocator::{Advice, Allocator, Block, Found, Kind, Survey},
        memory::Memory,
        regions::Ranges,
    },
    runtimes::ruby::heap::Page,
};

/// A description has the address of the first slot within this many words.
const DESCRIPTION_WORDS: usize = 10;
const MAX_LANDMARKS: usize = 1 << 22;

pub struct Pages {
    pub page_bytes: u64,
    pub thread_class: u64,
    pub landmarks: Rc<RefCell<Landmarks>>,
}

/// What the latest walk has come across.
#[derive(Default)]
pub struct Landmarks {
    /// With the modules.
    pub classes: Vec<u64>,
    pub threads: Vec<u64>,
    pub descriptions: FxHashSet<u64>,
    /// By any walk.
    pub has_met_moved: bool,
}

impl Pages {
    /// Its description, its first slot, and the size and number of its slots.
    pub fn page(&self, memory: &mut Memory, writable: &Ranges, body: u64) -> Option<[u64; 4]> {
        let description = Some(memory.word(body)).filter(|&it| writable.holds(it, 8))?;
        let words: [u64; DESCRIPTION_WORDS] = memory.words(description);
        let (slot_bytes, slots) =
            (Page::new(words[0], self.page_bytes)?.slot_bytes, words[0] >> 16 & 0xffff);
        let first = *words.iter().find(|&it| (body + 8..=body + 8 + slot_bytes).contains(it))?;
        (first.is_multiple_of(8) && first + slots * slot_bytes <= body + self.page_bytes)
            .then_some([description, first, slot_bytes, slots])
    }
}

impl Allocator for Pages {
    fn name(&self) -> &'static str {
        "CRuby"
    }

    fn advice(&self) -> Advice {
        Advice {
            holes: "New objects will fill them. GC.compact frees whole pages, and a lower \
                RUBY_GC_HEAP_FREE_SLOTS_MAX_RATIO makes it keep fewer.",
            spare: "A lower RUBY_GC_HEAP_FREE_SLOTS_MAX_RATIO makes it keep fewer empty pages.",
        }
    }

    fn walk(&self, memory: &mut Memory, writable: &Ranges, found: &mut Found) -> Result<Survey> {
        let (mut survey, mut seen) = (Survey::default(), Landmarks::default());
        let mut bodies = writable.aligned(self.page_bytes);
        while let Some(body) = bodies.next_resident(memory) {
            let Some([description, first, bytes, slots]) = self.page(memory, writable, body) else {
                continue;
            };
            seen.descriptions.insert(description);
            survey.claim(body..body + self.page_bytes);
            let mut used = 0;
            for start in (0..slots).map(|index| first + index * bytes) {
                let [flags, class] = memory.words(start);
                let has_room = seen.classes.len() + seen.threads.len() < MAX_LANDMARKS;
                match flags & TYPE_MASK {
                    0 => continue,
                    CLASS | MODULE if has_room => seen.classes.push(start),
                    DATA if has_room && class == self.thread_class => seen.threads.push(start),
                    MOVED => seen.has_met_moved = true,
                    _ => {}
                }
                found(memory, Block { start, bytes, kind: Kind::SLOT });
                used += 1;
            }
            survey.used_bytes += used * bytes;
            match used {
                0 => survey.count_spare(memory, body..body + self.page_bytes),
                _ => survey.count_free_slots(slots - used, bytes),
            }
        }
        seen.has_met_moved |= self.landmarks.borrow().has_met_moved;
        self.landmarks.replace(seen);
        Ok(survey)
    }
}

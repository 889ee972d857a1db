//! Reads Python's own objects: strings, types, and the type of the object in a block.

use rustc_hash::FxHashMap;

use super::layout::ObjectLayout;
use crate::{
    profile::Name,
    runtimes::{
        BlockReader,
        interpreter::{MAX_TEXT_BYTES, Remote},
    },
    target::Process,
};

/// The bits of a string's state, from its width on.
const WIDTH: u32 = 7;
const IS_COMPACT: u32 = 1 << 3;
const IS_ASCII: u32 = 1 << 4;

/// The bits of a type's flags.
const HAS_MANAGED_FIELDS: u64 = 3 << 3;
const IS_COLLECTED: u64 = 1 << 14;
const IS_METATYPE: u64 = 1 << 31;

/// A new object has fewer references, and no address is this low.
const MOST_REFERENCES: u64 = 1 << 16;
/// A list's first four items take a block this large, and leave unwritten what they don't need.
const SPARSE_BLOCK_BYTES: u64 = 32;
/// A class may be freed, and another take its address.
const LOOKUPS_BEFORE_FORGETTING: u32 = 20_000;

impl ObjectLayout {
    /// Its characters are 1, 2 or 4 bytes wide.
    pub fn string(&self, object: Remote) -> Option<Name> {
        let state = object.half_word(self.string_state)? >> self.width_shift;
        let width =
            Some(state & WIDTH).filter(|it| it.is_power_of_two() && state & IS_COMPACT != 0)?;
        let at = if state & IS_ASCII != 0 { self.ascii_contents } else { self.string_contents };
        let length = object.word(self.length)?.checked_mul(width.into())?;
        let bytes = object.bytes(at, length, MAX_TEXT_BYTES)?;
        let characters = bytes.chunks(width as usize).map(|character| {
            let number = character.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        Some(characters.collect::<String>().into())
    }

    /// `None` unless it is a type.
    pub fn type_name(&self, class: Remote) -> Option<Name> {
        class.follow(self.class)?.word(self.type_flags).filter(|flags| flags & IS_METATYPE != 0)?;
        Some(class.0.text(class.word(self.type_name)?)?.into())
    }

    /// The word of its block in which an instance has its type. The collector's links may come
    /// before the object, unless the build is free-threaded, and two managed fields before those.
    pub fn place_of_type(&self, flags: u64) -> usize {
        let has_links = flags & IS_COLLECTED != 0 && self.class == 8;
        let has_fields = flags & HAS_MANAGED_FIELDS != 0;
        usize::from(self.class / 8) + 2 * usize::from(has_links) + 2 * usize::from(has_fields)
    }
}

pub struct Types {
    layout: ObjectLayout,
    /// By address: the name, and `place_of_type`.
    known: FxHashMap<u64, Option<(Name, usize)>>,
    lookups: u32,
}

impl Types {
    pub fn new(layout: ObjectLayout) -> Self {
        Self { layout, known: FxHashMap::default(), lookups: 0 }
    }

    fn look_up(&mut self, class: Remote) -> Option<(Name, usize)> {
        self.lookups = (self.lookups + 1) % LOOKUPS_BEFORE_FORGETTING;
        if self.lookups == 0 {
            self.known.clear();
        }
        let layout = &self.layout;
        let read = || {
            Some((layout.type_name(class)?, layout.place_of_type(class.word(layout.type_flags)?)))
        };
        self.known.entry(class.1).or_insert_with(read).clone()
    }
}

impl BlockReader for Types {
    /// A block that is no object may still have the type of one that was there before. But it then
    /// has other data in front of that, where an object has its count of references.
    fn type_in(&mut self, process: &Process, words: &[u64], block_bytes: u64) -> Option<Name> {
        let words = &words[..words.len().min(block_bytes as usize / 8)];
        [5, 3, 1].into_iter().find_map(|place| {
            let (references, class) = (*words.get(place - 1)?, *words.get(place)?);
            let may_be_object = match place {
                // Freeing has put a link in the first word.
                1 => (1..MOST_REFERENCES).contains(&references) || block_bytes > SPARSE_BLOCK_BYTES,
                _ => references < MOST_REFERENCES,
            };
            let class = Some(class)
                .filter(|&it| may_be_object && it > MOST_REFERENCES && it.is_multiple_of(8))?;
            let (name, its_place) = self.look_up(Remote(process, class))?;
            (its_place == place).then_some(name)
        })
    }
}

//! Whether a sampled Python object is still there, by its count of references and its type.
//!
//! A block is handed out again at once, so the kernel's copy of its start must tell it from the next.

use super::{
    layout::{Layout, Version},
    pools::{CLASS_BYTES, LARGEST_CLASS_BYTES},
};
use crate::{
    runtimes::{
        Contents, Module, Mutability, Object, ObjectReader, Sight, lifetimes::resident_words,
    },
    target::{Page, Pages, Process},
};

/// No type lies this low.
const LOWEST_ADDRESS: u64 = 1 << 16;
/// The words in which a block can have its type: the collector's links and two managed fields may
/// come before the object.
const PLACES_OF_TYPE: [usize; 3] = [1, 3, 5];

/// Each with the words after its type that are filled in late: a hash, and a string's state.
const TYPES: [(&str, Mutability, &[usize]); 7] = [
    ("PyUnicode_Type", Mutability::Constant, &[2, 3]),
    ("PyBytes_Type", Mutability::Constant, &[2]),
    ("PyLong_Type", Mutability::Constant, &[]),
    ("PyFloat_Type", Mutability::Constant, &[]),
    ("PyTuple_Type", Mutability::Recycled, &[]),
    ("PyList_Type", Mutability::Recycled, &[]),
    ("PyDict_Type", Mutability::Recycled, &[]),
];

pub struct References {
    is_free_threaded: bool,
    /// Of pymalloc's pools, or of the larger of mimalloc's pages for small objects.
    pool_bytes: u64,
    /// The addresses of `TYPES`.
    types: [Option<u64>; TYPES.len()],
}

impl References {
    pub fn new(module: &Module, bias: u64, layout: &Layout) -> Self {
        let types = TYPES.map(|(name, ..)| Some(module.address_of(name)?.wrapping_add(bias)));
        let pool_bytes = match layout.version {
            _ if layout.is_free_threaded => 512 << 10,
            Version(3, 9) => 4 << 10,
            _ => 16 << 10,
        };
        Self { is_free_threaded: layout.is_free_threaded, pool_bytes, types }
    }

    fn traits(&self, class: u64) -> (Mutability, &'static [usize]) {
        let index = self.types.iter().position(|&it| it == Some(class));
        let other = if class == 0 { Mutability::Recycled } else { Mutability::Mutable };
        index.map_or((other, &[]), |index| (TYPES[index].1, TYPES[index].2))
    }

    /// Whether the words before `place` count any reference. A link of a free list is no count.
    fn is_referred_to(&self, words: &[u64], place: usize) -> bool {
        let is_count = |word: u64| word != 0 && word >> 32 & 0xffff == 0;
        match self.is_free_threaded {
            // Its own thread counts in the upper half of one word, and others above two flags.
            true => place > 1 && (words[place - 2] >> 32 != 0 || is_count(words[place - 1] >> 2)),
            false => is_count(words[place - 1]),
        }
    }

    /// `None` if it has gone. An `index` of 0 is a buffer, such as the one behind a list.
    fn own_contents(&self, object: &Object, mut contents: Contents) -> Option<Contents> {
        let (words, place) = (&mut contents.words, object.index as usize);
        if place == 0 {
            // A free block begins with the address of the next in its pool.
            return (words[0] != 0 && words[0] ^ object.place >= self.pool_bytes)
                .then_some(contents);
        }
        (words[place] == object.kind && self.is_referred_to(words, place)).then_some(())?;
        words[..place].fill(0);
        for late in self.traits(object.kind).1 {
            words.get_mut(place + late).into_iter().for_each(|word| *word = 0);
        }
        Some(contents)
    }
}

impl ObjectReader for References {
    fn in_block(
        &self,
        address: u64,
        bytes: u64,
        start: &[u64],
    ) -> Option<(Object, Option<Contents>)> {
        let mut words = [0; 8];
        let own = start.iter().take(bytes as usize / 8);
        words.iter_mut().zip(own).for_each(|(to, from)| *to = *from);
        let has_type = |&place: &usize| {
            words[place] >= LOWEST_ADDRESS
                && words[place].is_multiple_of(8)
                && self.is_referred_to(&words, place)
        };
        let place = PLACES_OF_TYPE.into_iter().find(has_type);
        let kind = place.map_or(0, |place| words[place]);
        let (index, mutability) = (place.unwrap_or(0) as u64, self.traits(kind).0);
        let object = Object { place: address, index, kind, bytes, collections: 0, mutability };
        Some((object, self.own_contents(&object, Contents { address, words })))
    }

    fn telling_collections(&self) -> u64 {
        0
    }

    fn collections(&self, process: &Process) -> Option<u64> {
        process.vouch(Some(0))
    }

    fn look(&self, object: &Object, _: u64, pages: &Pages) -> Sight {
        let contents = match Contents::read(pages, object.place, object.bytes) {
            Some(contents) => self.own_contents(object, contents),
            None if pages.at(object.place) == Some(Page::Absent) => None,
            None => return Sight::Unknown,
        };
        Sight::Judged { contents, is_first: true }
    }

    fn pool_bytes(&self) -> Option<u64> {
        (!self.is_free_threaded).then_some(self.pool_bytes)
    }

    /// Its header begins with the count, and ends with the class and with where its last block is.
    fn pool_at(&self, address: u64, pages: &Pages) -> Option<(u64, u64)> {
        let mut header = [0; 6];
        resident_words(pages, address, &mut header)?;
        let (blocks, size) =
            (header[0] & u64::from(u32::MAX), ((header[4] >> 32) + 1) * CLASS_BYTES);
        let fits = size <= LARGEST_CLASS_BYTES
            && (header[5] >> 32) + size == self.pool_bytes
            && blocks * size < self.pool_bytes;
        fits.then_some((size, blocks))
    }
}

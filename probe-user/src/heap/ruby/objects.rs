//! Where a Ruby object has pointers, and which buffers are its own. Plain numbers are offsets.

use std::ops::Range;

use super::shapes::Shapes;
use crate::heap::{
    allocator::Block,
    images::Images,
    language::{Object, Part},
    memory::{ADDRESS_LIMIT, Memory},
};

pub const TYPE_MASK: u64 = 0x1f;
pub const OBJECT: u64 = 0x01;
pub const CLASS: u64 = 0x02;
pub const MODULE: u64 = 0x03;
const FLOAT: u64 = 0x04;
const STRING: u64 = 0x05;
pub const ARRAY: u64 = 0x07;
const HASH: u64 = 0x08;
const STRUCT: u64 = 0x09;
pub const DATA: u64 = 0x0c;
pub const IMEMO: u64 = 0x1a;
pub const ICLASS: u64 = 0x1c;
pub const MOVED: u64 = 0x1e;

/// The kinds of `IMEMO` that are a method and its code.
const CODE: [u64; 2] = [6, 7];

/// After the flags and the class.
const BODY: u64 = 16;
const MAX_NAME_BYTES: u64 = 512;
const MAX_ITEMS: u64 = 1 << 32;

/// `count` bits of an object's flags, from `FL_USERn` on.
pub fn user_bits(flags: u64, n: u32, count: u32) -> u64 {
    flags >> (12 + n) & ((1 << count) - 1)
}

pub fn type_at(memory: &mut Memory, object: u64) -> u64 {
    if object.is_multiple_of(8) { memory.word(object) & TYPE_MASK } else { 0 }
}

/// The forms of objects in one version.
#[derive(Clone, Copy)]
pub struct Forms(pub [u32; 2]);

impl Forms {
    pub fn describe(self, memory: &mut Memory, slot: &Block, shapes: Option<Shapes>) -> Object {
        let (at, end) = (slot.start, slot.end());
        let [flags, _, first, second, third] = memory.words(at);
        let is_set = |n| user_bits(flags, n, 1) == 1;
        // Beyond what an object uses, its slot has what was there before.
        let words = |start: u64, count: u64| at + start..end.min(at + start + 8 * count);
        let (body, parts) = match flags & TYPE_MASK {
            // It was swept after the walk, and now points to the next free slot.
            0 => return Object::default(),
            FLOAT => (0..0, [None, None, None]),
            // The last word is the string or array whose buffer it shares, or else its capacity.
            STRING if is_set(1) => (words(32, 1), [Part::words(second, 0), None, None]),
            STRING => (0..0, [None, None, None]),
            ARRAY if is_set(1) => (words(BODY, self.embedded_items(flags)), [None, None, None]),
            ARRAY => (words(24, 1), [items(third, first), None, None]),
            STRUCT => match user_bits(flags, 1, if self.0 < [3, 3] { 2 } else { 7 }) {
                0 => (words(32, 1), [items(second, first), None, None]),
                // From 4.0 on its instance variables follow its members.
                members => (words(BODY, members + u64::from(self.0 >= [4, 0])), [None, None, None]),
            },
            OBJECT => {
                // One that has had too many shapes has a table, and its shape counts no variables.
                let count = shapes.map(|it| it.count(memory, flags));
                match (self.has_fields_outside(flags), count) {
                    (false, _) => (words(BODY, count.unwrap_or(3).max(1)), [None, None, None]),
                    (true, None) => (0..0, [items(second, first & 0xffff_ffff), None, None]),
                    (true, Some(0)) => (words(BODY, 1), [None, None, None]),
                    (true, Some(count)) => (0..0, [items(first, count), None, None]),
                }
            }
            HASH => {
                // A small one is an array of pairs, after a word of their hashes.
                let (is_table, pairs) = (is_set(3), user_bits(flags, 8, 4));
                match (self.0 >= [3, 3], is_table) {
                    (true, false) => (words(BODY, 2 + 2 * pairs), [None, None, None]),
                    (true, true) => (words(BODY, 1), table_parts(memory, at + 24, None)),
                    (false, false) => (words(24, 1), [items(first, 2 * pairs), None, None]),
                    (false, true) => {
                        (words(24, 1), table_parts(memory, first, Part::words(first, 0)))
                    }
                }
            }
            _ => (at + BODY..end, [None, None, None]),
        };
        let is_code = flags & TYPE_MASK == IMEMO && CODE.contains(&user_bits(flags, 0, 4));
        let is_hub = is_code || [CLASS, MODULE, ICLASS].contains(&(flags & TYPE_MASK));
        Object { fields: [at + 8..at + BODY, body], parts, is_hub, ..Object::default() }
    }

    /// Of a plain object, or of what has a class's variables from 4.0 on.
    pub fn has_fields_outside(self, flags: u64) -> bool {
        if self.0 < [4, 0] { user_bits(flags, 1, 1) == 0 } else { user_bits(flags, 4, 1) == 1 }
    }

    fn embedded_items(self, flags: u64) -> u64 {
        user_bits(flags, 3, if self.0 < [3, 2] { 2 } else { 7 })
    }

    pub fn item(self, memory: &mut Memory, array: u64, index: u64) -> Option<u64> {
        (type_at(memory, array) == ARRAY).then_some(())?;
        let [flags, _, length, _, outside] = memory.words(array);
        let (start, length) = match user_bits(flags, 1, 1) {
            0 => (outside, length.min(MAX_ITEMS)),
            _ => (array + BODY, self.embedded_items(flags)),
        };
        (index < length).then(|| memory.word(start.wrapping_add(8 * index)))
    }

    pub fn string(self, images: &Images, memory: &mut Memory, string: u64) -> Option<String> {
        (type_at(memory, string) == STRING).then_some(())?;
        let [flags, _, length, outside] = memory.words(string);
        let (start, length) = match user_bits(flags, 1, 1) {
            0 if self.0 < [3, 2] => (string + BODY, user_bits(flags, 2, 5)),
            0 => (string + 24, length),
            _ => (outside, length),
        };
        (1..=MAX_NAME_BYTES).contains(&length).then_some(())?;
        String::from_utf8(images.bytes(memory, start, length)?).ok()
    }
}

fn items(start: u64, count: u64) -> Option<Part> {
    Part::words(start, count).filter(|_| count < MAX_ITEMS)
}

/// An `st_table`: the buffers of its bins and of its entries, and the entries that have been used.
/// Each is a hash, a key and a value.
pub fn table(memory: &mut Memory, table: u64) -> Option<(u64, u64, Range<u64>)> {
    let [powers, _, _, bins, first, bound, entries] = memory.words(table);
    let room = 1_u64.checked_shl(u32::from(powers as u8)).filter(|&it| it <= MAX_ITEMS)?;
    (first <= bound && bound <= room && entries < ADDRESS_LIMIT)
        .then(|| (bins, entries, entries + 24 * first..entries + 24 * bound))
}

fn table_parts(memory: &mut Memory, address: u64, own: Option<Part>) -> [Option<Part>; 3] {
    let Some((bins, start, used)) = table(memory, address) else { return [own, None, None] };
    [own, Part::words(bins, 0), Some(Part { start, pointers: used })]
}

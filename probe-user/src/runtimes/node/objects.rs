//! Objects in V8's heap. The collector moves them while they are read, so each is taken for what
//! its map says that it is, and every length is bounded.

use super::layout::{Layout, WORD};
use crate::{
    runtimes::interpreter::{MAX_CODE_BYTES, MAX_TEXT_BYTES},
    target::Process,
};

/// How many strings one string may be made of.
const MAX_STRING_PARTS: usize = 256;

#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub process: &'a Process,
    pub layout: &'a Layout,
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub memory: Memory<'a>,
    pub address: u64,
    pub instance_type: u16,
}

/// The address in a strong or a weak reference, if the word is one.
pub fn pointer(word: u64) -> Option<u64> {
    (word & 5 == 1 && word >> crate::elf::arch::ADDRESS_BITS == 0 && word >> 12 != 0)
        .then_some(word & !3)
}

/// V8 keeps a small integer in the upper half of a word.
pub fn small_integer(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

impl<'a> Memory<'a> {
    pub fn object(self, word: u64) -> Option<Object<'a>> {
        let address = pointer(word)?;
        let instance_type = self.type_by_map(self.process.word(address)?)?;
        Some(Object { memory: self, address, instance_type })
    }

    pub fn type_by_map(self, map: u64) -> Option<u16> {
        Some(self.process.word(pointer(map)? + self.layout.instance_type)? as u16)
    }

    pub fn bytes(self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= 2 * MAX_CODE_BYTES).then_some(length)? as usize];
        (length == 0 || self.process.read(address, &mut bytes)).then_some(bytes)
    }
}

impl Object<'_> {
    pub fn of_type(self, instance_type: u16) -> Option<Self> {
        (self.instance_type == instance_type).then_some(self)
    }

    pub fn word(self, offset: u64) -> Option<u64> {
        self.memory.process.word(self.address + offset)
    }

    pub fn number(self, offset: u64) -> Option<u32> {
        small_integer(self.word(offset)?)?.try_into().ok()
    }

    pub fn field(self, offset: u64) -> Option<Self> {
        self.memory.object(self.word(offset)?)
    }

    /// Itself if it is of that type, or else the first of its leading fields that is.
    pub fn unwrapped(self, instance_type: u16, fields: u64) -> Option<Self> {
        let field = |index| self.field(index * WORD)?.of_type(instance_type);
        self.of_type(instance_type).or_else(|| (1..=fields).find_map(field))
    }

    /// Of any array of references.
    pub fn element(self, index: u64) -> Option<Self> {
        let layout = self.memory.layout;
        (index < self.number(layout.array_length)?.into()).then_some(())?;
        self.field(layout.array_data + index * WORD)
    }

    pub fn byte_array(self) -> Option<Vec<u8>> {
        let layout = self.memory.layout;
        layout.types.byte_arrays.contains(&self.instance_type).then_some(())?;
        self.counted_bytes(layout.array_data)
    }

    /// As many as its length says.
    pub fn counted_bytes(self, offset: u64) -> Option<Vec<u8>> {
        let length = self.number(self.memory.layout.array_length)?;
        self.memory.bytes(self.address + offset, length.into())
    }

    /// `None` unless it is a string of a name's length.
    pub fn text(self) -> Option<String> {
        Some(String::from_utf16_lossy(&self.characters(MAX_TEXT_BYTES)?))
    }

    /// `None` unless it is a string of at most `limit` UTF-16 units.
    pub fn characters(self, limit: u64) -> Option<Vec<u16>> {
        let strings = &self.memory.layout.strings;
        let length_of = |string: Self| {
            (string.instance_type & strings.other_types == 0).then_some(())?;
            Some(u64::from(string.word(strings.length)? as u32))
        };
        let mut parts = vec![(self, 0..length_of(self).filter(|&length| length <= limit)?)];
        let mut units = Vec::new();
        for _ in 0..MAX_STRING_PARTS {
            let Some((string, wanted)) = parts.pop() else { return Some(units) };
            (wanted.end <= length_of(string)?).then_some(())?;
            let (first, second) = (strings.content, strings.content + WORD);
            let shape = string.instance_type & strings.shape_mask;
            if shape == strings.thin {
                parts.push((string.field(first)?, wanted));
            } else if shape == strings.sliced {
                let skipped = u64::from(string.number(second)?);
                parts.push((string.field(first)?, wanted.start + skipped..wanted.end + skipped));
            } else if shape == strings.joined {
                let left = string.field(first)?;
                let (split, start, end) = (length_of(left)?, wanted.start, wanted.end);
                let beyond = start.saturating_sub(split)..end.saturating_sub(split);
                parts.push((string.field(second)?, beyond));
                parts.push((left, start.min(split)..end.min(split)));
            } else {
                let data = match shape {
                    _ if shape == strings.sequential => string.address + first,
                    _ if shape == strings.external => string.word(second)?,
                    _ => return None,
                };
                let width = if string.instance_type & strings.one_byte != 0 { 1 } else { 2 };
                let from = data.checked_add(wanted.start * width)?;
                let bytes = self.memory.bytes(from, (wanted.end - wanted.start) * width)?;
                match width {
                    1 => units.extend(bytes.into_iter().map(u16::from)),
                    _ => units.extend(bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it))),
                }
            }
        }
        None
    }
}

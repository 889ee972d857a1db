//! Where an object has pointers, and which buffers are its own. Plain numbers are offsets.

use std::ops::Range;

use super::{
    Python,
    classes::{Class, Form, HAS_INLINE_VALUES, HAS_MANAGED_DICT, IS_CONTAINER, TYPE},
};
use crate::{
    heap::{
        allocator::Block,
        language::{Object, Part},
        memory::{ADDRESS_LIMIT, Memory},
    },
    runtimes::python::layout::Version,
};

/// After the count of references and the type.
pub const BODY: u64 = 16;
const DICT_KEYS: u64 = 32;
const SET_MASK: u64 = 32;
/// A weak reference has its object first, then its callback and hash, and its neighbours.
const WEAK_CALLBACK: u64 = 24;
const WEAK_END: u64 = 56;
const MAX_SHARED_KEYS: u64 = 1 << 16;
const MAX_ORDER_BYTES: u64 = 40;
/// What rounding may add to a block. It still has what was there before.
const MAX_PADDING: u64 = 32;

/// The entries of a dict. Each ends with a key and a value.
pub struct Entries {
    keys: u64,
    pub range: Range<u64>,
    pub entry_bytes: u64,
}

impl Python<'_> {
    pub(super) fn describe(&self, memory: &mut Memory, block: &Block, class: Class) -> Object {
        let Range { start, end } = block.contents();
        let at = start + class.prefix_bytes;
        let [length, items, capacity] = memory.words(at + BODY);
        let sized = |bytes: u64| Some(at + bytes).filter(|&it| it <= end && end - it < MAX_PADDING);
        let own_end = match class.form {
            Form::Leaf => Some(at),
            Form::Text if self.is_ascii(memory, at) => {
                Some(at + u64::from(self.layout.objects.ascii_contents))
            }
            Form::Text => Some(at + u64::from(self.layout.objects.string_contents)),
            Form::Tuple => sized(class.basic_bytes + 8 * u64::from(length as u32)),
            _ if class.item_bytes != 0 => None,
            _ if class.flags & HAS_INLINE_VALUES == 0 || self.layout.version < Version(3, 13) => {
                sized(class.basic_bytes)
            }
            // A word of counts comes before its values.
            _ => {
                let header = at + class.basic_bytes;
                let [capacity, _, _, is_valid, ..] = memory.word(header).to_le_bytes();
                Some(if is_valid == 0 { header } else { header + 8 + 8 * u64::from(capacity) })
            }
        };
        // The collector's links lead to every other container.
        let managed = start..start + if class.prefix_bytes > BODY { BODY } else { 0 };
        let mut fields = [managed, at + TYPE..own_end.unwrap_or(end).min(end)];
        let mut parts = [None, None, self.attributes(memory, start, class)];
        match class.form {
            Form::List if length <= capacity => parts[0] = Part::words(items, length),
            Form::ByteArray => parts[0] = Part::words(capacity, 0),
            Form::Set => {
                let [mask, table] = memory.words(at + SET_MASK);
                if mask < 1 << 40 && (mask + 1).is_power_of_two() && !(start..end).contains(&table)
                {
                    parts[0] = Part::words(table, 2 * (mask + 1));
                }
            }
            Form::Dict => {
                let entries = self.entries(memory, at);
                parts[0] = entries.map(|it| Part { start: it.keys, pointers: it.range });
                let [keys, values] = memory.words(at + DICT_KEYS);
                parts[1] = self.values(memory, values, keys);
            }
            // Its state has bits that are never written, and with those may look like a pointer.
            Form::Text => fields[1].start = at + u64::from(self.layout.objects.string_state) + 8,
            Form::Weak => {
                fields = [at + WEAK_CALLBACK..at + WEAK_CALLBACK + 8, at + WEAK_END..fields[1].end];
            }
            _ => {}
        }
        let is_container = class.flags & IS_CONTAINER != 0;
        let is_hub = matches!(class.form, Form::Module | Form::Type | Form::Code);
        Object { class: class.id, fields, parts, is_container, is_hub }
    }

    /// In 3.11 and 3.12 an instance keeps its attributes in an array, until it needs a dict.
    fn attributes(&self, memory: &mut Memory, block: u64, class: Class) -> Option<Part> {
        (class.flags & HAS_MANAGED_DICT != 0).then_some(())?;
        let values = match (self.layout.version, memory.words(block)) {
            (Version(3, 11), [values, _]) => values,
            (Version(3, 12), [_, tagged]) if tagged & 1 == 1 => tagged.wrapping_add(1),
            _ => return None,
        };
        self.values(memory, values, 0)
    }

    /// Those of an instance, whose keys are its class's. The rest of their block is stale.
    fn values(&self, memory: &mut Memory, values: u64, keys: u64) -> Option<Part> {
        (MAX_ORDER_BYTES..ADDRESS_LIMIT).contains(&values).then_some(())?;
        let (start, first, count) = match self.layout.version {
            version if version < Version(3, 11) => {
                let count = memory.word(keys.wrapping_add(32));
                (values, values, Some(count).filter(|&it| it <= MAX_SHARED_KEYS)?)
            }
            // Backwards from them come the size of that prefix, their number, and their indexes.
            version if version < Version(3, 13) => {
                let before =
                    memory.words::<{ MAX_ORDER_BYTES as usize / 8 }>(values - MAX_ORDER_BYTES);
                let mut bytes = before.into_iter().flat_map(u64::to_le_bytes).rev().map(u64::from);
                let (prefix_bytes, used) = (bytes.next()?, bytes.next()?);
                let count = bytes.take(used as usize).max().map_or(0, |last| last + 1);
                (values.checked_sub(prefix_bytes)?, values, count)
            }
            _ => {
                let [capacity, _, is_inline, ..] = memory.word(values).to_le_bytes();
                (is_inline == 0).then_some((values, values + 8, capacity.into()))?
            }
        };
        Some(Part { start, pointers: first..first + 8 * count })
    }

    /// `None` for a dict that shares its keys, as an instance's does.
    pub(super) fn entries(&self, memory: &mut Memory, dict: u64) -> Option<Entries> {
        let [keys, values] = memory.words(dict.wrapping_add(DICT_KEYS));
        (values == 0 && keys < ADDRESS_LIMIT).then_some(())?;
        let [references, sizes, _, third, fourth] = memory.words(keys);
        let (slots, indexes_end, count, entry_bytes) = if self.layout.version < Version(3, 11) {
            let width = [0xff, 0xffff, 0xffff_ffff].iter().filter(|&&most| sizes > most).count();
            (sizes.is_power_of_two() && sizes < 1 << 40).then_some(())?;
            (sizes, 40 + (sizes << width), fourth, 24)
        } else {
            let [log_slots, log_bytes, kind, ..] = sizes.to_le_bytes();
            (log_slots < 40 && (log_slots..log_slots + 4).contains(&log_bytes)).then_some(())?;
            (1 << log_slots, 32 + (1 << log_bytes), third, if kind == 0 { 24 } else { 16 })
        };
        let start = keys + indexes_end;
        (references == 1 && count <= slots).then(|| Entries {
            keys,
            range: start..start + count * entry_bytes,
            entry_bytes,
        })
    }
}

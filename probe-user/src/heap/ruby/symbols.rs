//! The names of Ruby's identifiers, and its tables that have those as keys.

use super::objects::{ARRAY, DATA, Forms, type_at};
use crate::heap::{images::Images, memory::Memory};

/// Their strings are listed in groups of this many.
const GROUP: u64 = 512;
/// An operator's number is its ID. Any other ID has its kind in the low bits.
const LAST_OPERATOR: u64 = 0xff;
const KIND_BITS: u32 = 4;
const MAX_TABLE_SLOTS: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Symbols<'a> {
    pub images: &'a Images,
    pub forms: Forms,
    /// The address of `ruby_global_symbols.ids`.
    variable: u64,
}

impl<'a> Symbols<'a> {
    /// Among the addresses and values of the interpreter's variables.
    pub fn find(
        images: &'a Images,
        forms: Forms,
        memory: &mut Memory,
        variables: &[(u64, u64)],
    ) -> Option<Self> {
        let mut candidates =
            variables.iter().map(|&(variable, _)| Self { images, forms, variable });
        candidates.find(|symbols| {
            ["+", "<"]
                .iter()
                .all(|&it| symbols.name(memory, it.as_bytes()[0].into()).as_deref() == Some(it))
        })
    }

    pub fn name(&self, memory: &mut Memory, number: u64) -> Option<String> {
        let groups = memory.word(self.variable);
        let (group, place) = (self.forms.item(memory, groups, number / GROUP)?, number % GROUP);
        let string = match type_at(memory, group) {
            ARRAY => self.forms.item(memory, group, 2 * place)?,
            // From 4.0 on: a length, a capacity, and then each symbol before its string.
            DATA => {
                let list = memory.word(group + 32);
                memory.word(list.wrapping_add(16 + 16 * place + 8))
            }
            _ => return None,
        };
        self.forms.string(self.images, memory, string)
    }

    pub fn name_of_id(&self, memory: &mut Memory, id: u64) -> Option<String> {
        self.name(memory, Some(id).filter(|&it| it > LAST_OPERATOR)? >> KIND_BITS)
    }
}

/// The numbers and values in an `rb_id_table`, in the order in which their names first came up.
pub fn id_table(memory: &mut Memory, table: u64) -> Vec<(u64, u64)> {
    let [sizes, used, items] = memory.words(table);
    let (slots, count) = (sizes & 0xffff_ffff, sizes >> 32);
    let is_sound = slots.is_power_of_two() && (count..=slots).contains(&(used & 0xffff_ffff));
    let item = |index: u64| {
        let [key, value] = memory.words(items.wrapping_add(16 * index));
        (key as u32 != 0).then_some((key & 0xffff_ffff, value))
    };
    let slots = if is_sound && slots <= MAX_TABLE_SLOTS && count > 0 { slots } else { 0 };
    let mut items = Vec::from_iter((0..slots).filter_map(item));
    items.sort_unstable();
    items
}

//! Objects: their headers, their sizes and what they refer to.

use std::ops::Range;

use super::{
    classes::{Classes, Shape},
    vm::{Vm, pointer},
};
use crate::heap::{
    graph::ClassId,
    memory::{ADDRESS_LIMIT, Memory},
};

/// The lowest two bits of a mark word. With `FORWARDED`, the rest is where the object has moved to.
const LOCK_BITS: u64 = 3;
const FORWARDED: u64 = 3;
/// Unlocked and not biased, with an age and a hash. Other headers hold pointers.
const UNLOCKED: (u64, u64) = (7, 1);
const HASH_END_BIT: u32 = 42;
const MAX_NAME_CHARACTERS: u64 = 80;

pub struct Objects {
    pub memory: Memory,
    pub classes: Classes,
    /// All that is reserved for the heap.
    pub heap: Range<u64>,
    pub reference_bytes: u64,
    narrow_reference: Option<Narrow>,
    narrow_class: Option<Narrow>,
    /// In bits: where a compact header's one word has the class.
    mark_class_shift: Option<u32>,
    array_length: u64,
    alignment: u64,
    /// Where a `java.lang.Class` has its own size, in words.
    mirror_size: u64,
}

/// A compressed pointer stands for base + (it << shift).
#[derive(Clone, Copy)]
struct Narrow {
    base: u64,
    shift: u32,
}

#[derive(Clone, Copy)]
pub struct Object {
    pub address: u64,
    pub class: ClassId,
    pub bytes: u64,
    /// Of an array, or the words of a stack chunk.
    pub length: u64,
}

impl Narrow {
    fn read(vm: &Vm, memory: &mut Memory, class: &str, field: &str) -> Result<Self, String> {
        let variable = |name: &str| {
            let owners =
                [format!("{class}::"), format!("{class}::{field}."), format!("Universe::{field}.")];
            vm.tables.value(&owners.map(|owner| owner + name).each_ref().map(String::as_str))
        };
        let base = memory.word(variable("_base")?) % ADDRESS_LIMIT;
        Ok(Self { base, shift: memory.u32(variable("_shift")?) % 16 })
    }

    #[inline]
    fn expand(self, narrow: u32) -> u64 {
        if narrow == 0 { 0 } else { self.base + (u64::from(narrow) << self.shift) }
    }
}

impl Objects {
    /// An error names what the tables lack.
    pub fn of(vm: &Vm, mut memory: Memory, heap: Range<u64>) -> Result<Self, String> {
        let mut narrow = |flag, class, field| {
            let is_on = vm.is_on(&mut memory, flag);
            is_on.then(|| Narrow::read(vm, &mut memory, class, field)).transpose()
        };
        let narrow_reference = narrow("UseCompressedOops", "CompressedOops", "_narrow_oop")?;
        let narrow_class =
            narrow("UseCompressedClassPointers", "CompressedKlassPointers", "_narrow_klass")?;
        let mark_class_shift = match vm.is_on(&mut memory, "UseCompactObjectHeaders") {
            true => Some(vm.tables.value(&["markWord::klass_shift"])? as u32 % 64),
            false => None,
        };
        let reference_bytes = if narrow_reference.is_some() { 4 } else { 8 };
        let alignment = memory.u32(vm.flag("ObjectAlignmentInBytes")?).clamp(8, 256);
        Ok(Self {
            classes: Classes::of(vm, &mut memory, reference_bytes)?,
            heap,
            reference_bytes,
            narrow_reference,
            narrow_class,
            mark_class_shift,
            array_length: match (mark_class_shift, narrow_class) {
                (Some(_), _) => 8,
                (None, Some(_)) => 12,
                (None, None) => 16,
            },
            alignment: alignment.next_power_of_two().into(),
            mirror_size: memory
                .u32(vm.tables.value(&["java_lang_Class::_oop_size_offset"])?)
                .into(),
            memory,
        })
    }

    #[inline]
    fn within_heap(&self, address: u64) -> Option<u64> {
        (self.heap.contains(&address) && address & (self.alignment - 1) == 0).then_some(address)
    }

    /// What a field or an element refers to.
    #[inline]
    pub fn reference(&mut self, field: u64) -> Option<u64> {
        let address = match self.narrow_reference {
            Some(narrow) => narrow.expand(self.memory.u32(field)),
            None => self.memory.word(field),
        };
        self.within_heap(address)
    }

    /// What a handle refers to. Handles are never compressed.
    pub fn behind(&mut self, handle: u64) -> Option<u64> {
        pointer(&mut self.memory, handle).and_then(|address| self.within_heap(address))
    }

    /// What a word of a stack may refer to, whole or by either half.
    pub fn guesses(&self, word: u64) -> impl Iterator<Item = u64> + use<> {
        let half = |shift: u32| Some(self.narrow_reference?.expand((word >> shift) as u32));
        let whole = self.within_heap(word);
        let halves =
            [0, 32].map(|shift| self.within_heap(half(shift).filter(|_| whole.is_none())?));
        halves.into_iter().chain([whole]).flatten()
    }

    /// `None` if no object's header is there.
    #[inline]
    pub fn at(&mut self, address: u64) -> Option<Object> {
        let class = match (self.mark_class_shift, self.narrow_class) {
            (Some(shift), Some(narrow)) => {
                narrow.expand((self.memory.word(address) >> shift) as u32)
            }
            (None, Some(narrow)) => narrow.expand(self.memory.u32(address + 8)),
            (_, None) => self.memory.word(address + 8),
        };
        let class = self.classes.at(&mut self.memory, class)?;
        let mut int = |offset| u64::from(self.memory.u32(address + offset));
        let (bytes, length) = match self.classes[class].shape {
            Shape::Plain { bytes } | Shape::Finalizer { bytes, .. } => (bytes, 0),
            Shape::Array { header_bytes, element_log2, .. } => {
                let length = int(self.array_length);
                (header_bytes + (length << element_log2), length)
            }
            Shape::Mirror { bytes } => (bytes.max(8 * int(self.mirror_size)), 0),
            // After the words comes a bit for each place where a reference could be.
            Shape::StackChunk { bytes, words, .. } => {
                let words = int(words);
                (bytes + 8 * (words + (8 * words / self.reference_bytes).div_ceil(64)), words)
            }
        };
        let bytes = (bytes + self.alignment - 1) & !(self.alignment - 1);
        (address + bytes <= self.heap.end).then_some(Object { address, class, bytes, length })
    }

    /// For an address that may point into an object, or to a copy that a collection has left behind.
    pub fn guessed_at(&mut self, address: u64) -> Option<Object> {
        let mark = self.memory.word(address);
        let has_stray_bits = mark & UNLOCKED.0 == UNLOCKED.1
            && self.mark_class_shift.is_none()
            && mark >> HASH_END_BIT != 0;
        (mark != 0 && mark & LOCK_BITS != FORWARDED && !has_stray_bits).then_some(())?;
        self.at(address)
    }

    #[inline]
    pub fn is_forwarded(&mut self, address: u64) -> bool {
        self.memory.word(address) & LOCK_BITS == FORWARDED
    }

    /// Where an object that was evacuated from here is now.
    pub fn forwardee(&mut self, address: u64) -> Option<u64> {
        let mark = self.memory.word(address);
        self.within_heap(mark & !LOCK_BITS).filter(|_| mark & LOCK_BITS == FORWARDED)
    }

    /// What the field of this name refers to.
    pub fn field(&mut self, object: Object, name: &str) -> Option<Object> {
        let offset = self.field_offset(object, name)?;
        let address = self.reference(object.address + offset)?;
        self.current(address)
    }

    /// It may have been made since its page was read.
    pub fn current(&mut self, address: u64) -> Option<Object> {
        self.memory.refresh_page(address);
        self.memory.refresh_page(address + self.array_length);
        self.at(address)
    }

    fn field_offset(&mut self, object: Object, name: &str) -> Option<u64> {
        let class = self.classes[object.class].address;
        self.classes.metadata.field_offset(&mut self.memory, class, name)
    }

    /// A thread's name, which is the only string that is ever read.
    pub fn thread_name(&mut self, handle: u64) -> Option<String> {
        let thread = self.behind(handle)?;
        let thread = self.current(thread)?;
        let name = self.field(thread, "name")?;
        let value = self.field(name, "value")?;
        let Shape::Array { header_bytes, element_log2, .. } = self.classes[value.class].shape
        else {
            return None;
        };
        // From JDK 9 on it is in Latin-1 where it can be, and `coder` says so.
        let coder = self.field_offset(name, "coder").map(|at| self.memory.u8(name.address + at));
        let (first, bytes) = (value.address + header_bytes, value.length << element_log2);
        let width = if coder == Some(0) { 1 } else { 2 };
        let unit = |index| self.memory.u16(first + width * index) & u16::MAX >> (16 - 8 * width);
        let units = Vec::from_iter((0..(bytes / width).min(MAX_NAME_CHARACTERS)).map(unit));
        (!units.is_empty()).then(|| String::from_utf16_lossy(&units))
    }
}

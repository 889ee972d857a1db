//! The C++ class of an object, from the vtable that its first word points into.
//!
//! Every name comes from a file, never from memory, so that no contents can pass for one.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::{
    elf::demangle,
    heap::{
        images::{Image, Images},
        memory::Memory,
    },
};

/// An object points past the offset to its own start, and the address of its `type_info`.
const HEADER_BYTES: u64 = 16;
const MAX_NAME_BYTES: u64 = 2048;
const MAX_ADDRESSES: usize = 1 << 18;
const MAX_CLASSES: usize = 1 << 16;

pub type ClassId = u32;

pub struct Vtables<'a> {
    images: &'a Images,
    by_address: FxHashMap<u64, Option<ClassId>>,
    names: IndexSet<String>,
}

impl<'a> Vtables<'a> {
    pub fn new(images: &'a Images) -> Self {
        Self { images, by_address: FxHashMap::default(), names: IndexSet::new() }
    }

    pub fn name(&self, class: ClassId) -> &str {
        &self.names[class as usize]
    }

    #[inline]
    pub fn class(&mut self, memory: &mut Memory, first_word: u64) -> Option<ClassId> {
        let image = self.images.around(first_word).filter(|_| first_word.is_multiple_of(8))?;
        if let Some(&known) = self.by_address.get(&first_word) {
            return known;
        }
        let mangled =
            by_symbol(image, first_word).or_else(|| self.by_type_info(memory, first_word));
        let name = mangled.and_then(|it| readable(&it)).filter(|_| self.names.len() < MAX_CLASSES);
        let class = name.map(|name| self.names.insert_full(name).0 as ClassId);
        if self.by_address.len() == MAX_ADDRESSES {
            self.by_address.clear();
        }
        self.by_address.insert(first_word, class);
        class
    }

    /// A stripped file still has the name that `typeid` gives.
    fn by_type_info(&self, memory: &mut Memory, vtable: u64) -> Option<String> {
        let mut word = |address: u64| self.constant(memory, address);
        word(vtable.wrapping_sub(HEADER_BYTES)).filter(|&offset_to_top| offset_to_top == 0)?;
        let type_info = word(vtable - 8)?;
        // A `type_info` has a vtable itself.
        self.images.around(word(type_info)?)?;
        let name = word(type_info + 8)?;
        let image = self.images.around(name)?;
        let bytes =
            image.module.binary.bytes_from(name.wrapping_sub(image.bias), MAX_NAME_BYTES)?;
        let name = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        // GCC marks a class that is local to its file.
        Some(name.trim_start_matches('*').into())
    }

    /// A page that is not resident has not been relocated, and so is as in the file.
    fn constant(&self, memory: &mut Memory, address: u64) -> Option<u64> {
        let image = self.images.around(address)?;
        if memory.is_resident(address) {
            return Some(memory.word(address));
        }
        let bytes = image.module.binary.bytes_from(address.wrapping_sub(image.bias), 8)?;
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }
}

fn by_symbol(image: &Image, vtable: u64) -> Option<String> {
    let symbol = image.module.binary.symbols.covering(vtable.wrapping_sub(image.bias))?;
    symbol.name.strip_prefix("_ZTV").map(String::from)
}

/// A class's name is mangled as a variable's would be.
fn readable(mangled: &str) -> Option<String> {
    let symbol = format!("_Z{mangled}");
    let is_name =
        mangled.starts_with(|first: char| first.is_ascii_digit() || "NSZ".contains(first));
    let name = Some(demangle(&symbol)).filter(|name| is_name && *name != symbol)?;
    // A plain nested name also passes for Rust's, which has no such namespace.
    Some(name.replace("_GLOBAL__N_1", "(anonymous namespace)"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_mangled_class_gets_a_name() {
        let names =
            ["5Order", "N4shop3BoxIiEE", "St9exception", "i", "Some text", ""].map(super::readable);
        let names = names.each_ref().map(Option::as_deref);
        assert_eq!(
            names,
            [Some("Order"), Some("shop::Box<int>"), Some("std::exception"), None, None, None]
        );
    }
}

//! CPython's type objects: which one a block's object has, and how its instances are laid out.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::pools::MAX_POOL_BYTES;
use crate::{
    heap::{allocator::Block, images::Images, language::ClassId, memory::Memory},
    runtimes::python::layout::ObjectLayout,
};

/// In any object.
pub const TYPE: u64 = 8;
/// In a type. Its name comes first, and then its sizes.
const NAME: u64 = 24;
const FLAGS: u64 = 168;
const BASE: u64 = 256;
pub const DICT: u64 = 264;

// The bits of a type's flags.
pub const HAS_INLINE_VALUES: u64 = 1 << 2;
pub const HAS_MANAGED_DICT: u64 = 1 << 4;
pub const IS_ON_HEAP: u64 = 1 << 9;
const IS_READY: u64 = 1 << 12;
pub const IS_CONTAINER: u64 = 1 << 14;
const IS_METATYPE: u64 = 1 << 31;

const MAX_NAME_BYTES: usize = 256;
const MAX_BASES: usize = 64;
const MAX_METATYPES: usize = 6;
const MAX_ADDRESSES: usize = 1 << 18;
const MAX_NAMES: usize = 1 << 16;
const LOWEST_ADDRESS: u64 = 1 << 16;

/// The built-in type that a class derives from, where that tells its fields.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// An int or bytes itself, which has no pointers.
    Leaf,
    Text,
    List,
    Tuple,
    Dict,
    Set,
    ByteArray,
    Weak,
    Module,
    Type,
    Code,
    Frame,
    Other,
}

#[derive(Clone, Copy)]
pub struct Class {
    pub id: ClassId,
    pub form: Form,
    pub flags: u64,
    /// From the start of an instance's block to the instance.
    pub prefix_bytes: u64,
    pub basic_bytes: u64,
    pub item_bytes: u64,
}

pub struct Classes<'a> {
    images: &'a Images,
    layout: ObjectLayout,
    by_address: FxHashMap<u64, Option<Class>>,
    names: IndexSet<String>,
}

impl<'a> Classes<'a> {
    pub fn new(images: &'a Images, layout: ObjectLayout) -> Self {
        Self { images, layout, by_address: FxHashMap::default(), names: IndexSet::new() }
    }

    pub fn name(&self, id: ClassId) -> &str {
        &self.names[id as usize]
    }

    /// The collector's links may come before the object, and two managed fields before those.
    #[inline]
    pub fn in_block(&mut self, memory: &mut Memory, block: &Block) -> Option<Class> {
        let contents = block.contents();
        let words: [u64; 6] = memory.words(contents.start);
        [0, 2, 4].into_iter().find_map(|place| {
            // An object in a free list has no references, or a link in place of their count.
            let references = words[place];
            (references as u32 != 0 && (references >> 32) as u16 == 0).then_some(())?;
            let (class, prefix_bytes) = (self.at(memory, words[place + 1])?, 8 * place as u64);
            // A compact string is shorter than its type says, and so is a zero.
            let least =
                if matches!(class.form, Form::Text | Form::Leaf) { 16 } else { class.basic_bytes };
            (class.prefix_bytes == prefix_bytes
                && prefix_bytes + least <= contents.end - contents.start)
                .then_some(class)
        })
    }

    /// Such a block still has the pointers of the object that was there. It was freed after the walk,
    /// or else it is a frame: up to 3.10, code keeps its last one for the next call.
    pub fn dead_in_block(&mut self, memory: &mut Memory, block: &Block) -> Option<ClassId> {
        let words: [u64; 6] = memory.words(block.contents().start);
        let distance = words[0].abs_diff(block.start);
        let is_free = distance < MAX_POOL_BYTES && distance.is_multiple_of(block.bytes);
        let is_dead = |place: usize| {
            8 * place as u64 + 16 <= block.bytes
                && (if place == 0 { is_free } else { words[place] == 0 })
                && self.at(memory, words[place + 1]).is_some_and(|it| {
                    it.prefix_bytes == 8 * place as u64 && (is_free || it.form == Form::Frame)
                })
        };
        [0, 2, 4]
            .into_iter()
            .any(is_dead)
            .then(|| self.names.insert_full("(dead objects)".into()).0 as ClassId)
    }

    pub fn of(&mut self, memory: &mut Memory, object: u64) -> Option<Class> {
        let class = memory.word(object.wrapping_add(TYPE));
        self.at(memory, class).filter(|_| object.is_multiple_of(8))
    }

    pub fn is(&mut self, memory: &mut Memory, object: u64, form: Form) -> bool {
        self.of(memory, object).is_some_and(|class| class.form == form)
    }

    /// `None` unless a type is there.
    #[inline]
    pub fn at(&mut self, memory: &mut Memory, address: u64) -> Option<Class> {
        if address < LOWEST_ADDRESS
            || address >> crate::elf::arch::ADDRESS_BITS != 0
            || !address.is_multiple_of(8)
        {
            return None;
        }
        if let Some(&known) = self.by_address.get(&address) {
            return known;
        }
        if self.by_address.len() == MAX_ADDRESSES {
            self.by_address.clear();
        }
        let class = self.read(memory, address);
        self.by_address.insert(address, class);
        class
    }

    fn read(&mut self, memory: &mut Memory, address: u64) -> Option<Class> {
        let flags = Some(memory.word(address + FLAGS)).filter(|it| it & IS_READY != 0)?;
        // Only `type` is its own type.
        let mut metatype = address;
        (0..MAX_METATYPES).find_map(|_| {
            let next = memory.word(metatype.wrapping_add(TYPE));
            if memory.word(next.wrapping_add(FLAGS)) & IS_METATYPE == 0 {
                return Some(None);
            }
            (std::mem::replace(&mut metatype, next) == next).then_some(Some(()))
        })??;
        let [_, basic_bytes, item_bytes] = memory.words(address + NAME);
        ((16..1 << 32).contains(&basic_bytes) && item_bytes < 1 << 16).then_some(())?;
        let name = self.name_of(memory, address)?;
        let has_room = self.names.len() < MAX_NAMES || self.names.contains(&name);
        let name = if has_room { name } else { "(other classes)".into() };
        Some(Class {
            id: self.names.insert_full(name).0 as ClassId,
            form: self.form_of(memory, address),
            flags,
            prefix_bytes: 8 * self.layout.place_of_type(flags) as u64 - TYPE,
            basic_bytes,
            item_bytes,
        })
    }

    fn name_of(&self, memory: &mut Memory, class: u64) -> Option<String> {
        let name = memory.word(class.wrapping_add(NAME));
        self.images.text(memory, name, MAX_NAME_BYTES).filter(|it| !it.is_empty())
    }

    fn form_of(&self, memory: &mut Memory, class: u64) -> Form {
        let mut base = class;
        for _ in 0..MAX_BASES {
            let is_built_in = memory.word(base.wrapping_add(FLAGS)) & IS_ON_HEAP == 0;
            let name = is_built_in.then(|| self.name_of(memory, base)).flatten();
            return match name.as_deref().unwrap_or_default() {
                "int" | "bytes" | "float" if base == class => Form::Leaf,
                "str" if base == class => Form::Text,
                "list" => Form::List,
                "tuple" if base == class => Form::Tuple,
                "dict" => Form::Dict,
                "set" | "frozenset" => Form::Set,
                "bytearray" => Form::ByteArray,
                "weakref" | "weakproxy" | "weakcallableproxy" => Form::Weak,
                name if name.starts_with("weakref.") => Form::Weak,
                "module" => Form::Module,
                "type" => Form::Type,
                "code" => Form::Code,
                "frame" => Form::Frame,
                _ if base == 0 => Form::Other,
                _ => {
                    base = memory.word(base.wrapping_add(BASE));
                    continue;
                }
            };
        }
        Form::Other
    }
}

//! The class and the size of an object in V8's heap, by its map.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::{
    heap::{graph::ClassId, memory::Memory},
    runtimes::node::{HeapLayout, pointer, small_integer},
};

pub const WORD: u64 = 8;
/// Each order in which a program adds properties makes a map. Past this many, they are read anew.
const MAX_MAPS: usize = 1 << 18;
const MAX_CLASSES: usize = 1 << 16;
const MAX_NAME_UNITS: u64 = 512;
/// V8 makes none larger.
const MAX_OBJECT_BYTES: u64 = 2 << 30;
/// From a map back to its constructor, there is a step for each property of the object.
const MAX_TRANSITIONS: usize = 1024;
/// The rest of a `PropertyArray`'s length is its object's hash.
const PROPERTY_COUNT_MASK: u64 = (1 << 10) - 1;

pub struct Objects<'a> {
    pub memory: &'a mut Memory,
    pub layout: &'a HeapLayout,
    pub classes: IndexSet<String>,
    maps: FxHashMap<u64, Map>,
}

#[derive(Clone, Copy)]
struct Map {
    instance_type: u16,
    /// 0 where each object tells its own.
    bytes: u64,
    class: Option<ClassId>,
}

pub struct Object {
    pub class: ClassId,
    pub bytes: u64,
    /// The end of its references, which follow its map.
    pub references_end: u64,
}

/// The address in a word that keeps an object alive.
pub fn strong(word: u64) -> Option<u64> {
    pointer(word).filter(|_| word & 2 == 0)
}

impl<'a> Objects<'a> {
    pub fn new(memory: &'a mut Memory, layout: &'a HeapLayout) -> Self {
        Self { memory, layout, classes: IndexSet::new(), maps: FxHashMap::default() }
    }

    pub fn field(&mut self, object: u64, offset: u64) -> Option<u64> {
        strong(self.memory.word(object + offset))
    }

    pub fn number(&mut self, object: u64, offset: u64) -> Option<u64> {
        small_integer(self.memory.word(object + offset))?.try_into().ok()
    }

    pub fn length(&mut self, array: u64) -> Option<u64> {
        self.number(array, self.layout.frames.array_length)
    }

    fn bits(&mut self, address: u64) -> u64 {
        self.memory.word(address & !7) >> (address % 8 * 8)
    }

    /// A map's own map describes maps, which no other object's does.
    fn map_at(&mut self, address: u64) -> Option<Map> {
        if let Some(&map) = self.maps.get(&address) {
            return Some(map);
        }
        let (of_maps, type_offset) = (self.field(address, 0)?, self.layout.frames.instance_type);
        (self.bits(of_maps + type_offset) as u16 == self.layout.map).then_some(())?;
        let instance_type = self.bits(address + type_offset) as u16;
        let bytes = WORD * (self.bits(address + self.layout.size_in_words) & 0xff);
        if self.maps.len() == MAX_MAPS {
            self.maps.clear();
        }
        Some(*self.maps.entry(address).or_insert(Map { instance_type, bytes, class: None }))
    }

    pub fn type_of(&mut self, object: u64) -> Option<u16> {
        let map = self.field(object, 0)?;
        Some(self.map_at(map)?.instance_type)
    }

    /// An object that a collection has just moved has its new address in the place of its map.
    pub fn after_moving(&mut self, object: u64) -> Option<u64> {
        if self.type_of(object).is_some() {
            return Some(object);
        }
        let moved = strong(self.memory.word(object) ^ 1)?;
        self.type_of(moved).and(Some(moved))
    }

    /// `None` for code and what describes it.
    pub fn read(&mut self, address: u64) -> Option<Object> {
        let (layout, map_address) = (self.layout, self.field(address, 0)?);
        let (frames, map) = (&layout.frames, self.map_at(map_address)?);
        let array = |length: u64| frames.array_data + WORD * length;
        let (bytes, has_references) = match map.instance_type {
            it if layout.code.contains(&it) => return None,
            it if map.bytes > 0 => (map.bytes, it != layout.number),
            it if it & frames.strings.other_types == 0 => {
                let (units, width) = self.extent(address, it);
                (frames.strings.content + units * width, false)
            }
            it if layout.arrays.contains(&it) || layout.contexts.contains(&it) => {
                (array(self.length(address)?), true)
            }
            it if it == layout.property_array => {
                (array(self.length(address)? & PROPERTY_COUNT_MASK), true)
            }
            it if it == layout.double_array => (array(self.length(address)?), false),
            it if it == frames.types.byte_arrays[0] => (array(0) + self.length(address)?, false),
            _ => return None,
        };
        let bytes = Some(bytes.next_multiple_of(WORD)).filter(|&it| it <= MAX_OBJECT_BYTES)?;
        let is_buffer = map.instance_type == layout.array_buffer;
        let contents = if is_buffer { self.memory.word(address + layout.buffer_bytes) } else { 0 };
        Some(Object {
            class: map.class.unwrap_or_else(|| self.classify(map_address, map.instance_type)),
            // What is only reserved, as for WebAssembly, is not in its length.
            bytes: bytes + if contents >> 40 == 0 { contents } else { 0 },
            references_end: if has_references { bytes } else { 0 },
        })
    }

    fn classify(&mut self, map: u64, instance_type: u16) -> ClassId {
        let (layout, frames) = (self.layout, &self.layout.frames);
        let name = match instance_type {
            _ if self.classes.len() >= MAX_CLASSES => "(other classes)".into(),
            it if it & frames.strings.other_types == 0 => "(string)".into(),
            it if frames.types.functions.contains(&it) => "(closure)".into(),
            it if it >= layout.first_receiver => self.constructor(map).unwrap_or("Object".into()),
            it if it == layout.number => "(number)".into(),
            it if layout.contexts.contains(&it) => "(captured variables)".into(),
            it if it == layout.property_array => "(properties)".into(),
            it if it == layout.arrays.start || it == layout.double_array => "(elements)".into(),
            it if layout.arrays.contains(&it) => "(hash table)".into(),
            _ => "(V8's own)".into(),
        };
        let class = self.classes.insert_full(name).0 as ClassId;
        self.maps.entry(map).and_modify(|map| map.class = Some(class));
        class
    }

    fn constructor(&mut self, mut map: u64) -> Option<String> {
        let (layout, frames) = (self.layout, &self.layout.frames);
        for _ in 0..MAX_TRANSITIONS {
            map = self.field(map, layout.constructor)?;
            if self.type_of(map)? != layout.map {
                break;
            }
        }
        frames.types.functions.contains(&self.type_of(map)?).then_some(())?;
        let shared = self.field(map, frames.shared)?;
        let name_or_scope = self.field(shared, frames.name_or_scope)?;
        let name = match self.type_of(name_or_scope)? == frames.types.scope {
            true => self.function_name(name_or_scope)?,
            false => name_or_scope,
        };
        self.text(name)
    }

    /// Its length, and the bytes of a character.
    fn extent(&mut self, string: u64, instance_type: u16) -> (u64, u64) {
        let strings = &self.layout.frames.strings;
        let units = self.bits(string + strings.length) & u64::from(u32::MAX);
        (units, if instance_type & strings.one_byte != 0 { 1 } else { 2 })
    }

    /// Only for names in the program's source, which V8 keeps in one piece.
    pub fn text(&mut self, string: u64) -> Option<String> {
        let strings = &self.layout.frames.strings;
        let mut string = string;
        if self.type_of(string)? & (strings.other_types | strings.shape_mask) == strings.thin {
            string = self.field(string, strings.content)?;
        }
        let instance_type = self.type_of(string)?;
        let (units, width) = self.extent(string, instance_type);
        let is_flat =
            instance_type & (strings.other_types | strings.shape_mask) == strings.sequential;
        (is_flat && (1..=MAX_NAME_UNITS).contains(&units)).then(|| {
            let unit = |index| self.bits(string + strings.content + index * width) as u16;
            let mask = if width == 1 { 0xff } else { 0xffff };
            String::from_utf16_lossy(&Vec::from_iter((0..units).map(unit).map(|it| it & mask)))
        })
    }
}

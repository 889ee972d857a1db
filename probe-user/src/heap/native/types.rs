//! Blocks by type: a language's class, a C++ class, one of Boehm's kinds, or else a size class.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::vtables::Vtables;
use crate::{
    heap::{
        allocator::{Block, Collected},
        census::TypeTotal,
        images::Images,
        language::{ClassId, Language, Object},
        memory::Memory,
        size_class,
    },
    show,
};

/// Beyond this many, new classes go by their size alone.
const MAX_TYPES: usize = 1 << 16;

pub type TypeId = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    Vtable(ClassId),
    /// It has one row for all sizes.
    Language(ClassId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    class: Option<Class>,
    collected: Option<Collected>,
    size_class: u64,
}

struct Sum {
    key: Key,
    largest: u64,
    bytes: u64,
    blocks: u64,
    unreachable_bytes: u64,
    /// The part of that which a collector will free.
    garbage_bytes: u64,
}

pub struct Types<'a> {
    pub language: Option<Box<dyn Language + 'a>>,
    pub is_traced: bool,
    vtables: Vtables<'a>,
    sums: Vec<Sum>,
    ids: FxHashMap<Key, TypeId>,
    last: Option<(Key, TypeId)>,
}

impl<'a> Types<'a> {
    pub fn new(images: &'a Images, language: Option<Box<dyn Language + 'a>>) -> Self {
        Self {
            is_traced: language.as_ref().is_some_and(|it| it.is_traced()),
            language,
            vtables: Vtables::new(images),
            sums: Vec::new(),
            ids: FxHashMap::default(),
            last: None,
        }
    }

    #[inline]
    pub fn object(&mut self, memory: &mut Memory, block: &Block) -> Option<Object> {
        self.language.as_mut()?.object(memory, block)
    }

    #[inline]
    pub fn of(&mut self, memory: &mut Memory, block: &Block) -> TypeId {
        self.read(memory, block).0
    }

    #[inline]
    pub fn read(&mut self, memory: &mut Memory, block: &Block) -> (TypeId, Option<Object>) {
        let object = self.object(memory, block);
        let mut key = Key { class: None, collected: None, size_class: size_class(block.bytes) };
        if let Some(object) = &object {
            (key.class, key.size_class) = (Some(Class::Language(object.class)), 0);
        } else if !block.kind.is_slot() {
            let first_word = memory.word(block.contents().start);
            key.class = self.vtables.class(memory, first_word).map(Class::Vtable);
            key.collected = block.kind.collected;
        }
        (self.id(key, block), object)
    }

    #[inline]
    pub fn is_class(&self, id: TypeId) -> bool {
        matches!(self.sums[id as usize].key.class, Some(Class::Language(_)))
    }

    fn name(&self, class: Class) -> &str {
        match class {
            Class::Vtable(id) => self.vtables.name(id),
            Class::Language(id) => self.language.as_ref().map_or("", |it| it.class_name(id)),
        }
    }

    #[inline]
    fn id(&mut self, mut key: Key, block: &Block) -> TypeId {
        if let Some((_, id)) = self.last.filter(|&(last, _)| last == key) {
            return id;
        }
        if self.sums.len() >= MAX_TYPES && !self.ids.contains_key(&key) {
            (key.class, key.size_class) = (None, size_class(block.bytes));
        }
        let id = *self.ids.entry(key).or_insert_with(|| {
            self.sums.push(Sum {
                key,
                largest: block.bytes,
                bytes: 0,
                blocks: 0,
                unreachable_bytes: 0,
                garbage_bytes: 0,
            });
            self.sums.len() as TypeId - 1
        });
        self.last = Some((key, id));
        id
    }

    #[inline]
    pub fn count(&mut self, id: TypeId, block: &Block) {
        let sum = &mut self.sums[id as usize];
        sum.largest = sum.largest.max(block.bytes);
        sum.bytes += block.bytes;
        sum.blocks += 1;
    }

    pub fn count_part(&mut self, owner: TypeId, part: &Block) {
        self.sums[owner as usize].bytes += part.bytes;
    }

    pub fn count_unreachable(&mut self, id: TypeId, block: &Block, is_garbage: bool) {
        let sum = &mut self.sums[id as usize];
        sum.unreachable_bytes += block.bytes;
        sum.garbage_bytes += if is_garbage { block.bytes } else { 0 };
    }

    /// `Order (64 B)`, `32 B atomic`, `272 B`, or `up to 4.5 KiB` where sizes differ.
    pub fn label(&self, id: TypeId) -> String {
        let sum = &self.sums[id as usize];
        let bound = if sum.bytes < sum.largest.saturating_mul(sum.blocks) { "up to " } else { "" };
        let size = format!("{bound}{}", show::bytes(sum.largest as f64));
        match (sum.key.class, sum.key.collected) {
            (Some(class @ Class::Language(_)), _) => self.name(class).into(),
            (Some(class), _) => format!("{} ({size})", self.name(class)),
            (None, Some(kind)) => format!("{size} {}", kind.name()),
            (None, None) => size,
        }
    }

    /// Largest first.
    pub fn totals(&self) -> Vec<TypeTotal> {
        let total = |(id, sum): (TypeId, &Sum)| TypeTotal {
            name: (sum.key.class.map(|class| self.name(class).into()))
                .or(sum.key.collected.map(Collected::name)),
            size: sum.largest,
            bytes: sum.bytes,
            blocks: sum.blocks,
            unreachable_bytes: Some(sum.unreachable_bytes.min(sum.bytes)),
            is_collected: sum.key.collected.is_some()
                || 2 * sum.garbage_bytes > sum.unreachable_bytes,
            label: self.label(id),
        };
        let mut totals =
            Vec::from_iter((0..).zip(&self.sums).filter(|(_, sum)| sum.blocks > 0).map(total));
        totals.sort_by_key(|total| (Reverse(total.bytes), total.size));
        totals
    }
}

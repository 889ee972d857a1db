//! How large each class's objects are, and where they have references.

use rustc_hash::FxHashMap;

use super::{metadata::Metadata, vm::Vm};
use crate::heap::{graph::ClassId, memory::Memory};

const MAX_CLASSES: usize = 1 << 20;
/// A class file has no room for more fields.
const MAX_FIELDS: u32 = 1 << 16;

pub struct Class {
    pub address: u64,
    pub name: String,
    pub shape: Shape,
    /// The offsets of the fields that always hold what they refer to.
    pub references: Vec<u64>,
}

/// Sizes and offsets are in bytes.
#[derive(Clone, Copy)]
pub enum Shape {
    Plain {
        bytes: u64,
    },
    Array {
        header_bytes: u64,
        element_log2: u32,
        has_references: bool,
    },
    /// `java.lang.Class`. Its static fields follow these bytes, and are roots of their own.
    Mirror {
        bytes: u64,
    },
    /// It holds its referent once that is queued for `finalize`, and `next` is set.
    Finalizer {
        bytes: u64,
        referent: u64,
        next: u64,
    },
    /// A virtual thread's frames. Two ints say how many words follow, and which is the first in use.
    StackChunk {
        bytes: u64,
        words: u64,
        first: u64,
    },
}

pub struct Classes {
    pub metadata: Metadata,
    all: Vec<Class>,
    by_address: FxHashMap<u64, ClassId>,
    reference_bytes: u64,
    // Offsets in `InstanceKlass`, and its size.
    layout_helper: u64,
    vtable_words: u64,
    itable_words: u64,
    oop_map_count: u64,
    instance_class_bytes: u64,
}

impl std::ops::Index<ClassId> for Classes {
    type Output = Class;

    #[inline]
    fn index(&self, id: ClassId) -> &Class {
        &self.all[id as usize]
    }
}

impl Classes {
    pub fn of(vm: &Vm, memory: &mut Memory, reference_bytes: u64) -> Result<Self, String> {
        Ok(Self {
            metadata: Metadata::of(vm, memory)?,
            all: Vec::new(),
            by_address: FxHashMap::default(),
            reference_bytes,
            layout_helper: vm.at("Klass::_layout_helper")?,
            vtable_words: vm
                .tables
                .offset(&["Klass::_vtable_len", "InstanceKlass::_vtable_len"])?,
            itable_words: vm.at("InstanceKlass::_itable_len")?,
            oop_map_count: vm.at("InstanceKlass::_nonstatic_oop_map_size")?,
            instance_class_bytes: vm.at("InstanceKlass")?,
        })
    }

    /// `None` if no class that has objects is there.
    #[inline]
    pub fn at(&mut self, memory: &mut Memory, address: u64) -> Option<ClassId> {
        self.by_address.get(&address).copied().or_else(|| self.add(memory, address))
    }

    pub fn is_array(&self, memory: &mut Memory, class: u64) -> bool {
        (memory.u32(class + self.layout_helper) as i32) < 0
    }

    #[cold]
    fn add(&mut self, memory: &mut Memory, address: u64) -> Option<ClassId> {
        // It may have been loaded a moment ago.
        memory.refresh_page(address);
        let class = self.read(memory, address).filter(|_| self.all.len() < MAX_CLASSES)?;
        let id = self.all.len() as ClassId;
        self.all.push(class);
        self.by_address.insert(address, id);
        Some(id)
    }

    /// The layout helper is an instance's size, with a flag in its lowest bit. For an array it is
    /// four bytes, from the highest: a tag, the header's size, the element's type and its log2 size.
    fn read(&self, memory: &mut Memory, address: u64) -> Option<Class> {
        const OBJECT_ARRAY: u8 = 0x80;
        let name = self.metadata.name(memory, address)?;
        let helper = memory.u32(address + self.layout_helper);
        if self.is_array(memory, address) {
            let [tag, header_bytes, _, element_log2] = helper.to_be_bytes();
            let shape = Shape::Array {
                header_bytes: header_bytes.into(),
                element_log2: (element_log2 <= 3).then_some(element_log2.into())?,
                has_references: tag == OBJECT_ARRAY,
            };
            return Some(Class { address, name, shape, references: Vec::new() });
        }
        let bytes = Some(u64::from(helper & !7)).filter(|&bytes| bytes > 0)?;
        let mut references = self.oop_map(memory, address, bytes)?;
        let lineage = self.metadata.lineage(memory, address);
        // Each kind of reference extends `Reference`, which extends `Object`.
        let kind = lineage.iter().rev().nth(2).and_then(|&it| self.metadata.name(memory, it));
        let mut field = |name| self.metadata.field_offset(memory, address, name);
        let mut shape = match name.as_str() {
            "java.lang.Class" => Shape::Mirror { bytes },
            "jdk.internal.vm.StackChunk" => {
                Shape::StackChunk { bytes, words: field("size")?, first: field("sp")? }
            }
            _ => Shape::Plain { bytes },
        };
        // The map of a `Reference` leaves out its referent, and in JDK 8 the link of its queue.
        if let Some(kind) = kind.as_deref().and_then(|it| it.strip_prefix("java.lang.ref."))
            && let Some((referent, next)) = field("referent").zip(field("next"))
        {
            references.extend(Some(next).filter(|next| !references.contains(next)));
            match kind {
                // It stays until memory is short.
                "SoftReference" => references.push(referent),
                "FinalReference" => shape = Shape::Finalizer { bytes, referent, next },
                _ => {}
            }
        }
        Some(Class { address, name, shape, references })
    }

    /// It follows the class's two tables of methods. Each entry is an offset and a count.
    fn oop_map(&self, memory: &mut Memory, class: u64, object_bytes: u64) -> Option<Vec<u64>> {
        let [vtable, itable, entries] = [self.vtable_words, self.itable_words, self.oop_map_count]
            .map(|offset| memory.u32(class + offset));
        let map = class + self.instance_class_bytes + 8 * (u64::from(vtable) + u64::from(itable));
        let mut offsets = Vec::new();
        for entry in (map..).step_by(8).take(entries.min(MAX_FIELDS) as usize) {
            let (first, count) = (u64::from(memory.u32(entry)), memory.u32(entry + 4));
            let end = first + u64::from(count) * self.reference_bytes;
            let fits = first >= 8 && end <= object_bytes && count <= MAX_FIELDS;
            (fits && offsets.len() < MAX_FIELDS as usize).then_some(())?;
            offsets.extend((first..end).step_by(self.reference_bytes as usize));
        }
        Some(offsets)
    }
}

//! The names and fields of classes, from their `Klass` structures.

use super::vm::{Vm, pointer};
use crate::{
    heap::memory::Memory,
    runtimes::hotspot::{Stream, of_type},
};

const MAX_NAME_BYTES: u16 = 1024;
const MAX_FIELD_STREAM_BYTES: u32 = 1 << 20;
const MAX_SUPERCLASSES: usize = 256;
const ACC_STATIC: u32 = 8;
/// The first version with a stream of fields.
const STREAM_VERSION: u64 = 21;

/// Offsets in bytes, each named for its C++ class and field.
pub struct Metadata {
    /// The `Klass` of `java.lang.Object`.
    pub object_class: u64,
    class_name: u64,
    class_super: u64,
    class_primary_supers: u64,
    class_super_check: u64,
    class_secondary_cache: u64,
    class_pool: u64,
    pool_bytes: u64,
    symbol_length: u64,
    symbol_text: u64,
    fields: Fields,
}

enum Fields {
    /// Six shorts for each: its flags, name, signature and initial value, and two of its offset.
    Table { array: u64, count: u64 },
    /// Compressed numbers, of which a field has an optional one for each of these bits in its flags.
    Stream { array: u64, optional_bits: u32 },
}

struct Field {
    name_index: u64,
    offset: u64,
    is_static: bool,
}

impl Metadata {
    pub fn of(vm: &Vm, memory: &mut Memory) -> Result<Self, String> {
        let object_class = vm.tables.value(&[
            "vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)]",
            "SystemDictionary::_well_known_klasses[SystemDictionary::Object_klass_knum]",
        ])?;
        let bit = |name| {
            let shift = vm.tables.value(&[&format!("FieldInfo::FieldFlags::_ff_{name}")]);
            shift.map(|shift| 1_u32.wrapping_shl(shift as u32))
        };
        let fields = match vm.at("InstanceKlass::_fieldinfo_stream") {
            Ok(array) => Fields::Stream {
                array,
                optional_bits: bit("initialized")? | bit("generic")? | bit("contended")?,
            },
            Err(_) => Fields::Table {
                array: vm.at("InstanceKlass::_fields")?,
                count: vm.at("InstanceKlass::_java_fields_count")?,
            },
        };
        Ok(Self {
            object_class: pointer(memory, object_class).unwrap_or(0),
            class_name: vm.at("Klass::_name")?,
            class_super: vm.at("Klass::_super")?,
            class_primary_supers: vm.at("Klass::_primary_supers[0]")?,
            class_super_check: vm.at("Klass::_super_check_offset")?,
            class_secondary_cache: vm.at("Klass::_secondary_super_cache")?,
            class_pool: vm.at("InstanceKlass::_constants")?,
            pool_bytes: vm.at("ConstantPool")?,
            symbol_length: vm.at("Symbol::_length")?,
            symbol_text: vm.at("Symbol::_body")?,
            fields,
        })
    }

    /// A class lists `Object` first among its supertypes, and says where in that list it is itself.
    /// Nothing else looks like that, so no other memory is ever taken for a name.
    pub fn is_class(&self, memory: &mut Memory, class: u64) -> bool {
        class.is_multiple_of(8)
            && memory.is_resident(class)
            && pointer(memory, class + self.class_primary_supers) == Some(self.object_class)
            && {
                let own = u64::from(memory.u32(class + self.class_super_check));
                own == self.class_secondary_cache || memory.word(class + own) == class
            }
    }

    /// As a Java programmer writes it.
    pub fn name(&self, memory: &mut Memory, class: u64) -> Option<String> {
        self.is_class(memory, class).then_some(())?;
        Some(of_type(&self.symbol(memory, class + self.class_name)?))
    }

    /// The class itself, and then each that it extends.
    pub fn lineage(&self, memory: &mut Memory, class: u64) -> Vec<u64> {
        let parent = |&class: &u64| pointer(memory, class + self.class_super);
        std::iter::successors(Some(class), parent).take(MAX_SUPERCLASSES).collect()
    }

    /// Of an instance field, its own or inherited. Where a name is used twice, the JDK's class has it.
    pub fn field_offset(&self, memory: &mut Memory, class: u64, name: &str) -> Option<u64> {
        self.lineage(memory, class).into_iter().rev().find_map(|class| {
            let mut fields = self.fields(memory, class)?.into_iter().filter(|it| !it.is_static);
            let is_it = |it: &Field| self.name_of(memory, class, it).as_deref() == Some(name);
            fields.find(is_it).map(|field| field.offset)
        })
    }

    pub fn field_name(&self, memory: &mut Memory, class: u64, offset: u64) -> Option<String> {
        let mut lineage = self.lineage(memory, class).into_iter();
        lineage.find_map(|class| self.own_field_name(memory, class, offset, false))
    }

    /// `offset` is into its `java.lang.Class` object.
    pub fn static_name(&self, memory: &mut Memory, class: u64, offset: u64) -> Option<String> {
        let class_name = self.name(memory, class)?;
        Some(format!("{class_name}.{}", self.own_field_name(memory, class, offset, true)?))
    }

    fn own_field_name(
        &self,
        memory: &mut Memory,
        class: u64,
        offset: u64,
        is_static: bool,
    ) -> Option<String> {
        let fields = self.fields(memory, class)?;
        let field = fields.iter().find(|it| (it.offset, it.is_static) == (offset, is_static))?;
        self.name_of(memory, class, field)
    }

    fn name_of(&self, memory: &mut Memory, class: u64, field: &Field) -> Option<String> {
        let pool = pointer(memory, class + self.class_pool)?;
        self.symbol(memory, pool + self.pool_bytes + 8 * field.name_index)
    }

    /// Without those that the JVM adds for itself. Both arrays start with their length, an int.
    fn fields(&self, memory: &mut Memory, class: u64) -> Option<Vec<Field>> {
        self.is_class(memory, class).then_some(())?;
        match self.fields {
            Fields::Table { array, count } => {
                let first = pointer(memory, class + array)? + 4;
                let count = u64::from(memory.u16(class + count));
                let field = |index| {
                    let [flags, name, low, high] = [0, 1, 4, 5]
                        .map(|slot| u32::from(memory.u16(first + 12 * index + 2 * slot)));
                    Field::new(name, (high << 16 | low) >> 2, flags)
                };
                Some((0..count).map(field).collect())
            }
            Fields::Stream { array, optional_bits } => {
                let array = pointer(memory, class + array)?;
                let length = memory.u32(array).min(MAX_FIELD_STREAM_BYTES);
                let bytes = memory.bytes(array + 4, length.into());
                let mut stream = Stream::new(&bytes, STREAM_VERSION);
                let (count, _injected) = (stream.number()?, stream.number()?);
                let field = |_| {
                    let [name, _signature, offset, access, flags] =
                        [(); 5].map(|()| stream.number());
                    for _ in 0..(flags? & optional_bits).count_ones() {
                        stream.number()?;
                    }
                    Some(Field::new(name?, offset?, access?))
                };
                (0..count).map(field).collect()
            }
        }
    }

    /// The one that this word points to. No name has a zero byte.
    fn symbol(&self, memory: &mut Memory, word: u64) -> Option<String> {
        let symbol = pointer(memory, word)?;
        let length = memory.u16(symbol + self.symbol_length).min(MAX_NAME_BYTES);
        let text = memory.bytes(symbol + self.symbol_text, length.into());
        (length > 0 && !text.contains(&0)).then(|| String::from_utf8_lossy(&text).into_owned())
    }
}

impl Field {
    fn new(name_index: u32, offset: u32, access: u32) -> Self {
        let is_static = access & ACC_STATIC != 0;
        Self { name_index: name_index.into(), offset: offset.into(), is_static }
    }
}

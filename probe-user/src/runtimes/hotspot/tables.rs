//! The VMStructs tables, in which the JVM describes itself for debuggers.
//!
//! Static initialisers fill them, so they are read from the process and not from the file.

use rustc_hash::FxHashMap;

use super::memory::{Copied, Field};
use crate::{elf::Binary, target::Process};

const MAX_ENTRIES: u64 = 10_000;
/// A larger offset or size is damage.
const MAX_STRUCTURE_BYTES: u64 = 1 << 16;

/// `libjvm.so` in one process.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub process: &'a Process,
    pub binary: &'a Binary,
    pub bias: u64,
}

/// Where the tables are read from.
pub trait Source {
    fn symbol(&self, name: &str) -> Option<u64>;
    fn copy(&mut self, address: u64, bytes: u64) -> Option<Vec<u8>>;
    /// A C string that is not empty.
    fn text(&mut self, address: u64) -> Option<String>;
}

/// Each method takes the names that versions have had for one thing, newest first. Its error is
/// the first of them.
pub struct Tables {
    /// Offsets and addresses by `Class::field`, sizes by `Class`, and constants by name.
    values: FxHashMap<String, u64>,
    /// By `Class::field`.
    types: FxHashMap<String, String>,
}

impl Tables {
    /// `None` until the initialisers have run.
    pub fn read(mut source: impl Source) -> Option<Self> {
        let (mut values, mut types) = (FxHashMap::default(), FxHashMap::default());
        let columns = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        for [class, field, of_type, is_static, offset, address] in
            table(&mut source, "Struct", columns)?
        {
            let name = format!("{}::{}", source.text(class)?, source.text(field)?);
            types.extend(source.text(of_type).map(|of_type| (name.clone(), of_type)));
            values.insert(name, if is_static as u32 != 0 { address } else { offset });
        }
        for (kind, columns) in [
            ("Type", ["TypeName", "Size"]),
            ("IntConstant", ["Name", "Value"]),
            ("LongConstant", ["Name", "Value"]),
        ] {
            for [name, value] in table(&mut source, kind, columns)? {
                values.insert(source.text(name)?, value);
            }
        }
        Some(Self { values, types })
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// A variable's address, or a constant.
    pub fn value(&self, names: &[&str]) -> Result<u64, String> {
        names.iter().find_map(|&name| self.values.get(name).copied()).ok_or(names[0].into())
    }

    /// A field's offset, or a class's size.
    pub fn offset(&self, names: &[&str]) -> Result<u64, String> {
        self.value(names).ok().filter(|&it| it < MAX_STRUCTURE_BYTES).ok_or(names[0].into())
    }

    /// A field's C++ type.
    pub fn type_of(&self, name: &str) -> Option<&str> {
        self.types.get(name).map(String::as_str)
    }

    /// For a field whose width differs between versions.
    pub fn field(&self, name: &str) -> Result<Field, String> {
        let bytes = match self.type_of(name) {
            Some("address") => 8,
            Some("int") => 4,
            Some("int16_t" | "uint16_t" | "u2") => 2,
            _ => return Err(name.into()),
        };
        Ok(Field { offset: self.offset(&[name])?, bytes })
    }
}

impl Library<'_> {
    pub fn address(&self, symbol: &str) -> Option<u64> {
        Some(self.binary.symbols.matching(symbol).next()?.addresses.start.wrapping_add(self.bias))
    }

    pub fn value(&self, symbol: &str) -> Option<u64> {
        self.process.word(self.address(symbol)?)
    }

    /// An option such as `-XX:+UseTLAB`, which is off in a version that lacks it.
    pub fn is_on(&self, flag: &str) -> bool {
        self.value(flag).is_some_and(|word| word as u8 == 1)
    }

    /// The symbol of an object's virtual table, which tells its class.
    pub fn class_of(&self, object: u64) -> Option<&str> {
        Some(self.binary.symbols.covering(self.process.word(object)?.wrapping_sub(self.bias))?.name)
    }
}

impl Source for Library<'_> {
    fn symbol(&self, name: &str) -> Option<u64> {
        self.address(name)
    }

    fn copy(&mut self, address: u64, bytes: u64) -> Option<Vec<u8>> {
        Copied::read(self.process, address, bytes).map(|copy| copy.0)
    }

    fn text(&mut self, address: u64) -> Option<String> {
        self.process.text(address)
    }
}

/// The rows up to the one whose first column is null. The stride is the last thing that the
/// initialisers set for a table.
fn table<const N: usize>(
    source: &mut impl Source,
    name: &str,
    columns: [&str; N],
) -> Option<Vec<[u64; N]>> {
    let mut value = |suffix: &str| {
        let address = source.symbol(&format!("gHotSpotVM{name}{suffix}"))?;
        Copied(source.copy(address, 8)?).word(0)
    };
    let stride = value("EntryArrayStride").filter(|it| (1..MAX_STRUCTURE_BYTES).contains(it))?;
    let first = value("s")?;
    let offsets = columns.map(|it| value(&format!("Entry{it}Offset")));
    let mut rows = Vec::new();
    for index in 0..MAX_ENTRIES {
        let entry = Copied(source.copy(first.checked_add(stride * index)?, stride)?);
        let mut row = [0; N];
        for (cell, offset) in row.iter_mut().zip(offsets) {
            *cell = entry.word(offset?)?;
        }
        if row[0] == 0 {
            break;
        }
        rows.push(row);
    }
    Some(rows)
}

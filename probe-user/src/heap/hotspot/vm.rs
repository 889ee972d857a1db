//! What a JVM says about itself: its tables, its options and its variables.

use rustc_hash::FxHashMap;

use crate::{
    heap::{
        images::Image,
        memory::{ADDRESS_LIMIT, Memory},
    },
    runtimes::hotspot::{Source, Tables},
};

const MAX_FLAGS: u64 = 10_000;
const MAX_NAME_BYTES: u64 = 256;

/// An error of its methods names what the tables lack.
pub struct Vm<'a> {
    pub library: &'a Image,
    pub tables: Tables,
    /// The address of each option's value.
    flags: FxHashMap<String, u64>,
}

/// A field that refers to an object from outside the heap.
#[derive(Clone, Copy)]
pub struct HandleField {
    offset: u64,
    /// It has the address of a handle. In older versions it is the handle itself.
    is_indirect: bool,
}

impl<'a> Vm<'a> {
    pub fn read(library: &'a Image, memory: &mut Memory) -> Option<Self> {
        let tables = Tables::read(Loaded { library, memory })?;
        let flags = flags(&tables, &mut Loaded { library, memory }).unwrap_or_default();
        Some(Self { library, tables, flags })
    }

    pub fn at(&self, name: &str) -> Result<u64, String> {
        self.tables.offset(&[name])
    }

    pub fn flag(&self, name: &str) -> Result<u64, String> {
        self.flags.get(name).copied().ok_or_else(|| format!("the option {name}"))
    }

    /// An option is off in a version that lacks it.
    pub fn is_on(&self, memory: &mut Memory, name: &str) -> bool {
        self.flag(name).is_ok_and(|address| memory.u8(address) == 1)
    }

    pub fn handle(&self, names: &[&str]) -> Result<HandleField, String> {
        let is_indirect = !names.iter().any(|name| self.tables.type_of(name) == Some("oop"));
        Ok(HandleField { offset: self.tables.offset(names)?, is_indirect })
    }
}

impl HandleField {
    /// The address of a word that points to the object wherever it moves.
    pub fn of(self, memory: &mut Memory, structure: u64) -> Option<u64> {
        match self.is_indirect {
            true => pointer(memory, structure + self.offset),
            false => Some(structure + self.offset),
        }
    }
}

/// `None` for null, and for what is no address. Offsets can be added to any other.
pub fn pointer(memory: &mut Memory, address: u64) -> Option<u64> {
    Some(memory.word(address)).filter(|word| (1..ADDRESS_LIMIT).contains(word))
}

fn flags(tables: &Tables, loaded: &mut Loaded) -> Option<FxHashMap<String, u64>> {
    let class = if tables.has("JVMFlag") { "JVMFlag" } else { "Flag" };
    let variable = |name| tables.value(&[&format!("{class}::{name}")]).ok();
    let offset = |name| tables.offset(&[&format!("{class}{name}")]).ok();
    let (stride, name, value) = (offset("")?, offset("::_name")?, offset("::_addr")?);
    let first = pointer(loaded.memory, variable("flags")?)?;
    let count = loaded.memory.word(variable("numFlags")?).min(MAX_FLAGS);
    let flag = |index| {
        let entry = first + index * stride;
        let name = pointer(loaded.memory, entry + name)?;
        Some((loaded.text(name)?, pointer(loaded.memory, entry + value)?))
    };
    Some((0..count).filter_map(flag).collect())
}

struct Loaded<'a> {
    library: &'a Image,
    memory: &'a mut Memory,
}

impl Source for Loaded<'_> {
    fn symbol(&self, name: &str) -> Option<u64> {
        Some(self.library.symbol(name)?.start)
    }

    fn copy(&mut self, address: u64, bytes: u64) -> Option<Vec<u8>> {
        self.memory.is_resident(address).then(|| self.memory.bytes(address, bytes))
    }

    fn text(&mut self, address: u64) -> Option<String> {
        let bytes = (0..MAX_NAME_BYTES).map(|index| self.memory.u8(address.wrapping_add(index)));
        let text = Vec::from_iter(bytes.take_while(|&byte| byte != 0));
        (!text.is_empty()).then(|| String::from_utf8_lossy(&text).into_owned())
    }
}

//! Names what lookups ask for.

use gcprobe_ebpf::Registers;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    elf::demangle,
    profile::{self, KeyId, Name},
    runtimes::Key,
    stacks::AddressSpace,
    target::Process,
};

const MAX_KEYS: usize = 50_000;
const UNREAD: &str = "(unreadable)";
/// Where a `link_map`, which is what `dlopen` returns, keeps the library's path.
const LINK_MAP_NAME: u64 = 8;

#[derive(Default)]
pub struct Keys {
    all: IndexSet<profile::Key, FxBuildHasher>,
    pub new: Vec<profile::Key>,
}

/// What has been worked out about one process's addresses.
#[derive(Default)]
pub struct KeyCache {
    addresses: FxHashMap<u64, Option<KeyId>>,
    /// The library of each name that was asked of each handle.
    symbols: FxHashMap<(u64, Name), Option<Name>>,
}

pub struct LookupArguments<'a> {
    pub key: Key,
    pub registers: &'a Registers,
    pub text: &'a [u8],
}

impl Keys {
    /// `None` for a lookup that has no key, and `Some(None)` when the table is full.
    pub fn name(
        &mut self,
        arguments: &LookupArguments,
        process: &Process,
        space: &AddressSpace,
        cache: &mut KeyCache,
    ) -> Option<Option<KeyId>> {
        if cache.addresses.len() + cache.symbols.len() > MAX_KEYS {
            *cache = KeyCache::default();
        }
        // A probe can't read a page that the process has not touched yet.
        let text = |register| match arguments.text {
            [] => process.text(arguments.registers.get(register)?).map(Name::from),
            copied => Some(Name::from(String::from_utf8_lossy(copied))),
        };
        Some(match arguments.key {
            Key::None => return None,
            Key::Address(register) => {
                let address = arguments.registers.get(register)?;
                // By its number now and by its name later, it would pass for two keys.
                space.region(address).is_none_or(|it| it.pending.is_none()).then_some(())?;
                *cache
                    .addresses
                    .entry(address)
                    .or_insert_with(|| self.intern(at_address(space, address)))
            }
            Key::Library(register) => {
                let is_null = arguments.registers.get(register) == Some(0);
                let name =
                    text(register).unwrap_or(if is_null { "(the program)" } else { UNREAD }.into());
                self.intern(profile::Key { name, library: None })
            }
            Key::Symbol { handle, name } => {
                let handle = arguments.registers.get(handle)?;
                // RTLD_DEFAULT and RTLD_NEXT are no addresses, so they name no library.
                let path = || {
                    process.text(process.word(handle.checked_add(LINK_MAP_NAME)?)?).map(Name::from)
                };
                let name = text(name).unwrap_or(UNREAD.into());
                let find = || defining_library(space, &name).or_else(path);
                let library = cache.symbols.entry((handle, name.clone())).or_insert_with(find);
                self.intern(profile::Key { name, library: library.clone() })
            }
        })
    }

    fn intern(&mut self, key: profile::Key) -> Option<KeyId> {
        let index = self.all.get_index_of(&key).or_else(|| {
            (self.all.len() < MAX_KEYS).then(|| {
                self.new.push(key.clone());
                self.all.insert_full(key).0
            })
        });
        index.map(|index| KeyId(index as u32))
    }
}

/// A search goes on from a handle's library to those that it needs, so the answer may be in any.
fn defining_library(space: &AddressSpace, symbol: &str) -> Option<Name> {
    let mut binaries =
        space.modules().map(|(it, _)| &it.binary).filter(|it| it.symbols.has(symbol));
    let path = &binaries.next()?.path;
    binaries.all(|other| other.path == *path).then(|| path.to_string_lossy().into())
}

fn at_address(space: &AddressSpace, address: u64) -> profile::Key {
    let Some((module, address)) = space.locate(address) else {
        return profile::Key { name: format!("{address:#x}").into(), library: None };
    };
    let name = match module.binary.symbols.covering(address) {
        Some(symbol) if symbol.addresses.start == address => demangle(symbol.name),
        Some(symbol) => {
            format!("{}+{:#x}", demangle(symbol.name), address - symbol.addresses.start)
        }
        None => format!("{}+{address:#x}", module.binary.file_name()),
    };
    profile::Key { name: name.into(), library: Some(module.binary.path.to_string_lossy().into()) }
}

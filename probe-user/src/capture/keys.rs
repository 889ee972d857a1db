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
    handles: FxHashMap<u64, Option<Name>>,
}

pub struct Asked<'a> {
    pub key: Key,
    pub registers: &'a Registers,
    pub text: &'a [u8],
}

impl Keys {
    /// `None` for a lookup that has no key, and `Some(None)` when the table is full.
    pub fn name(
        &mut self,
        asked: &Asked,
        process: &Process,
        space: &AddressSpace,
        cache: &mut KeyCache,
    ) -> Option<Option<KeyId>> {
        if cache.addresses.len() + cache.handles.len() > MAX_KEYS {
            *cache = KeyCache::default();
        }
        // A probe can't read a page that the process has not touched yet.
        let text = |register| match asked.text {
            [] => process.text(asked.registers.get(register)?).map(Name::from),
            copied => Some(Name::from(String::from_utf8_lossy(copied))),
        };
        Some(match asked.key {
            Key::None => return None,
            Key::Address(register) => {
                let address = asked.registers.get(register)?;
                *cache
                    .addresses
                    .entry(address)
                    .or_insert_with(|| self.intern(at_address(space, address)))
            }
            Key::Library(register) => {
                let is_null = asked.registers.get(register) == Some(0);
                let name =
                    text(register).unwrap_or(if is_null { "(the program)" } else { UNREAD }.into());
                self.intern(profile::Key { name, library: None })
            }
            Key::Symbol { handle, name } => {
                let handle = asked.registers.get(handle)?;
                // RTLD_DEFAULT and RTLD_NEXT are no addresses, so they name no library.
                let path = || {
                    process.text(process.word(handle.checked_add(LINK_MAP_NAME)?)?).map(Name::from)
                };
                let library = cache.handles.entry(handle).or_insert_with(path).clone();
                self.intern(profile::Key { name: text(name).unwrap_or(UNREAD.into()), library })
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

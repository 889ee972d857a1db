//! Names what lookups ask for.

use gcprobe_ebpf::Registers;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    profile::{self, KeyId, Name},
    runtimes::Key,
    stacks::{AddressSpace, demangle},
    target::Process,
};

const MAX_KEYS: usize = 50_000;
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
        let text = || Name::from(String::from_utf8_lossy(asked.text));
        Some(match asked.key {
            Key::None => return None,
            Key::Address(register) => {
                let address = asked.registers.get(register)?;
                *cache
                    .addresses
                    .entry(address)
                    .or_insert_with(|| self.intern(at_address(space, address)))
            }
            Key::Library(_) if asked.text.is_empty() => {
                self.intern(profile::Key { name: "(the program)".into(), library: None })
            }
            Key::Library(_) => self.intern(profile::Key { name: text(), library: None }),
            Key::Symbol { handle, .. } => {
                let handle = asked.registers.get(handle)?;
                // RTLD_DEFAULT and RTLD_NEXT are no addresses, so they name no library.
                let path = || {
                    process.text(process.word(handle.checked_add(LINK_MAP_NAME)?)?).map(Name::from)
                };
                let library = cache.handles.entry(handle).or_insert_with(path).clone();
                self.intern(profile::Key { name: text(), library })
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

//! The symbol tables, searchable by name and by address.

use std::ops::Range;

use object::{
    Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SectionIndex,
    elf::{STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC, STT_OBJECT},
    read::elf::{SectionHeader, Sym, SymbolTable},
};
use rustc_hash::FxHashMap;

use super::{Elf, MAX_READ_BYTES};

/// A longer name is cut. It also bounds the work on a table whose names never end.
const MAX_NAME_BYTES: usize = 2048;
const MAX_TEXT_BYTES: usize = 256 << 20;
const MAX_SYMBOLS: usize = 4_000_000;

#[derive(Default)]
pub struct Symbols {
    text: String,
    /// Among aliases, the best name to show comes last.
    by_address: Vec<Entry>,
    by_name: Vec<u32>,
    /// The names that the loader fills GOT slots for.
    imports: FxHashMap<u64, Range<u32>>,
}

struct Entry {
    address: u64,
    size: u32,
    name: Range<u32>,
    kind: u8,
    is_global: bool,
    is_separate: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub addresses: Range<u64>,
    pub is_code: bool,
    /// The code chooses the real function at load time.
    pub is_resolver: bool,
    /// It comes from a debug file.
    pub is_separate: bool,
}

impl Symbols {
    pub(super) fn read(elf: &Elf) -> Self {
        let mut symbols = Self::default();
        symbols.add_table(elf, elf.elf_dynamic_symbol_table(), false);
        symbols.add_table(elf, elf.elf_symbol_table(), false);
        symbols.index();
        symbols.add_imports(elf);
        symbols
    }

    pub(super) fn add_separate(&mut self, debug_file: &Elf) {
        self.add_table(debug_file, debug_file.elf_symbol_table(), true);
        self.index();
    }

    fn add_table<'a>(
        &mut self,
        elf: &Elf<'a>,
        table: &SymbolTable<
            'a,
            object::elf::FileHeader64<object::Endianness>,
            impl object::ReadRef<'a>,
        >,
        is_separate: bool,
    ) {
        let (endian, strings) = (elf.endian(), string_table(elf, table.string_section()));
        for symbol in table.iter().filter(|symbol| !symbol.is_undefined(endian)) {
            let (address, kind) = (symbol.st_value(endian), symbol.st_type());
            let Ok(size) = u32::try_from(symbol.st_size(endian)) else { continue };
            if ![STT_FUNC, STT_GNU_IFUNC, STT_OBJECT].contains(&kind) || address >> 48 != 0 {
                continue;
            }
            let name = strings.get(symbol.st_name(endian) as usize..).unwrap_or_default();
            if let Some(name) = self.add_name(name) {
                let is_global = symbol.st_bind() == STB_GLOBAL;
                self.by_address.push(Entry { address, size, name, kind, is_global, is_separate });
            }
        }
    }

    /// Functions that are known in some other way.
    pub fn add_functions(&mut self, functions: Vec<(&[u8], Range<u64>)>) {
        for (name, Range { start: address, end }) in functions {
            let size = end.checked_sub(address).and_then(|size| u32::try_from(size).ok());
            if let (Some(size), Some(name)) = (size, self.add_name(name)) {
                self.by_address.push(Entry {
                    address,
                    size,
                    name,
                    kind: STT_FUNC,
                    is_global: true,
                    is_separate: false,
                });
            }
        }
        self.index();
    }

    fn add_imports(&mut self, elf: &Elf) {
        let Some(table) = elf.dynamic_symbol_table() else { return };
        let strings = string_table(elf, elf.elf_dynamic_symbol_table().string_section());
        for (slot, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            if let RelocationTarget::Symbol(index) = relocation.target()
                && let Ok(symbol) = table.symbol_by_index(index)
                && symbol.kind() != object::SymbolKind::Tls
                && let Some(name) =
                    strings.get(symbol.elf_symbol().st_name(elf.endian()) as usize..)
                && let Some(name) = self.add_name(name)
            {
                self.imports.insert(slot, name);
            } else if let Some(resolver) = self.resolver_at(relocation.addend() as u64) {
                self.imports.insert(slot, resolver);
            }
        }
    }

    /// A file's calls to its own IFUNCs go through slots that name only the resolver's address.
    fn resolver_at(&self, address: u64) -> Option<Range<u32>> {
        let after = self.by_address.partition_point(|entry| entry.address <= address);
        let entry = self.by_address[..after].last()?;
        (entry.address == address && entry.kind == STT_GNU_IFUNC).then(|| entry.name.clone())
    }

    /// Takes the name up to its end or its version.
    fn add_name(&mut self, bytes: &[u8]) -> Option<Range<u32>> {
        let bytes = &bytes[..bytes.len().min(MAX_NAME_BYTES)];
        let whole = &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())];
        // Crystal's names have an `@` of their own, followed by a path or a method.
        let is_version = |&at: &usize| memchr::memchr3(b'/', b':', b'#', &whole[at..]).is_none();
        let name = &whole[..memchr::memchr(b'@', whole).filter(is_version).unwrap_or(whole.len())];
        if name.is_empty()
            || self.text.len() > MAX_TEXT_BYTES
            || self.by_address.len() >= MAX_SYMBOLS
        {
            return None;
        }
        let start = self.text.len() as u32;
        self.text.push_str(&String::from_utf8_lossy(name));
        Some(start..self.text.len() as u32)
    }

    fn index(&mut self) {
        let mut entries = std::mem::take(&mut self.by_address);
        let name = |entry: &Entry| self.name(&entry.name);
        entries.sort_by_key(|entry| (entry.address, name(entry), entry.is_separate));
        entries.dedup_by(|a, b| a.address == b.address && name(a) == name(b));
        entries.sort_by_key(|entry| {
            let obscurity = (name(entry).starts_with('_'), !entry.is_global, name(entry).len());
            let rank = std::cmp::Reverse((entry.is_separate, obscurity, name(entry)));
            (entry.address, entry.size > 0, rank)
        });
        let mut by_name: Vec<u32> = (0..entries.len() as u32).collect();
        by_name.sort_unstable_by_key(|&index| (name(&entries[index as usize]), index));
        (self.by_address, self.by_name) = (entries, by_name);
    }

    fn name(&self, range: &Range<u32>) -> &str {
        &self.text[range.start as usize..range.end as usize]
    }

    fn symbol(&self, entry: &Entry) -> Symbol<'_> {
        Symbol {
            name: self.name(&entry.name),
            addresses: entry.address..entry.address + u64::from(entry.size),
            is_code: entry.kind != STT_OBJECT,
            is_resolver: entry.kind == STT_GNU_IFUNC,
            is_separate: entry.is_separate,
        }
    }

    /// Every definition that matches: a name may have several versions. A final `*` matches any rest.
    pub fn matching<'a>(&'a self, pattern: &'a str) -> impl Iterator<Item = Symbol<'a>> {
        let prefix = pattern.trim_end_matches('*');
        let symbol = |&index: &u32| self.symbol(&self.by_address[index as usize]);
        let first = self.by_name.partition_point(|index| symbol(index).name < prefix);
        self.by_name[first..]
            .iter()
            .map(symbol)
            .take_while(move |symbol| matches(pattern, symbol.name))
    }

    pub fn has(&self, pattern: &str) -> bool {
        self.matching(pattern).next().is_some()
    }

    /// The symbol that covers an address, never merely the nearest.
    pub fn covering(&self, address: u64) -> Option<Symbol<'_>> {
        let after = self.by_address.partition_point(|entry| entry.address <= address);
        // Labels without a size may stand inside a function.
        let nearest = self.by_address[..after].iter().rev().take(8).map(|entry| self.symbol(entry));
        let at_label = nearest.clone().next().filter(|symbol| symbol.addresses.start == address);
        nearest.into_iter().find(|symbol| symbol.addresses.contains(&address)).or(at_label)
    }

    pub fn import_at(&self, slot: u64) -> Option<&str> {
        self.imports.get(&slot).map(|name| self.name(name))
    }

    pub fn imports(&self, function: &str) -> bool {
        self.imports.values().any(|name| self.name(name) == function)
    }
}

fn string_table<'a>(elf: &Elf<'a>, index: SectionIndex) -> &'a [u8] {
    let header = elf.elf_section_table().section(index).ok();
    let header = header.filter(|header| header.sh_size(elf.endian()) <= MAX_READ_BYTES);
    header.and_then(|header| header.data(elf.endian(), elf.data()).ok()).unwrap_or_default()
}

/// Whether a name is the pattern, or starts with it when that ends in `*`.
pub fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    }
}

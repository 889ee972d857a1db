//! A Go program's package variables: the words that its collector takes for pointers.

use std::{collections::BTreeMap, ops::Range};

use indexmap::IndexMap;

use crate::heap::{
    images::Image,
    language::{BlockAt, Roots, Variable},
    memory::Memory,
};

/// The bounds of the sections lie this many words before their masks in `moduledata`, at most.
const MODULE_WORDS: u64 = 96;
/// How deep the literals that a variable starts out with are taken to nest.
const MAX_NESTING: usize = 4;
/// So many words without a symbol are one array if they are evenly spaced, and point to blocks of one size.
const LEAST_ARRAY: usize = 8;

/// `.data` or `.bss`, and the address of a bit for each of its words.
pub struct Section {
    pub range: Range<u64>,
    mask: u64,
}

/// `moduledata` has the bounds of both, and later each mask after its length.
pub fn find_sections(memory: &mut Memory, image: &Image) -> Option<[Section; 2]> {
    let is_variable = |address| image.variables.around(address).is_some();
    let starts = memory.find(&image.variables, 1 << 20, |_, word| is_variable(word));
    starts.into_iter().find_map(|(address, _)| {
        let [data, data_end, bss, bss_end] = memory.words(address);
        let words = [data_end.checked_sub(data)? / 8, bss_end.checked_sub(bss)? / 8];
        let is_sound = |start, words| words > 0 && image.variables.holds(start, 8 * words);
        (is_sound(data, words[0]) && is_sound(bss, words[1]) && data_end <= bss).then_some(())?;
        (4..MODULE_WORDS).find_map(|place| {
            let [data_bits, data_mask, bss_bits, bss_mask] = memory.words(address + 8 * place);
            ([data_bits, bss_bits].map(|it| it & 0xffff_ffff) == words).then_some([
                Section { range: data..data_end, mask: data_mask },
                Section { range: bss..bss_end, mask: bss_mask },
            ])
        })
    })
}

/// The address and the value of each pointer that is set.
fn pointers(memory: &mut Memory, section: &Section) -> Vec<(u64, u64)> {
    let mut words =
        memory.find(std::slice::from_ref(&section.range), 1 << 24, |_, word| word >> 16 != 0);
    words.retain(|&(address, _)| {
        let bit = (section.mask % 8 * 8) + (address - section.range.start) / 8;
        memory.word((section.mask & !7).wrapping_add(bit / 64 * 8)) >> (bit % 64) & 1 == 1
    });
    words
}

pub fn add(
    memory: &mut Memory,
    image: &Image,
    sections: &[Section],
    block_at: &BlockAt,
    roots: &mut Roots,
) {
    let binary = &image.module.binary;
    let mut pointers = Vec::from_iter(sections.iter().flat_map(|it| pointers(memory, it)));
    let symbol = |address: u64| {
        let symbol = binary.symbols.covering(address.wrapping_sub(image.bias))?;
        (!symbol.addresses.is_empty() && !symbol.name.contains("..stmp_")).then_some(symbol.name)
    };
    // With `var store = &Store{}`, the compiler puts the Store among the variables, without a name.
    let mut literals = BTreeMap::new();
    let name_at = |literals: &BTreeMap<u64, _>, address| {
        symbol(address).or_else(|| literals.range(..=address).next_back().map(|(_, &name)| name))
    };
    for _ in 0..MAX_NESTING {
        let is_literal =
            |it| sections.iter().any(|section| section.range.contains(&it)) && symbol(it).is_none();
        let targets = pointers.iter().filter(|&&(_, target)| is_literal(target));
        literals =
            targets.filter_map(|&(at, target)| Some((target, name_at(&literals, at)?))).collect();
    }
    pointers.retain(|(_, target)| !image.addresses.contains(target));

    let mut variables = IndexMap::<String, Vec<u64>>::new();
    let mut rest = &pointers[..];
    while let Some(&(address, _)) = rest.first() {
        let (name, length) = match name_at(&literals, address) {
            Some(name) => (name.into(), 1),
            None => {
                let name =
                    format!("{}+{:#x}", binary.file_name(), address.wrapping_sub(image.bias));
                (name, array_length(rest, block_at))
            }
        };
        let holder = match name.starts_with("runtime.") {
            true => &mut roots.runtime.pointers,
            false => variables.entry(name).or_default(),
        };
        holder.extend(rest[..length].iter().map(|&(_, target)| target));
        rest = &rest[length..];
    }
    let variable = |(name, pointers)| Variable { name, pointers, ranges: Vec::new() };
    roots.globals.extend(variables.into_iter().map(variable));
}

fn array_length(pointers: &[(u64, u64)], block_at: &BlockAt) -> usize {
    let size = |target| block_at(target).map(|block| block.bytes);
    let [(first, target), (second, _), ..] = *pointers else { return 1 };
    let goes_on = |[(before, _), (address, next)]: &&[(u64, u64); 2]| {
        address - before == second - first && size(*next) == size(target)
    };
    let length = 1 + pointers.array_windows().take_while(goes_on).count();
    if length < LEAST_ARRAY { 1 } else { length }
}

//! Goroutines' stacks as holders, and the scheduler's structures, which lead to every goroutine.

use std::ops::Range;

use indexmap::IndexMap;
use memchr::memmem;
use rustc_hash::FxHashMap;

use super::Slice;
use crate::heap::{
    images::Image,
    language::{BlockAt, Roots, Variable},
    memory::Memory,
};

const MAX_GOROUTINES: u64 = 1 << 23;
const MAX_STACK_BYTES: u64 = 1 << 30;
const MAX_PROCESSORS: u64 = 4096;
/// A `p` has a buffer of pointers that were written during a collection, which are mostly stale.
const LEAST_PROCESSOR_BYTES: u64 = 4096;
/// The function that a goroutine was started with is looked for this far into its stack.
const OUTER_FRAMES_BYTES: u64 = 8192;
/// `go f(x)` starts a wrapper. Before 1.22 only this tells one: its prologue loads the goroutine's panic.
const WRAPPER: &[u8] = &crate::elf::arch::runtimes::GO_PANIC_LOAD;
const PROLOGUE_BYTES: u64 = 48;

/// The part of a `g`'s stack that is in use. All of it counts while it runs.
fn stack_of(memory: &mut Memory, goroutine: u64) -> Option<Range<u64>> {
    // Its stack's bounds come first, and its saved registers end with a pointer to itself.
    let [low, high, .., pointer, _, own]: [u64; 10] = memory.words(goroutine);
    (own == goroutine && own != 0 && high.checked_sub(low)? <= MAX_STACK_BYTES)
        .then(|| if (low..=high).contains(&pointer) { pointer..high } else { low..high })
}

/// The address of `allgs`.
pub fn find_list(memory: &mut Memory, slices: &[Slice]) -> Option<u64> {
    let mut is_goroutine = |list: &Slice, index| {
        let goroutine = list.item(memory, index);
        stack_of(memory, goroutine).is_some()
    };
    let lists = slices.iter().filter(|it| is_goroutine(it, 0) && is_goroutine(it, it.length - 1));
    Some(lists.max_by_key(|list| list.length)?.address)
}

/// Goroutines that were started with one function are one holder.
pub fn add(memory: &mut Memory, image: &Image, list: u64, roots: &mut Roots) {
    let [start, length] = memory.words(list);
    let all = start..start.saturating_add(8 * length.min(MAX_GOROUTINES));
    let mut stacks = IndexMap::<&str, Vec<Range<u64>>>::new();
    let mut known = FxHashMap::default();
    for (_, goroutine) in memory.find(&[all], usize::MAX, |_, _| true) {
        if let Some(stack) = stack_of(memory, goroutine) {
            let function = outermost(memory, image, &stack, &mut known).unwrap_or("runtime");
            stacks.entry(function).or_default().push(stack);
            roots.hubs.push(goroutine);
        }
    }
    roots.locals.extend(stacks.into_iter().map(|(function, ranges)| Variable {
        name: format!("goroutines in {function}"),
        ranges,
        ..Variable::default()
    }));
}

/// `known` says of functions whether they are the program's own.
fn outermost<'a>(
    memory: &mut Memory,
    image: &'a Image,
    stack: &Range<u64>,
    known: &mut FxHashMap<&'a str, bool>,
) -> Option<&'a str> {
    let binary = &image.module.binary;
    let outer = stack.start.max(stack.end.saturating_sub(OUTER_FRAMES_BYTES)) / 8..stack.end / 8;
    outer.rev().find_map(|word| {
        let address = Some(memory.word(8 * word)).filter(|it| image.addresses.contains(it))?;
        let own = address.wrapping_sub(image.bias);
        // A function's start is a value, and no return address.
        let symbol = binary.symbols.covering(own);
        let (name, start) = symbol
            .filter(|it| it.is_code && it.addresses.start != own)
            .map(|it| (it.name, it.addresses.start))?;
        let is_own = || {
            let code = binary.bytes_from(start, PROLOGUE_BYTES).unwrap_or_default();
            let is_wrapper = name.contains(".gowrap") || memmem::find(&code, WRAPPER).is_some();
            !name.starts_with("runtime.") && !is_wrapper
        };
        (*known.entry(name).or_insert_with(is_own)).then_some(name)
    })
}

/// The items of `allp`. Each begins with its index and a state, and soon has its cache of spans.
pub fn processors(memory: &mut Memory, slices: &[Slice], block_at: &BlockAt) -> Vec<u64> {
    let mut found = Vec::new();
    for list in slices.iter().filter(|list| list.length <= MAX_PROCESSORS) {
        let processor = |index| {
            let address = list.item(memory, index);
            block_at(address)
                .filter(|it| it.bytes >= LEAST_PROCESSOR_BYTES && !it.kind.is_opaque())?;
            let [first, _, _, _, _, rest @ ..]: [u64; 10] = memory.words(address);
            let is_outside = |&word: &u64| block_at(word).is_none() && memory.is_resident(word);
            (first & 0xffff_ffff == index && first >> 32 <= 4 && rest.iter().any(is_outside))
                .then_some(address)
        };
        found.extend(
            (0..list.length).map(processor).collect::<Option<Vec<_>>>().unwrap_or_default(),
        );
    }
    found
}

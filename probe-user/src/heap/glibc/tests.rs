use std::time::Duration;

use proptest::{collection::vec, prelude::*};

use super::{
    arenas::{BINS, LAYOUTS, Layout},
    *,
};
use crate::{
    heap::{
        memory::PAGE,
        model::{Model, damages, seeded},
    },
    profile::Accuracy,
};

const VARIABLES: u64 = 0x7f00_0000_0000;
const MAIN_ARENA: u64 = VARIABLES + 0x400;
const MMAPPED_MEM: u64 = VARIABLES + 0x100;
const MAPPING: u64 = 0x7e00_0000_0000;
const MAPPING_BYTES: u64 = 40 * PAGE;
const BASE: u64 = 0x5500_0000_0000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    InUse,
    Binned,
    Fast,
    Cached,
}

/// A main arena as glibc 2.36 or 2.43 would have it, and the truth about it.
struct Heap {
    model: Model,
    layout: Layout,
    writable: Ranges,
    /// The start and the size of each block in use.
    blocks: Vec<(u64, u64)>,
    free_bytes: u64,
    cached_bytes: u64,
}

fn heaps() -> impl Strategy<Value = (bool, Vec<(u64, State)>)> {
    use State::*;
    let state =
        prop_oneof![4 => Just(InUse), 2 => Just(Binned), 1 => Just(Fast), 1 => Just(Cached)];
    let size = prop_oneof![4 => 2..9_u64, 1 => 2..900_u64].prop_map(|units| units * ALIGNMENT);
    (any::<bool>(), vec((size, state), 1..60))
}

impl Heap {
    fn new((is_new, chunks): &(bool, Vec<(u64, State)>)) -> Self {
        let (model, layout) = (Model::default(), LAYOUTS[if *is_new { 2 } else { 0 }]);
        let (cache_bytes, cache_bins) = if *is_new { (0x300, 76) } else { (0x290, 64) };
        for bin in (0..BINS).map(|index| MAIN_ARENA + layout.bin(index)) {
            model.set(bin + PAYLOAD, &[bin, bin]);
        }
        let push = |head: u64, chunk: u64, link: u64| {
            model.set(chunk + PAYLOAD, &[model.get(head) ^ (chunk + PAYLOAD) >> 12]);
            model.set(head, &[link]);
        };
        let (mut blocks, mut free_bytes, mut cached_bytes) = (Vec::new(), 0, 0);
        let (mut at, mut is_after_free) = (BASE, false);
        let ends = [(cache_bytes, State::InUse)];
        for &(size, state) in ends.iter().chain(chunks).chain(&[(SMALLEST_CHUNK, State::InUse)]) {
            model.set(at + SIZE, &[size | u64::from(!is_after_free)]);
            let bin = (size - SMALLEST_CHUNK) / ALIGNMENT;
            is_after_free = match state {
                State::Binned if !is_after_free => {
                    let unsorted = MAIN_ARENA + layout.bin(0);
                    let first = model.get(unsorted + PAYLOAD);
                    model.set(at + PAYLOAD, &[first, unsorted]);
                    model.set(first + PAYLOAD + 8, &[at]);
                    model.set(unsorted + PAYLOAD, &[at]);
                    model.set(at + size, &[size]);
                    free_bytes += size;
                    true
                }
                State::Fast if bin < layout.fastbins => {
                    push(MAIN_ARENA + layout.top - 8 * (layout.fastbins - bin), at, at);
                    free_bytes += size;
                    false
                }
                State::Cached if bin < 64 => {
                    push(BASE + PAYLOAD + 2 * cache_bins + 8 * bin, at, at + PAYLOAD);
                    let counts = BASE + PAYLOAD + bin / 4 * 8;
                    model.set(counts, &[model.get(counts) + (1 << (bin % 4 * 16))]);
                    cached_bytes += size;
                    false
                }
                _ => {
                    blocks.push((at + SIZE, size));
                    false
                }
            };
            at += size;
        }
        let end = (at + SMALLEST_CHUNK).next_multiple_of(PAGE);
        model.set(at + SIZE, &[(end - at) | PREV_INUSE]);
        model.set(MAIN_ARENA + layout.top, &[at]);
        model.set(MAIN_ARENA + layout.next(), &[MAIN_ARENA, 0, 1, end - BASE, end - BASE]);
        model.set(MMAPPED_MEM - 16, &[65536, 0, MAPPING_BYTES, MAPPING_BYTES, BASE]);
        let left_out = if *is_new { PAYLOAD } else { 0 };
        model.set(MAPPING + PAGE, &[0, (MAPPING_BYTES - left_out) | IS_MMAPPED]);
        blocks.push((MAPPING + PAGE, MAPPING_BYTES));
        let writable = Ranges::from_iter([
            BASE..end,
            MAPPING..MAPPING + 50 * PAGE,
            VARIABLES..VARIABLES + PAGE,
        ]);
        Self { model, layout, writable, blocks, free_bytes: free_bytes + end - at, cached_bytes }
    }

    fn malloc(&self) -> Result<Option<Malloc>> {
        Malloc::find(&mut self.model.memory(), &self.writable[2..])
    }

    fn used_bytes(&self) -> u64 {
        self.blocks.iter().map(|(_, bytes)| bytes).sum()
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_walk_finds_the_blocks_in_use_and_no_others(shape in heaps()) {
        let heap = Heap::new(&shape);
        let (blocks, survey) = heap.model.walk(&heap.malloc().unwrap().unwrap(), &heap.writable).unwrap();
        prop_assert_eq!(&Vec::from_iter(blocks.iter().map(|it| (it.start, it.bytes))), &heap.blocks);
        prop_assert_eq!(
            (survey.used_bytes, survey.free_bytes, survey.breaks),
            (heap.used_bytes(), heap.free_bytes + heap.cached_bytes, 0)
        );
    }

    #[test]
    fn totals_are_those_of_mallinfo(shape in heaps()) {
        let heap = Heap::new(&shape);
        let malloc = heap.malloc().unwrap().unwrap();
        let totals = totals(&malloc, &mut heap.model.memory(), Duration::MAX).unwrap();
        prop_assert_eq!(
            (totals.used_bytes, totals.free_bytes, totals.accuracy),
            (heap.used_bytes() + heap.cached_bytes, heap.free_bytes, Accuracy::Exact)
        );
    }

    #[test]
    fn a_smashed_header_costs_only_its_neighbours(sizes in vec(2..40_u64, 20..60), victim in 2..10_usize) {
        let heap = Heap::new(&(false, sizes.iter().map(|it| (it * ALIGNMENT, State::InUse)).collect()));
        heap.model.set(heap.blocks[victim].0, &[0x4141_4141_4141_4141]);
        let (blocks, survey) = heap.model.walk(&heap.malloc().unwrap().unwrap(), &heap.writable).unwrap();
        let mut rest = heap.blocks.clone();
        let skipped_bytes = rest.drain(victim - 1..=victim).map(|(_, bytes)| bytes).sum();
        prop_assert_eq!(Vec::from_iter(blocks.iter().map(|it| (it.start, it.bytes))), rest);
        prop_assert_eq!((survey.breaks, survey.skipped_bytes, survey.used_bytes), (1, skipped_bytes, heap.used_bytes()));
    }
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn a_corrupt_heap_gives_no_block_twice(shape in heaps(), damages in damages()) {
        let heap = Heap::new(&shape);
        let before = heap.malloc().unwrap();
        heap.model.damage(&damages);
        for malloc in before.into_iter().chain(heap.malloc().ok().flatten()) {
            totals(&malloc, &mut heap.model.memory(), Duration::MAX);
            let (blocks, _) = heap.model.walk(&malloc, &heap.writable).unwrap_or_default();
            prop_assert!(blocks.windows(2).all(|pair| pair[0].end() <= pair[1].start));
        }
    }
}

#[test]
fn long_bins_are_sampled_and_marked() {
    let chunks = [(96, State::InUse), (160, State::Binned)].repeat(20_000);
    let heap = Heap::new(&(false, chunks));
    let totals =
        totals(&heap.malloc().unwrap().unwrap(), &mut heap.model.memory(), Duration::ZERO).unwrap();
    assert_eq!(totals.accuracy, Accuracy::Estimate);
    assert!(totals.free_bytes.abs_diff(heap.free_bytes) < heap.free_bytes / 20, "{totals:?}");
}

#[test]
fn a_layout_that_does_not_validate_is_refused_with_its_reason() {
    let refusal = |address: fn(Layout) -> u64, word| {
        let heap = Heap::new(&(false, vec![(64, State::InUse)]));
        heap.model.set(address(heap.layout), &[word]);
        heap.malloc().unwrap_err().to_string()
    };
    assert!(refusal(|layout| MAIN_ARENA + layout.next(), 1).contains("layout"));
    assert!(refusal(|_| MAIN_ARENA, 2 << 32).contains("program break"));
    assert!(refusal(|_| MMAPPED_MEM + 16, BASE + PAGE).contains("do not agree"));
}

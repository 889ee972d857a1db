use proptest::{collection::vec, prelude::*};

use super::*;
use crate::heap::model::{Model, damages, seeded};

const VARIABLES: u64 = 0x7f00_0000_0000;
const SCRATCH: u64 = 0x7e80_0000_0000;
const HEADERS: u64 = SCRATCH + 8 * PAGE;
const INDEX_SPAN: u64 = INDEX_ENTRIES * HEAP_BLOCK;
/// It runs from one index into the next.
const HEAP: u64 = 0x7e00_0000_0000 - 2 * HEAP_BLOCK;

/// The size of each header's objects in granules, their kind, and whether it is free.
fn heaps() -> impl Strategy<Value = Vec<(u64, u64, bool)>> {
    vec((prop_oneof![1..130_u64, 1..2000_u64], 0..6_u64, prop::bool::weighted(0.2)), 0..12)
}

/// With its bytes in use and free, and the number of objects.
fn build(shape: &[(u64, u64, bool)]) -> (Model, Ranges, (u64, u64, usize)) {
    let (model, mut truth, mut at) = (Model::default(), (0, 0, 0), HEAP);
    let [low, high] = [SCRATCH, SCRATCH + INDEX_BYTES];
    model.set(low + INDEX_LINKS, &[high, 0, HEAP / INDEX_SPAN]);
    model.set(high + INDEX_LINKS, &[0, low, HEAP / INDEX_SPAN + 1]);
    model.set(VARIABLES, &[high, low]);
    for (number, &(granules, kind, is_free)) in (0..).zip([(1, 1, false)].iter().chain(shape)) {
        let (header, size) = (HEADERS + 48 * number, granules * GRANULE);
        let bytes = size.next_multiple_of(HEAP_BLOCK);
        let flags = if is_free { FREE_BLK.into() } else { 0_u64 };
        model.set(header + 16, &[at, kind | flags << 8, if is_free { bytes } else { size }]);
        let index = if at / INDEX_SPAN == HEAP / INDEX_SPAN { low } else { high };
        model.set(index + at % INDEX_SPAN / HEAP_BLOCK * 8, &[header]);
        if is_free {
            truth.1 += bytes;
        } else {
            truth.0 += bytes;
            truth.2 += (HEAP_BLOCK / size).max(1) as usize;
        }
        at += bytes;
    }
    (
        model,
        Ranges::from_iter([HEAP..at, SCRATCH..HEADERS + PAGE, VARIABLES..VARIABLES + PAGE]),
        truth,
    )
}

fn find(model: &Model, writable: &Ranges) -> Result<Boehm> {
    Boehm::find(&mut model.memory(), &writable[2..].iter().cloned().collect(), writable, 0..0)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn every_heap_block_of_every_index_is_counted(shape in heaps()) {
        let (model, writable, truth) = build(&shape);
        let (blocks, survey) = model.walk(&find(&model, &writable).unwrap(), &writable).unwrap();
        prop_assert_eq!((survey.used_bytes, survey.free_bytes, blocks.len()), truth);
        prop_assert_eq!(survey.breaks, 0);
    }

    #[test]
    fn a_corrupt_heap_gives_no_block_twice(shape in heaps(), damages in damages()) {
        let (model, writable, _) = build(&shape);
        let before = find(&model, &writable).unwrap();
        model.damage(&damages);
        for boehm in [before].into_iter().chain(find(&model, &writable)) {
            let (blocks, _) = model.walk(&boehm, &writable).unwrap();
            prop_assert!(blocks.windows(2).all(|pair| pair[0].end() <= pair[1].start));
        }
    }
}

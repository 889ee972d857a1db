use std::time::Duration;

use proptest::{collection::vec, prelude::*};

use super::{
    classes::{Quantum, slab_bytes},
    *,
};
use crate::heap::model::{Model, damages, seeded};

const ROOT: u64 = 0x7f00_0000_0000;
const METADATA: u64 = 0x7e80_0000_0000;
const LEAF: u64 = METADATA + HUGE_PAGE;
const HEAP: u64 = 0x7e00_0000_0000;

/// The size of a page; then each extent's class, and the bits that say which of its regions are free.
type Shape = (Quantum, u64, Vec<(u64, u64)>);

fn heaps() -> impl Strategy<Value = Shape> {
    let quantum = prop_oneof![Just(Quantum::Sixteen), Just(Quantum::Eight)];
    (
        quantum,
        prop_oneof![Just(4 << 10), Just(16 << 10), Just(64 << 10)],
        vec((0..50_u64, any::<u64>()), 0..12),
    )
}

/// With the start and the size of each block in use.
fn build(&(quantum, page_bytes, ref extents): &Shape) -> (Model, Ranges, Vec<(u64, u64)>) {
    let (model, mut blocks, mut at) = (Model::default(), Vec::new(), HEAP);
    model.set(ROOT + (HEAP >> (24 + page_bytes.ilog2() / 2)) * 8, &[LEAF]);
    model.set(METADATA, &[2 * HUGE_PAGE, 0, 0, METADATA + 2 * HUGE_PAGE, 0]);
    // The quanta differ in the size of this class's slab.
    for (number, &(class, free)) in (2..).zip([(3, 0)].iter().chain(extents)) {
        let (descriptor, size) = (METADATA + 1152 * number, quantum.class_bytes(class));
        let is_slab = size < 4 * page_bytes;
        let (address, bytes) = if is_slab {
            (at, slab_bytes(size, page_bytes))
        } else {
            (at + free % 64 * 64, size + page_bytes)
        };
        model.set(descriptor, &[u64::from(is_slab) << 12 | class << 20, address, bytes]);
        model.set(descriptor + 64, &[free]);
        for page in [at, at + bytes - page_bytes] {
            model.set(
                LEAF + (page - HEAP) / page_bytes * 8,
                &[class << 48 | descriptor | u64::from(is_slab)],
            );
        }
        let is_used = |region: &u64| !is_slab || *region >= 64 || free >> region & 1 == 0;
        blocks.extend(
            (0..bytes / size).filter(is_used).map(|region| (address + region * size, size)),
        );
        at += bytes;
    }
    let writable =
        Ranges::from_iter([HEAP..at, METADATA..METADATA + 2 * HUGE_PAGE, ROOT..ROOT + HUGE_PAGE]);
    (model, writable, blocks)
}

fn find(model: &Model, writable: &Ranges) -> Result<Jemalloc> {
    Jemalloc::find(&mut model.memory(), &writable[2..].iter().cloned().collect(), writable)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn either_quantum_is_told_and_every_region_in_use_is_found(shape in heaps()) {
        let (model, writable, truth) = build(&shape);
        let jemalloc = find(&model, &writable).unwrap();
        let (blocks, survey) = model.walk(&jemalloc, &writable).unwrap();
        prop_assert_eq!(&Vec::from_iter(blocks.iter().map(|it| (it.start, it.bytes))), &truth);
        prop_assert!(Ranges::from_iter(survey.own).holds(METADATA, 2 * HUGE_PAGE));
        let totals = Sums::new(jemalloc.map).update(&mut model.memory(), &writable, Duration::from_secs(60));
        let used_bytes = truth.iter().map(|(_, bytes)| bytes).sum::<u64>();
        prop_assert_eq!((survey.used_bytes, totals.unwrap().used_bytes), (used_bytes, used_bytes));
    }

    #[test]
    fn a_corrupt_heap_gives_no_block_twice_or_outside_it(shape in heaps(), damages in damages()) {
        let (model, writable, _) = build(&shape);
        let before = find(&model, &writable).unwrap();
        model.damage(&damages);
        for jemalloc in [before].into_iter().chain(find(&model, &writable)) {
            let (blocks, _) = model.walk(&jemalloc, &writable).unwrap();
            prop_assert!(blocks.windows(2).all(|pair| pair[0].end() <= pair[1].start));
            prop_assert!(blocks.iter().all(|block| writable.holds(block.start, block.bytes)));
        }
    }
}

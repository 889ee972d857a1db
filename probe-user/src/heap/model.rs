//! Memory for tests to build heaps in, and what must hold of any walk, however corrupt its heap.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::{
    allocator::{Allocator, Block, Survey},
    memory::{AddressSpace, Memory, PAGE, PRESENT},
    regions::Ranges,
};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(16),
        ..ProptestConfig::default()
    }
}

/// A page is resident once a word of it has been set. To read any other fails the test.
#[derive(Clone, Default)]
pub struct Model(Rc<RefCell<BTreeMap<u64, u64>>>);

impl AddressSpace for Model {
    fn page_map(&self, page: u64, entries: &mut [u64]) -> bool {
        let words = self.0.borrow();
        for (address, _) in words.range(page * PAGE..(page + entries.len() as u64) * PAGE) {
            entries[(address / PAGE - page) as usize] = PRESENT;
        }
        true
    }

    fn read(&self, start: u64, out: &mut [u64]) -> bool {
        let (words, end) = (self.0.borrow(), start + 8 * out.len() as u64);
        for page in (start..end).step_by(PAGE as usize) {
            assert!(words.range(page..page + PAGE).next().is_some(), "{page:#x} was faulted in");
        }
        out.fill(0);
        words
            .range(start..end)
            .for_each(|(address, &word)| out[(address - start) as usize / 8] = word);
        true
    }
}

/// A word that was set, and what becomes of it.
#[derive(Clone, Debug)]
pub enum Damage {
    Replace(Index, u64),
    Flip(Index, u32),
    CopyFrom(Index, Index),
}

pub fn damages() -> impl Strategy<Value = Vec<Damage>> {
    let word = prop_oneof![any::<u64>(), 0..8192_u64, (0..64_u64).prop_map(|it| u64::MAX - it)];
    let damage = prop_oneof![
        (any::<Index>(), word).prop_map(|(at, word)| Damage::Replace(at, word)),
        (any::<Index>(), 0..64_u32).prop_map(|(at, bit)| Damage::Flip(at, bit)),
        any::<(Index, Index)>().prop_map(|(at, from)| Damage::CopyFrom(at, from)),
    ];
    vec(damage, 1..12)
}

impl Model {
    pub fn set(&self, address: u64, words: &[u64]) {
        self.0.borrow_mut().extend((address..).step_by(8).zip(words.iter().copied()));
    }

    pub fn get(&self, address: u64) -> u64 {
        self.0.borrow().get(&address).copied().unwrap_or(0)
    }

    pub fn memory(&self) -> Memory {
        Memory::new(self.clone())
    }

    /// Words that point at themselves, as empty bins do, are too many to be worth it.
    pub fn damage(&self, damages: &[Damage]) {
        let mut all = Vec::from_iter(self.0.borrow().iter().map(|(&at, &word)| (at, word)));
        all.retain(|&(at, word)| at.abs_diff(word) > 32);
        for damage in damages {
            let (place, word) = match damage {
                Damage::Replace(at, word) => (at, *word),
                Damage::Flip(at, bit) => (at, at.get(&all).1 ^ 1 << bit),
                Damage::CopyFrom(at, from) => (at, from.get(&all).1),
            };
            self.set(place.get(&all).0, &[word]);
        }
    }

    /// The blocks in use, in order, without the cached ones.
    pub fn walk(
        &self,
        allocator: &dyn Allocator,
        writable: &Ranges,
    ) -> Option<(Vec<Block>, Survey)> {
        let (mut blocks, memory) = (Vec::<Block>::new(), &mut self.memory());
        let mut survey =
            allocator.walk(memory, writable, &mut |_, block| blocks.push(block)).ok()?;
        allocator.take_cached(memory, &mut survey, &mut |address| {
            let place = blocks.iter().position(|it| (it.start..it.end()).contains(&address))?;
            Some(blocks.remove(place).bytes)
        });
        blocks.sort_by_key(|block| block.start);
        for block in &blocks {
            assert!(block.bytes > 0 && (block.start | block.bytes) % 8 == 0, "{block:?}");
        }
        Some((blocks, survey))
    }
}

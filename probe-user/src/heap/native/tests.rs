use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;
use crate::heap::{
    allocator::{Advice, Allocator, Block, Found, Kind, Survey},
    memory::PAGE,
    model::{Model, seeded},
    regions::Ranges,
};

const HEAP: u64 = 0x5500_0000_0000;
const ANONYMOUS: u64 = 0x7e00_0000_0000;
const STACK: u64 = 0x7f00_0000_0000;
const THREAD: &str = "stack of thread 1 (main)";

/// A process with one thread, some anonymous memory, and an allocator that only ever bumps.
#[derive(Clone, Default)]
struct Toy {
    model: Model,
    blocks: Rc<RefCell<Vec<Block>>>,
    /// What it does after each walk, and after the first look, given how often it has acted.
    script: Option<fn(&Toy, usize)>,
    acts: Rc<std::cell::Cell<usize>>,
}

impl Toy {
    fn allocate(&self, bytes: u64, words: &[u64]) -> u64 {
        let start = self.blocks.borrow().last().map_or(HEAP, Block::end);
        self.blocks.borrow_mut().push(Block { start, bytes, kind: Kind::PLAIN });
        self.model.set(start, words);
        start
    }

    fn act(&self) {
        self.script.iter().for_each(|script| script(self, self.acts.replace(self.acts.get() + 1)));
    }

    fn read(&self) -> Reading {
        let allocators = &[Box::new(self.clone()) as _];
        Reader { subject: self, images: &Images::default(), allocators }
            .read(&mut self.model.memory(), None)
            .unwrap()
    }
}

impl Allocator for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn advice(&self) -> Advice {
        Advice { holes: "", spare: "" }
    }

    fn walk(&self, memory: &mut Memory, _: &Ranges, found: &mut Found) -> Result<Survey> {
        let mut survey = Survey::default();
        for &block in self.blocks.borrow().iter() {
            found(memory, block);
            survey.claim(block.start..block.end());
        }
        Ok(survey)
    }
}

impl Subject for Toy {
    fn mappings(&self) -> Result<Vec<Range<u64>>> {
        Ok(vec![ANONYMOUS..ANONYMOUS + PAGE, STACK..STACK + PAGE])
    }

    fn threads(&self) -> Vec<Thread> {
        self.act();
        vec![Thread {
            id: 1,
            name: "main".into(),
            is_running: false,
            main_stack: Some(STACK),
            descriptor: None,
            stack_pointer: None,
            registers: Vec::new(),
        }]
    }

    fn epoll_data(&self) -> Vec<u64> {
        Vec::new()
    }

    fn has_run(&self) -> bool {
        self.act();
        self.script.is_some()
    }
}

impl Reading {
    fn held_by(&self, name: &str) -> u64 {
        self.holders.iter().filter(|holder| holder.name == name).map(|holder| holder.bytes).sum()
    }

    fn unreachable(&self) -> u64 {
        self.types.iter().filter_map(|row| row.unreachable_bytes).sum()
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn each_block_counts_once_for_the_first_rank_that_reaches_it(
        graph in vec((prop_oneof![8 => 4..12_u64, 1 => 4..3000_u64], vec(any::<(Index, Index)>(), 0..4)), 1..80),
        roots in prop::array::uniform2(vec(any::<(Index, Index)>(), 0..6)),
        looks_again: bool,
    ) {
        let toy = Toy { script: looks_again.then_some(|_, _| ()), ..Toy::default() };
        graph.iter().for_each(|(words, _)| _ = toy.allocate(words * 8, &[]));
        let blocks = toy.blocks.borrow().clone();
        let write = |address, pointers: &[(Index, Index)]| {
            let inside = |(block, offset): &(Index, Index)| {
                block.get(&blocks).start + offset.index(block.get(&blocks).bytes as usize) as u64
            };
            toy.model.set(address, &Vec::from_iter(pointers.iter().map(inside)));
        };
        for (block, (_, pointers)) in blocks.iter().zip(&graph) {
            write(block.end() - 8 * pointers.len() as u64, pointers);
        }
        write(STACK, &roots[0]);
        write(ANONYMOUS, &roots[1]);

        let mut reached = BTreeSet::new();
        let [by_thread, by_anonymous] = roots.map(|mut pending| {
            let mut bytes = 0;
            while let Some(block) = pending.pop().map(|(block, _)| block.index(blocks.len())) {
                if reached.insert(block) {
                    bytes += blocks[block].bytes;
                    pending.extend(&graph[block].1);
                }
            }
            bytes
        });
        let (reading, all) = (toy.read(), blocks.iter().map(|block| block.bytes).sum::<u64>());
        prop_assert_eq!(reading.held_by(THREAD), by_thread);
        prop_assert_eq!(reading.held_by("(anonymous memory)"), by_anonymous);
        prop_assert_eq!(reading.unreachable(), all - by_thread - by_anonymous);
        prop_assert_eq!(reading.types.iter().map(|row| row.bytes).sum::<u64>(), all);
    }
}

#[test]
fn a_list_whose_head_is_always_new_stays_with_its_holder() {
    let push = |toy: &Toy, _| toy.model.set(HEAP, &[toy.allocate(48, &[toy.model.get(HEAP)])]);
    let toy = Toy { script: Some(push), ..Toy::default() };
    toy.model.set(STACK, &[toy.allocate(16, &[])]);
    toy.allocate(64, &[1]);
    (0..100).for_each(|count| push(&toy, count));
    // A weaker root gets to it first.
    toy.model.set(ANONYMOUS, &[toy.model.get(HEAP)]);
    let reading = toy.read();
    assert_eq!((reading.held_by(THREAD), reading.unreachable()), (16 + 100 * 48, 64));
    assert_eq!(reading.holders[0].path, [THREAD, "16 B", "48 B (linked)"]);
}

#[test]
fn a_pointer_that_was_on_the_move_is_found_by_the_second_look() {
    let script = |toy: &Toy, act| toy.model.set(HEAP, &[if act == 0 { 0 } else { HEAP + 16 }]);
    let toy = Toy { script: Some(script), ..Toy::default() };
    toy.model.set(STACK, &[toy.allocate(16, &[])]);
    toy.allocate(64, &[1]);
    let reading = toy.read();
    assert_eq!((reading.held_by(THREAD), reading.unreachable()), (80, 0));
}

#[test]
fn a_block_that_is_written_to_or_freed_has_not_leaked() {
    let write = |toy: &Toy, act: usize| toy.model.set(HEAP + 8, &[act as u64]);
    let free = |toy: &Toy, _| toy.blocks.borrow_mut().retain(|block| block.start != HEAP);
    for script in [write as fn(&Toy, usize), free] {
        let toy = Toy { script: Some(script), ..Toy::default() };
        toy.allocate(16, &[HEAP + 16]);
        toy.allocate(32, &[1]);
        toy.allocate(64, &[1]);
        let reading = toy.read();
        assert_eq!((reading.held_by(&Rank::Moving.name()), reading.unreachable()), (48, 64));
    }
}

#[test]
fn two_types_that_lead_to_each_other_are_named_once() {
    let toy = Toy::default();
    let head = (0..500).fold(0, |next, _| toy.allocate(32, &[toy.allocate(48, &[next])]));
    toy.model.set(STACK, &[head]);
    assert_eq!(toy.read().holders[0].path, [THREAD, "32 B", "48 B (linked)"]);
}

//! Finds every copy of pymalloc, and of the mimalloc that the free-threaded build has instead.
//!
//! Both reuse a freed block at once, so no slow path sees a fair sample, and both are inlined into a
//! hundred callers. Each copy takes a block off the free list of a pool, which mimalloc calls a page:
//!
//! `block = pool->free; pool->used += 1; pool->free = *block;`

use gcprobe_ebpf::{Peek, Register};
use rustc_hash::FxHashMap;

use super::layout::{Layout, Version};
use crate::{
    elf::{
        Binary, Body,
        arch::{self, Destination, Flow, Instruction},
    },
    runtimes::{InlinedAllocator, InlinedCopy, MAX_VALUES},
};

pub static POOLS: InlinedAllocator = InlinedAllocator { copies, block_bytes };

/// The offsets in a pool.
struct Pool {
    free: u64,
    used: u64,
    size: i32,
}

/// Its size is the index of a class.
const PYMALLOC: Pool = Pool { free: 8, used: 0, size: 36 };
const MIMALLOC: Pool = Pool { free: 16, used: 24, size: 28 };
pub const CLASS_BYTES: u64 = 16;
pub const LARGEST_CLASS_BYTES: u64 = 512;
const POOL_ALIGNMENT: u64 = 4096;
/// mimalloc describes its pages at the start of a segment.
const SEGMENT_ALIGNMENT: u64 = 4 << 20;
const SEGMENT_HEAD_BYTES: u64 = 128 << 10;

// The forms of a copy.
const FROM_POOL: u64 = 0;
const FROM_NEW_POOL: u64 = 1;
const FROM_PAGE: u64 = 2;

/// How far apart a compiler puts the instructions of one copy.
const NEARBY: usize = 10;
/// More than any build has.
const MAX_COPIES: usize = 512;

fn block_bytes([form, size, pool, ..]: [u64; MAX_VALUES]) -> Option<u64> {
    let of_class = Some((size + 1) * CLASS_BYTES).filter(|&bytes| bytes <= LARGEST_CLASS_BYTES);
    match form {
        FROM_POOL => of_class.filter(|_| pool.is_multiple_of(POOL_ALIGNMENT)),
        FROM_NEW_POOL => of_class,
        _ => (size > 0 && size.is_multiple_of(8) && pool % SEGMENT_ALIGNMENT < SEGMENT_HEAD_BYTES)
            .then_some(size),
    }
}

fn copies(binary: &Binary) -> Vec<InlinedCopy> {
    // Older versions have other size classes.
    let Some(version) = Version::of(binary) else { return Vec::new() };
    let has_pymalloc = !Layout::of(binary).is_ok_and(|layout| layout.is_free_threaded);
    // With the lock, it is there for PYTHONMALLOC=mimalloc.
    let has_mimalloc = version >= Version(3, 13);
    let (mut copies, mut refills) = (Vec::new(), FxHashMap::<u64, usize>::default());
    for body in binary.frames.function_starts().filter_map(|start| binary.body(start)) {
        let code = &body.instructions[..];
        for index in 0..code.len() {
            if let Some(pop) = Pop::at(code, index, &PYMALLOC).filter(|_| has_pymalloc) {
                copies.push(pop.copy(pop.next_branch(&body).unwrap_or(index), FROM_POOL));
                pop.refill(binary).into_iter().for_each(|it| *refills.entry(it).or_default() += 1);
            } else if let Some(pop) = Pop::at(code, index, &MIMALLOC).filter(|_| has_mimalloc) {
                copies.push(pop.copy(index, FROM_PAGE));
            }
        }
    }
    if has_pymalloc {
        let refill = refills.into_iter().max_by_key(|&(start, callers)| (callers, start));
        let Some(body) = refill.and_then(|(start, _)| binary.body(start)) else {
            return Vec::new();
        };
        copies.push(from_new_pool(&body, version));
    }
    if copies.len() > MAX_COPIES { Vec::new() } else { copies }
}

/// `allocate_from_new_pool` hands out the pool's first block itself. It is given the class, after the
/// allocator's state since 3.12.
fn from_new_pool(function: &Body, version: Version) -> InlinedCopy {
    let class = Register::ARGUMENTS[usize::from(version >= Version(3, 12))];
    InlinedCopy {
        instruction: function.entry(&[class]).0,
        form: FROM_NEW_POOL,
        size: Peek { base: class, ..Peek::NONE },
        largest_bytes: LARGEST_CLASS_BYTES,
        block: Register::NONE,
    }
}

/// The instructions that take one block off a free list.
struct Pop<'a> {
    code: &'a [Instruction],
    /// The indices of `next = *block` and of `pool->free = next`.
    load: usize,
    store: usize,
    fields: &'a Pool,
    pool: Register,
    block: Register,
}

impl<'a> Pop<'a> {
    fn at(code: &'a [Instruction], store: usize, fields: &'a Pool) -> Option<Self> {
        let (next, (pool, _)) = code[store].store().filter(|(_, (_, at))| *at == fields.free)?;
        let first = store.saturating_sub(NEARBY);
        let mut around = code[first..].iter().take(2 * NEARBY);
        around.find(|it| it.incremented_field() == Some((pool, fields.used)))?;
        let load = (first..store).rfind(|&index| code[index].overwrites(next))?;
        let (_, (block, _)) = code[load].load().filter(|(_, (_, at))| *at == 0)?;
        // pymalloc's count is where an object's is, so more must fit.
        let is_from_list =
            || code[first..load].iter().any(|it| it.load() == Some((block, (pool, fields.free))));
        (fields.used != 0 || is_from_list()).then_some(Self {
            code,
            load,
            store,
            fields,
            pool,
            block,
        })
    }

    /// pymalloc goes on to test for an empty list. The kernel emulates that branch, which costs far
    /// less than stepping over the store.
    fn next_branch(&self, body: &Body) -> Option<usize> {
        let later = (self.store + 1..self.code.len()).take(NEARBY);
        let mut own = later.take_while(|&index| {
            let instruction = self.code[index];
            !instruction.overwrites(self.pool)
                && body.branch_targets().all(|it| it != instruction.address())
        });
        let index = own.find(|&index| self.code[index].flow() != Flow::Next)?;
        matches!(self.code[index].flow(), Flow::Branch(_)).then_some(index)
    }

    /// The function that pymalloc calls when it has no pool to take from.
    fn refill(&self, binary: &Binary) -> Option<u64> {
        let mut flows = self.code[..self.load].iter().rev().take(NEARBY).map(Instruction::flow);
        let Flow::Branch(target) = flows.find(|&flow| flow != Flow::Next)? else { return None };
        let bytes = binary.bytes_from(target, (NEARBY * arch::LONGEST_INSTRUCTION_BYTES) as u64)?;
        let mut flows = arch::decode(&bytes, target).take(NEARBY).map(|it| it.flow());
        match flows.find(|&flow| flow != Flow::Next)? {
            Flow::Call(Destination::Address(function)) => Some(function),
            _ => None,
        }
    }

    fn copy(&self, trapped: usize, form: u64) -> InlinedCopy {
        let is_lost = self.code[self.load..trapped].iter().any(|it| it.overwrites(self.block));
        InlinedCopy {
            instruction: self.code[trapped],
            form,
            size: Peek::word_at(self.pool, self.fields.size),
            largest_bytes: if form == FROM_PAGE { u64::MAX } else { LARGEST_CLASS_BYTES },
            block: if is_lost { Register::NONE } else { self.block },
        }
    }
}

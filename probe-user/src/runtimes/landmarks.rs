//! Places in the middle of an allocator's functions where a register holds a request's size.
//!
//! A compiler inlines the code that only large requests reach, and the `malloc` within a `strdup`,
//! so neither has a function to probe. The numbers that a size is compared with there are the
//! allocator's own, and the same in every build.

use std::collections::VecDeque;

use gcprobe_ebpf::Register;

use crate::elf::{
    Binary, Body,
    arch::{Destination, Flow, Instruction},
};

/// How far a compiler puts a branch from its comparison.
const NEARBY: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Inside {
    /// It is in each function that uses this string, whatever its name. Otherwise it is in the
    /// probe's function, or in one that this jumps on to.
    pub saying: Option<&'static str>,
    pub landmark: Landmark,
}

#[derive(Clone, Copy, Debug)]
pub enum Landmark {
    /// Where the size is first compared with this number.
    Comparison(u64),
    /// Where it has turned out to be greater.
    Above(u64),
    /// Where it is passed to a function that compares its argument with this number.
    CallComparing(u64),
}

impl Landmark {
    /// The instruction, and the register that has the size before it runs.
    pub fn find(self, binary: &Binary, body: &Body) -> Option<(Instruction, Register)> {
        let code = &body.instructions;
        nearest_first(code).find_map(|index| match self {
            Self::Comparison(number) => Some((code[index], code[index].compares_with(number)?)),
            Self::Above(number) => {
                let size = code[index].compares_with(number)?;
                let next = code[index + 1..].iter().take(NEARBY).find(|it| !it.keeps(size))?;
                let first = index_of(code, next.successor_if_above()?)?;
                Some((cheapest_from(body, first, size), size))
            }
            Self::CallComparing(number) => {
                let Flow::Call(to) = code[index].flow() else { return None };
                let (callee, size) = (binary.body(binary.resolve(to)?)?, Register::ARGUMENTS[0]);
                let mut start = callee.instructions.iter().take(NEARBY);
                start.find(|it| it.compares_with(number) == Some(size))?;
                before_call(code, index, size)
            }
        })
    }

    /// In words, for `gcprobe probes`.
    pub fn method(self) -> String {
        match self {
            Self::Comparison(number) => format!("where it compares the size with {number}"),
            Self::Above(number) => format!("where it has found the size to be over {number}"),
            Self::CallComparing(_) => "where it rounds the size up to whole pages".into(),
        }
    }
}

/// The first instruction that the kernel emulates, if one runs just as often as the one at `first`
/// and with `size` unchanged. Otherwise that one itself.
fn cheapest_from(body: &Body, first: usize, size: Register) -> Instruction {
    let code = &body.instructions[first..];
    let is_passed = |[before, next]: &&[Instruction; 2]| {
        before.flow() == Flow::Next
            && !before.overwrites(size)
            && body.branch_targets().all(|target| target != next.address())
    };
    let later = code.array_windows().take_while(is_passed).map(|[_, next]| *next);
    let mut straight = [code[0]].into_iter().chain(later);
    straight.find(|it| it.is_emulated() && it.refusal().is_none()).unwrap_or(code[0])
}

/// No probe goes on a call. Gives the instruction that every way to it runs last, and the register
/// that has the call's `argument` there.
fn before_call(
    code: &[Instruction],
    call: usize,
    argument: Register,
) -> Option<(Instruction, Register)> {
    let (last, address) = (code[call.checked_sub(1)?], code[call].address());
    let ways_in = [Flow::Branch(address), Flow::Jump(Destination::Address(address))];
    if last.flow() != Flow::Next || code.iter().any(|it| ways_in.contains(&it.flow())) {
        return None;
    }
    Some((last, if last.overwrites(argument) { last.copied_to(argument)? } else { argument }))
}

fn index_of(code: &[Instruction], address: u64) -> Option<usize> {
    code.binary_search_by_key(&address, Instruction::address).ok()
}

/// The indices of a function's instructions, by the shortest way to each from its start.
fn nearest_first(code: &[Instruction]) -> impl Iterator<Item = usize> {
    let (mut waiting, mut is_seen) = (VecDeque::from([0]), vec![false; code.len()]);
    std::iter::from_fn(move || {
        loop {
            let index = waiting.pop_front()?;
            if is_seen.get_mut(index).is_none_or(|is_seen| std::mem::replace(is_seen, true)) {
                continue;
            }
            let flow = code[index].flow();
            if let Flow::Branch(target) | Flow::Jump(Destination::Address(target)) = flow {
                waiting.extend(index_of(code, target));
            }
            if !matches!(flow, Flow::Return | Flow::Jump(_)) {
                waiting.push_back(index + 1);
            }
            return Some(index);
        }
    })
}

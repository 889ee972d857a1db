//! Which words decided a walk. A thread that has the same ones, at the same instruction and stack
//! pointer, has the same stack.

use gcprobe_ebpf::{MAX_PATH_STEPS, PATH_REGISTERS, PATH_WORDS};

use super::{Snapshot, Stacks, Walk, unwind::SP};
use crate::elf::{Rule, Slot};

const WORD: usize = size_of::<u64>();

/// Reused from walk to walk.
#[derive(Default)]
pub struct Path {
    /// In the order in which they were needed. An index counts `PATH_REGISTERS` and then the stack.
    pub steps: Vec<(usize, u64)>,
}

impl Path {
    /// `None` unless the walk was whole, and went only through plain frames of mapped files.
    pub fn retrace(&mut self, walk: &Walk, table: &Stacks, snapshot: &Snapshot) -> Option<()> {
        self.steps.clear();
        let mut sp = snapshot.registers.sp();
        // Where the present value of each of `PATH_REGISTERS` is. Most are never needed.
        let mut places = [0, 1];
        let mut stack_depth = snapshot.stack_depth;
        for &location in &walk.locations {
            let rule = table.location(location).rule_at(stack_depth.take());
            let (base, offset, return_address, saved) = match rule? {
                Rule::Outermost => return Some(()),
                Rule::Caller {
                    cfa: Slot::Sum(base, offset),
                    return_address,
                    saved,
                    interrupted: false,
                } => (base, offset, return_address, saved),
                Rule::Caller { .. } => return None,
            };
            if base != SP {
                sp = self.step(snapshot, places[usize::from(base) - 1])?;
            }
            sp = sp.wrapping_add_signed(offset.into());
            let index = |offset: i32| index_of(snapshot, sp.wrapping_add_signed(offset.into()));
            let return_address = match return_address {
                Slot::AtCfa(offset) => index(offset)?,
                Slot::Sum(register, 0) if register != SP => places[usize::from(register) - 1],
                _ => return None,
            };
            // A fiber's first function was never called.
            if self.step(snapshot, return_address)? == 0 {
                return Some(());
            }
            for (place, slot) in places.iter_mut().zip(saved) {
                match slot {
                    Slot::Unchanged => {}
                    Slot::AtCfa(offset) => *place = index(offset)?,
                    Slot::Sum(..) | Slot::At(..) => return None,
                }
            }
        }
        None
    }

    /// As far as the last word that was needed.
    pub fn stack_bytes(&self) -> usize {
        let words = self.steps.iter().map(|&(index, _)| index + 1).max().unwrap_or(0);
        words.saturating_sub(PATH_REGISTERS.len()) * WORD
    }

    fn step(&mut self, snapshot: &Snapshot, index: usize) -> Option<u64> {
        let word = match index.checked_sub(PATH_REGISTERS.len()) {
            None => snapshot.registers.get(PATH_REGISTERS[index])?,
            Some(index) => u64::from_ne_bytes(*snapshot.stack.as_chunks().0.get(index)?),
        };
        self.steps.push((index, word));
        (self.steps.len() <= MAX_PATH_STEPS).then_some(word)
    }
}

fn index_of(snapshot: &Snapshot, address: u64) -> Option<usize> {
    let offset = address.checked_sub(snapshot.registers.sp())? as usize;
    let index = PATH_REGISTERS.len() + offset / WORD;
    (offset.is_multiple_of(WORD) && index < PATH_WORDS).then_some(index)
}

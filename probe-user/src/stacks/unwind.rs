//! Walks a copied stack by `.eh_frame`, so that frame pointers are not needed.

use gcprobe_ebpf::{MAX_STACK_BYTES, Registers};

use super::{AddressSpace, SpotId, Stacks};
use crate::{
    elf::{Rule, Slot, x86::FRAME_REGISTERS},
    profile::Frame,
    runtimes::{Activation, FrameToken, Step, Unwinding, Work},
};

const MAX_DEPTH: usize = 256;
const WORD: u64 = 8;

/// A thread at one moment.
pub struct Snapshot<'a> {
    pub registers: &'a Registers,
    /// From the stack pointer up.
    pub stack: &'a [u8],
    /// How far above the stack pointer the return address is, where a trap's place tells.
    pub stack_depth: Option<u64>,
}

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// At the thread's first frame.
    Whole,
    /// It needed more of the stack than was copied.
    OutOfBytes,
    /// At code that says nothing about its caller, or at `MAX_DEPTH`.
    Stuck,
}

/// Reused from walk to walk.
#[derive(Default)]
pub struct Walk {
    /// Innermost first, and never empty.
    pub spots: Vec<SpotId>,
    /// No byte at or above this address was needed.
    pub reached: u64,
}

/// One frame: its address, and the values of `FRAME_REGISTERS`.
#[derive(Clone, Copy)]
struct Cursor {
    ip: u64,
    is_return: bool,
    registers: [u64; 3],
}

const SP: u8 = 0;
const FRAME_POINTER: u8 = 1;

/// For code without an unwind entry. JIT compilers mostly keep frame pointers.
const BY_FRAME_POINTER: Rule = Rule::Caller {
    cfa: Slot::Sum(FRAME_POINTER, 16),
    return_address: Slot::AtCfa(-8),
    saved: [Slot::AtCfa(-16), Slot::Unchanged],
    interrupted: false,
};

impl Walk {
    /// `inspect` is offered each frame whose code is in no file.
    pub fn unwind(
        &mut self,
        table: &mut Stacks,
        space: &AddressSpace,
        snapshot: &Snapshot,
        mut inspect: impl FnMut(Activation, &mut dyn Unwinding) -> Step,
    ) -> Ending {
        let registers =
            FRAME_REGISTERS.map(|(_, register)| snapshot.registers.get(register).unwrap_or(0));
        let mut cursor = Cursor { ip: snapshot.registers.ip(), is_return: false, registers };
        self.spots.clear();
        self.reached = snapshot.registers.sp();
        let ending = loop {
            // A call may be the last instruction of its function.
            let address = cursor.ip.wrapping_sub(cursor.is_return.into());
            let Some(region) = space.region(address) else { break Ending::Stuck };
            if region.module.is_none() {
                let inspected = Inspected { walk: self, table, snapshot, ending: Ending::Stuck };
                match inspected.step(&cursor, &mut inspect) {
                    Some(Ok(caller)) => {
                        cursor = caller;
                        continue;
                    }
                    Some(Err(ending)) => break ending,
                    None => {}
                }
            }
            let spot = region.module.as_ref().map_or(SpotId::GENERATED, |(module, bias)| {
                table.spot_in(module, address.wrapping_sub(*bias), cursor.is_return)
            });
            let known_depth = snapshot.stack_depth.filter(|_| self.spots.is_empty());
            if spot != SpotId::GENERATED || self.spots.last() != Some(&spot) {
                self.spots.push(spot);
            }
            let rule =
                known_depth.map(at_depth).or(table.spot(spot).rule).unwrap_or(BY_FRAME_POINTER);
            match self.step(snapshot, &cursor, rule) {
                Ok(_) if self.spots.len() >= MAX_DEPTH => break Ending::Stuck,
                Ok(caller) => cursor = caller,
                Err(ending) => break ending,
            }
        };
        if ending != Ending::Whole {
            self.spots.push(SpotId::TRUNCATED);
        }
        ending
    }

    fn step(&mut self, snapshot: &Snapshot, frame: &Cursor, rule: Rule) -> Result<Cursor, Ending> {
        let Rule::Caller { cfa, return_address, saved, interrupted } = rule else {
            return Err(Ending::Whole);
        };
        let mut value = |slot, cfa: u64| {
            let sum = |register: u8, offset: i32| {
                frame.registers[usize::from(register)].wrapping_add_signed(offset.into())
            };
            match slot {
                Slot::Unchanged => Err(Ending::Stuck),
                Slot::Sum(register, offset) => Ok(sum(register, offset)),
                Slot::At(register, offset) => self.read(snapshot, sum(register, offset)),
                Slot::AtCfa(offset) => self.read(snapshot, cfa.wrapping_add_signed(offset.into())),
            }
        };
        let cfa = value(cfa, 0)?;
        if cfa <= frame.registers[usize::from(SP)] {
            return Err(Ending::Stuck);
        }
        let ip = value(return_address, cfa)?;
        let mut registers = frame.registers;
        registers[usize::from(SP)] = cfa;
        for (register, slot) in registers[1..].iter_mut().zip(saved) {
            // In an epilogue the slot is already below the stack pointer, and the register restored.
            *register = value(slot, cfa).unwrap_or(*register);
        }
        Ok(Cursor { ip, is_return: !interrupted, registers })
    }

    fn read(&mut self, snapshot: &Snapshot, address: u64) -> Result<u64, Ending> {
        let offset = address.wrapping_sub(snapshot.registers.sp());
        // Far off is another stack, or a wrong guess: copying more would not help.
        if offset >= u64::from(MAX_STACK_BYTES) * 2 {
            return Err(Ending::Stuck);
        }
        let bytes = snapshot.stack.get(offset as usize..).and_then(<[u8]>::first_chunk);
        let word = u64::from_ne_bytes(*bytes.ok_or(Ending::OutOfBytes)?);
        self.reached = self.reached.max(address.saturating_add(WORD));
        Ok(word)
    }
}

/// A walk, while a runtime takes a step of it.
struct Inspected<'a> {
    walk: &'a mut Walk,
    table: &'a mut Stacks,
    snapshot: &'a Snapshot<'a>,
    /// Why it will have ended, if the runtime gets stuck.
    ending: Ending,
}

impl Inspected<'_> {
    fn step(
        mut self,
        frame: &Cursor,
        inspect: impl FnOnce(Activation, &mut dyn Unwinding) -> Step,
    ) -> Option<Result<Cursor, Ending>> {
        let Cursor { ip, is_return, registers: [sp, fp, other] } = *frame;
        Some(match inspect(Activation { ip, is_return, sp, fp }, &mut self) {
            Step::NotMine => return None,
            Step::Caller(caller) if caller.sp > sp && self.walk.spots.len() < MAX_DEPTH => {
                let registers = [caller.sp, caller.fp, other];
                Ok(Cursor { ip: caller.ip, is_return: caller.is_return, registers })
            }
            Step::Caller(_) | Step::Stuck => Err(self.ending),
        })
    }
}

impl Unwinding for Inspected<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.walk.read(self.snapshot, address).map_err(|ending| self.ending = ending).ok()
    }

    fn intern(&mut self, frame: Frame, work: Option<Work>) -> FrameToken {
        FrameToken(self.table.named_spot(frame, work).0)
    }

    fn push(&mut self, frame: FrameToken) {
        self.walk.spots.push(SpotId(frame.0));
    }
}

fn at_depth(stack_depth: u64) -> Rule {
    Rule::Caller {
        cfa: Slot::Sum(SP, (stack_depth + WORD) as i32),
        return_address: Slot::AtCfa(-8),
        saved: [Slot::Unchanged; 2],
        interrupted: false,
    }
}

//! Walks a copied stack by `.eh_frame`, so that frame pointers are not needed.

use gcprobe_ebpf::{MAX_STACK_BYTES, Register, Registers};

use super::{AddressSpace, SpotId, Stacks};
use crate::{
    elf::{Rule, Slot, x86::FRAME_REGISTERS},
    profile::Frame,
    runtimes::{Activation, FrameToken, Step, Unwinding, Work},
};

const MAX_DEPTH: usize = 256;
const WORD: u64 = 8;
/// The largest frame of generated code whose caller is searched for.
const SEARCHED_WORDS: u64 = 32;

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
            let mut caller = self.step(snapshot, &cursor, rule);
            if spot == SpotId::GENERATED
                && !caller.is_ok_and(|caller| space.region(caller.ip).is_some())
            {
                caller = self.search_for_caller(table, space, snapshot, &cursor).map_or(caller, Ok);
            }
            match caller {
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

    /// Generated code without a frame pointer says nothing of its caller. But it was entered by an
    /// indirect call, and the return address of the right one leads on to the thread's first frame.
    fn search_for_caller(
        &mut self,
        table: &mut Stacks,
        space: &AddressSpace,
        snapshot: &Snapshot,
        frame: &Cursor,
    ) -> Option<Cursor> {
        let [sp, saved @ ..] = frame.registers;
        (0..SEARCHED_WORDS).find_map(|index| {
            let slot = sp.checked_add(index * WORD)?;
            let ip = self.read(snapshot, slot).ok()?;
            let (module, address) = space.locate(ip)?;
            let candidate =
                Cursor { ip, is_return: true, registers: [slot + WORD, saved[0], saved[1]] };
            (table.follows_indirect_call(module, address)
                && self.unwinds_whole(table, space, snapshot, candidate))
            .then_some(candidate)
        })
    }

    fn unwinds_whole(
        &mut self,
        table: &mut Stacks,
        space: &AddressSpace,
        snapshot: &Snapshot,
        mut frame: Cursor,
    ) -> bool {
        for _ in 0..MAX_DEPTH {
            let place = space.locate(frame.ip.wrapping_sub(frame.is_return.into()));
            let spot =
                place.map(|(module, address)| table.spot_in(module, address, frame.is_return));
            match spot
                .and_then(|spot| table.spot(spot).rule)
                .map(|rule| self.step(snapshot, &frame, rule))
            {
                Some(Ok(caller)) => frame = caller,
                ending => return matches!(ending, Some(Err(Ending::Whole))),
            }
        }
        false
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

    fn register(&self, register: Register) -> Option<u64> {
        self.snapshot.registers.get(register)
    }

    fn intern(&mut self, frame: Frame, work: Option<Work>) -> FrameToken {
        FrameToken(self.table.named_spot(frame, work).0)
    }

    fn push(&mut self, frame: FrameToken) {
        self.walk.spots.push(SpotId(frame.0));
    }
}

fn at_depth(stack_depth: u64) -> Rule {
    Rule::by_stack_pointer((stack_depth + WORD) as i32, [Slot::Unchanged; 2])
}

//! Walks a copied stack by `.eh_frame`, so that frame pointers are not needed.

use gcprobe_ebpf::{MAX_STACK_BYTES, Register, Registers};

use super::{AddressSpace, LocationId, Stacks};
use crate::{
    elf::{
        Rule, Slot,
        arch::{self, BY_FRAME_POINTER, FRAME_REGISTERS},
    },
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
    /// How far the stack has grown since the call, where a trap's place tells.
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
    /// In a file that is still being examined.
    Unexamined,
}

/// Reused from walk to walk.
#[derive(Default)]
pub struct Walk {
    /// Innermost first, and never empty.
    pub locations: Vec<LocationId>,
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

pub(super) const SP: u8 = 0;

impl Walk {
    /// `inspect` is offered each frame whose code is in no file, or is a builtin.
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
        self.locations.clear();
        self.reached = snapshot.registers.sp();
        let ending = loop {
            // A call may be the last instruction of its function.
            let address = cursor.ip.wrapping_sub(cursor.is_return.into());
            let Some(region) = space.region(address) else { break Ending::Stuck };
            if let Some((examination, mapping)) = &region.pending {
                let file_offset = mapping.file_offset_of(address);
                self.locations.push(table.pending_location(
                    examination,
                    file_offset,
                    cursor.is_return,
                ));
                break Ending::Unexamined;
            }
            let location =
                region.module.as_ref().map_or(LocationId::GENERATED, |(module, bias)| {
                    table.location_in(module, address.wrapping_sub(*bias), cursor.is_return)
                });
            if region.module.is_none() || table.location(location).class.is_builtin {
                let ending = Ending::Stuck;
                let inspected = Inspected { walk: self, table, space, snapshot, ending };
                match inspected.step(&cursor, &mut inspect) {
                    Some(Ok(caller)) => {
                        cursor = caller;
                        continue;
                    }
                    Some(Err(ending)) => break ending,
                    None => {}
                }
            }
            let known_depth = snapshot.stack_depth.filter(|_| self.locations.is_empty());
            if location != LocationId::GENERATED || self.locations.last() != Some(&location) {
                self.locations.push(location);
            }
            let rule = table.location(location).rule_at(known_depth);
            let mut caller = self.step(snapshot, &cursor, rule.unwrap_or(BY_FRAME_POINTER));
            // A fiber's first function was never called, and its fresh stack holds no return address.
            if rule.is_some() && caller.is_ok_and(|caller| caller.ip == 0) {
                break Ending::Whole;
            }
            if location == LocationId::GENERATED
                && !caller.is_ok_and(|caller| space.region(caller.ip).is_some())
            {
                caller = self.search_for_caller(table, space, snapshot, &cursor).map_or(caller, Ok);
            }
            match caller {
                Ok(_) if self.locations.len() >= MAX_DEPTH => break Ending::Stuck,
                Ok(caller) => cursor = caller,
                Err(ending) => break ending,
            }
        };
        if ending != Ending::Whole || self.locations.is_empty() {
            self.locations.push(LocationId::TRUNCATED);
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
            let ip = arch::unsigned(self.read(snapshot, slot).ok()?);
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
            let location =
                place.map(|(module, address)| table.location_in(module, address, frame.is_return));
            match location
                .and_then(|location| table.location(location).rule)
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
        let sp = frame.registers[usize::from(SP)];
        // A return address is still in its register only where the function has called no other.
        let leads_on = match return_address {
            Slot::Sum(..) => !frame.is_return && cfa >= sp,
            _ => cfa > sp,
        };
        if !leads_on {
            return Err(Ending::Stuck);
        }
        let ip = arch::unsigned(value(return_address, cfa)?);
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
    space: &'a AddressSpace,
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
            Step::Caller(caller) if caller.sp > sp && self.walk.locations.len() < MAX_DEPTH => {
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

    fn is_generated(&self, address: u64) -> bool {
        self.space.region(address).is_some_and(|it| it.module.is_none() && it.pending.is_none())
    }

    fn intern(&mut self, frame: Frame, work: Option<Work>) -> FrameToken {
        FrameToken(self.table.named_location(frame, work).0)
    }

    fn push(&mut self, frame: FrameToken) {
        self.walk.locations.push(LocationId(frame.0));
    }
}

//! What each instruction does to the values of a trace.

use gcprobe_ebpf::Register;

use super::{
    Instruction,
    operation::{Kind, Transfer, ZERO, is_general},
    values::LAST_SCRATCH,
};
use crate::elf::{
    Binary,
    arch::trace::{Origin, Path, Trace, WORD},
};

/// The registers that a called function must leave as they were: the stack pointer, and x19 to x29.
pub const PRESERVED: [Register; 12] = {
    let (mut all, mut index) = ([Register::SP; 12], 1);
    while index < all.len() {
        all[index] = Register(LAST_SCRATCH + index as u8);
        index += 1;
    }
    all
};

/// The number of a general register. Vectors are not followed.
pub type TracedWord = u8;

impl Trace {
    /// What a register holds at the end.
    pub fn register(&self, wanted: Register) -> Path {
        match self.words.get(&wanted.0) {
            Some(value) => value.clone(),
            None if is_general(wanted) => Path::at(Origin::Register(wanted)),
            None if wanted == ZERO => Path::at(Origin::Zero),
            None => self.unknown(),
        }
    }

    /// The return address and the caller's stack pointer, once it has returned.
    pub fn caller(&self) -> [Path; 2] {
        [Register::LINK, Register::SP].map(|it| self.register(it))
    }

    pub(in crate::elf::arch) fn forget_scratch(&mut self) {
        let scratch = (0..=LAST_SCRATCH).map(Register).chain([Register::LINK]);
        scratch.for_each(|register| self.set(register, self.unknown()));
    }

    pub(in crate::elf::arch) fn step(&mut self, binary: &Binary, instruction: &Instruction) {
        let mut results = Vec::new();
        match instruction.operation.kind {
            Kind::Address { to, address, .. } => {
                results.push((to, Path::at(Origin::File).plus(address as i64)))
            }
            Kind::Constant { to, value } => {
                results.push((to, Path::at(Origin::Zero).plus(value as i64)))
            }
            Kind::Copy { to, from, is_wide: true } => results.push((to, self.register(from))),
            Kind::AddConstant { to, from, amount, is_wide: true } => {
                results.push((to, self.register(from).plus(amount)))
            }
            Kind::Transfer(transfer) => results = self.transfer(binary, &transfer),
            _ => {}
        }
        instruction.operation.writes.iter().for_each(|it| self.set(it, self.unknown()));
        results.into_iter().for_each(|(register, value)| self.set(register, value));
    }

    /// Gives the registers' new values.
    fn transfer(&mut self, binary: &Binary, transfer: &Transfer) -> Vec<(Register, Path)> {
        let base = self.register(transfer.base);
        let mut results = Vec::from_iter(
            (transfer.step != 0).then(|| (transfer.base, base.clone().plus(transfer.step))),
        );
        // That is how a thread's own variable is reached.
        if transfer.is_load && transfer.offset.is_none() && i64::from(transfer.bytes) == WORD {
            results.push((transfer.first, self.load(self.unknown())));
        }
        for (register, offset) in transfer.parts() {
            let address = base.clone().plus(offset);
            match (transfer.is_load, i64::from(transfer.bytes) == WORD) {
                (true, true) => results.push((register, self.load_word(binary, address))),
                (true, false) => self.loads.push((address.field(0), transfer.bytes.into())),
                (false, true) => self.stores.push((address, self.register(register))),
                (false, false) => {}
            }
        }
        results
    }

    fn load_word(&mut self, binary: &Binary, address: Path) -> Path {
        let is_fixed = address.origin == Origin::File && address.hops.is_empty();
        match binary.variable_behind(address.offset as u64).filter(|_| is_fixed) {
            Some(variable) => Path::at(Origin::File).plus(variable as i64),
            None => self.load(address),
        }
    }

    pub(in crate::elf::arch) fn move_stack(&mut self, bytes: i64) {
        self.set(Register::SP, self.register(Register::SP).plus(bytes));
    }

    fn set(&mut self, register: Register, value: Path) {
        if is_general(register) {
            self.words.insert(register.0, value);
        }
    }
}

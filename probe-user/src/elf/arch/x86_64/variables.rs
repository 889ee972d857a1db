//! The variables and fields that code reads or counts up.

use std::collections::BTreeSet;

use gcprobe_ebpf::Register;
use iced_x86::{Mnemonic, OpKind, Register as Operand};

use super::{Instruction, register};
use crate::elf::arch::Term;

/// Reads a getter such as `return totals.old + totals.new` as a sum of variables. `slot` gives
/// the address that a GOT slot will hold, and `None` for any other address.
pub fn read_getter(code: &[Instruction], slot: impl Fn(u64) -> Option<u64>) -> Option<Vec<Term>> {
    let mut pointer = None;
    let mut terms = Vec::new();
    for instruction in code {
        let decoded = &instruction.0;
        let through_pointer = pointer
            .filter(|&(register, _)| register == decoded.memory_base())
            .map(|(_, base): (_, u64)| base.wrapping_add(decoded.memory_displacement64()));
        let address = instruction.memory_address().or(through_pointer);
        let loads = decoded.op1_kind() == OpKind::Memory && decoded.memory_index() == Operand::None;
        let to_result = loads && decoded.op0_register() == Operand::RAX;
        match (decoded.mnemonic(), address.and_then(&slot)) {
            (Mnemonic::Endbr64, _) => {}
            (Mnemonic::Ret, _) => return (!terms.is_empty()).then_some(terms),
            (Mnemonic::Lea, _) => pointer = Some((decoded.op0_register(), address?)),
            (Mnemonic::Mov, Some(target)) if loads => {
                pointer = Some((decoded.op0_register(), target))
            }
            (Mnemonic::Mov, None) if to_result => {
                terms = vec![Term { address: address?, subtracted: false }]
            }
            (mnemonic @ (Mnemonic::Add | Mnemonic::Sub), None) if to_result => {
                terms.push(Term { address: address?, subtracted: mnemonic == Mnemonic::Sub });
            }
            _ => return None,
        }
    }
    None
}

/// The variables of that many bytes that code counts up: in place, atomically, or by loading one,
/// adding 1 and storing it again. Linkers leave no GOT slot between code and its file's own variables.
pub fn incremented_variables(
    code: &[Instruction],
    bytes: usize,
    _slot: impl Fn(u64) -> Option<u64>,
) -> BTreeSet<u64> {
    /// How far apart a compiler puts the instructions of one increment.
    const NEARBY: usize = 6;
    let adds_one = |it: &iced_x86::Instruction| match it.mnemonic() {
        Mnemonic::Add => it.try_immediate(1).is_ok_and(|amount| amount == 1),
        Mnemonic::Lea => it.memory_index() == Operand::None && it.memory_displacement64() == 1,
        mnemonic => mnemonic == Mnemonic::Inc,
    };
    let variable = |(index, this): (usize, &Instruction)| {
        let (before, decoded) = (&code[index.saturating_sub(NEARBY)..index], &this.0);
        let last_to_set = |register: Operand| {
            before
                .iter()
                .rfind(|it| it.0.op0_register().full_register() == register.full_register())
        };
        if decoded.op0_kind() != OpKind::Memory || decoded.memory_size().size() != bytes {
            return None;
        }
        let address = this.memory_address().or_else(|| {
            let lea =
                last_to_set(decoded.memory_base()).filter(|it| it.0.mnemonic() == Mnemonic::Lea);
            Some(lea?.memory_address()?.wrapping_add(decoded.memory_displacement64()))
        })?;
        let stores_one_more = decoded.mnemonic() == Mnemonic::Mov
            && decoded.op1_kind() == OpKind::Register
            && last_to_set(decoded.op1_register()).is_some_and(|it| adds_one(&it.0))
            && before.iter().any(|it| it.memory_address() == Some(address));
        (adds_one(decoded) || this.is_locked_add() || stores_one_more).then_some(address)
    };
    code.iter().enumerate().filter_map(variable).collect()
}

/// The offsets of the fields of that many bytes that code adds `amount` to: in place, or in a
/// register that it then stores.
pub fn grown_fields(code: &[Instruction], amount: u64, bytes: usize) -> BTreeSet<u64> {
    /// How far a compiler puts the store from the addition.
    const NEARBY: usize = 4;
    let field = |it: &Instruction| {
        let is_in_structure = register(it.0.memory_base())
            .is_some_and(|base| ![Register::RSP, Register::RBP].contains(&base));
        (it.0.op0_kind() == OpKind::Memory && it.0.memory_size().size() == bytes && is_in_structure)
            .then(|| it.displacement())
    };
    let adds = |it: &Instruction| match it.0.mnemonic() {
        Mnemonic::Add => it.0.try_immediate(1).is_ok_and(|added| added == amount),
        Mnemonic::Lea => it.0.memory_index() == Operand::None && it.displacement() == amount,
        mnemonic => mnemonic == Mnemonic::Inc && amount == 1,
    };
    let grown = |(index, sum): (usize, &Instruction)| {
        let stores_it = |it: &&Instruction| {
            (it.0.mnemonic(), it.0.op1_register()) == (Mnemonic::Mov, sum.0.op0_register())
        };
        match sum.0.op0_kind() {
            OpKind::Memory => field(sum),
            _ => code[index..].iter().take(NEARBY).filter(stores_it).find_map(field),
        }
    };
    code.iter().enumerate().filter(|(_, it)| adds(it)).filter_map(grown).collect()
}

/// The variables that code adds to atomically.
pub fn atomic_sums(code: &[Instruction]) -> BTreeSet<u64> {
    let additions = code.array_windows().filter(|[_, next]| next.is_locked_add());
    additions.filter_map(|[address, _]| address.data_address()).collect()
}
